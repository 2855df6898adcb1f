import { type DataConverter, ExternalStorage, type PayloadCodec, type SerializationContext } from '@temporalio/common'
import { LRUCache } from 'lru-cache'
import { getKeyId } from '../common/protocol/encryption.ts'
import { OBSERVER_ID_PREFIX, OBSERVER_WORKFLOW_TYPE } from '../common/protocol/observer.ts'
import { WORKFLOW_TYPE } from '../common/protocol/run-input.ts'
import { LARGE_PAYLOAD_BYTES } from '../common/util/limits.ts'
import {
  ignoreNotFound,
  retryWhileUnavailable,
  type TemporalConnection,
} from '../history/connection/temporal-connection.ts'
import { createCodec } from '../history/encryption/codec.ts'

const FERMATA_WORKFLOW_TYPES = new Set<unknown>([WORKFLOW_TYPE, OBSERVER_WORKFLOW_TYPE])

/** For a worker that also runs a host's workflows. Encrypts and offloads only the payloads of Fermata's workflows. */
export function createHostDataConverter(connection: TemporalConnection): DataConverter {
  const { driver } = connection.payloadStore
  return {
    payloadCodecs: [createScopedCodec(connection)],
    externalStorage: new ExternalStorage({
      drivers: [driver],
      payloadSizeThreshold: LARGE_PAYLOAD_BYTES,
      driverSelector: ({ target }) =>
        target?.kind !== 'nexus' && FERMATA_WORKFLOW_TYPES.has(target?.type) ? driver : null,
    }),
  }
}

function createScopedCodec(connection: TemporalConnection): PayloadCodec {
  const { keys } = connection.target
  const codec = createCodec(keys)
  // A codec receives a workflow's id and not its type. A workflow that does not exist yet is not cached.
  const workflowTypes = new LRUCache<string, string>({
    max: 10_000,
    ttl: 60_000,
    ignoreFetchAbort: true,
    async fetchMethod(workflowId) {
      const description = await retryWhileUnavailable(connection, () => connection.describe(workflowId)).catch(
        ignoreNotFound,
      )
      return description?.workflowExecutionInfo?.type?.name ?? undefined
    },
  })

  async function isFermataWorkflow(context: SerializationContext | undefined): Promise<boolean> {
    const workflowId = context && 'workflowId' in context ? context.workflowId : undefined
    if (!workflowId) return false
    return (
      workflowId.startsWith(OBSERVER_ID_PREFIX) || FERMATA_WORKFLOW_TYPES.has(await workflowTypes.fetch(workflowId))
    )
  }

  return {
    async encode(payloads, context) {
      return keys.length > 0 && (await isFermataWorkflow(context)) ? codec.encode(payloads, context) : payloads
    },
    async decode(payloads, context) {
      // A host's own codec may use the same metadata field. A host's workflow may also get a child run's result.
      const decoded = payloads.map(async (payload) => {
        const keyId = getKeyId(payload)
        const isOwn = keyId && (keys.some(({ id }) => id === keyId) || (await isFermataWorkflow(context)))
        return isOwn ? codec.decode([payload], context) : [payload]
      })
      return (await Promise.all(decoded)).flat()
    },
  }
}
