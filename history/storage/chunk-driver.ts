import { hash, randomUUID } from 'node:crypto'
import type { Connection } from '@temporalio/client'
import {
  msToTs,
  type Payload,
  type StorageDriver,
  StorageDriverClaim,
  type StorageDriverRetrieveContext,
  type StorageDriverStoreContext,
} from '@temporalio/common'
import proto from '@temporalio/proto'

export const CHUNK_WORKFLOW_TYPE = 'fermataChunk'
const ID_PREFIX = 'fermata-chunk/'
/** Below the payload size at which the server logs a warning. */
const CHUNK_BYTES = 500 * 1024
const CENTURY_MS = 100 * 365 * 24 * 3_600_000

const { Payload: PayloadMessage } = proto.temporal.api.common.v1
const { WorkflowIdConflictPolicy } = proto.temporal.api.enums.v1

/**
 * Stores large values in Temporal, so that no other store is required. Each chunk is the input of a workflow that never
 * gets a task. That workflow stays open, and so exempt from retention, until its run has closed.
 */
export class ChunkDriver implements StorageDriver {
  private readonly service: Connection['workflowService']
  private readonly namespace: string
  readonly name = 'fermata'
  readonly type = 'fermata.chunks'

  constructor(service: Connection['workflowService'], namespace: string) {
    this.service = service
    this.namespace = namespace
  }

  store({ target, limiter }: StorageDriverStoreContext, payloads: Payload[]): Promise<StorageDriverClaim[]> {
    return Promise.all(
      payloads.map(async (payload) => {
        const bytes = PayloadMessage.encode(payload).finish()
        const claim = {
          run: (target?.kind !== 'nexus' && target?.id) || '',
          sha256: computeDigest(bytes),
          chunks: String(Math.ceil(bytes.length / CHUNK_BYTES)),
        }
        await Promise.all(
          listChunkIds(claim).map((id, index) => {
            return limiter.permit(payload, () =>
              this.put(id, bytes.subarray(index * CHUNK_BYTES, (index + 1) * CHUNK_BYTES)),
            )
          }),
        )
        return new StorageDriverClaim(claim)
      }),
    )
  }

  retrieve({ limiter }: StorageDriverRetrieveContext, claims: StorageDriverClaim[]): Promise<Payload[]> {
    return Promise.all(
      claims.map(async (claim) => {
        const ids = listChunkIds(claim.claimData)
        const bytes = Buffer.concat(await Promise.all(ids.map((id) => limiter.permit(claim, () => this.get(id)))))
        if (computeDigest(bytes) !== claim.claimData.sha256)
          throw new Error(`The stored value ${ids[0]} does not match its hash`)
        return PayloadMessage.decode(bytes)
      }),
    )
  }

  private async put(workflowId: string, data: Uint8Array): Promise<void> {
    await this.service.startWorkflowExecution({
      namespace: this.namespace,
      workflowId,
      workflowType: { name: CHUNK_WORKFLOW_TYPE },
      taskQueue: { name: 'fermata-chunks' },
      input: { payloads: [{ metadata: { encoding: Buffer.from('binary/plain') }, data }] },
      requestId: randomUUID(),
      workflowIdConflictPolicy: WorkflowIdConflictPolicy.WORKFLOW_ID_CONFLICT_POLICY_USE_EXISTING,
      workflowStartDelay: msToTs(CENTURY_MS),
    })
  }

  private async get(workflowId: string): Promise<Uint8Array> {
    const { history } = await this.service.getWorkflowExecutionHistory({
      namespace: this.namespace,
      execution: { workflowId },
      maximumPageSize: 1,
    })
    return history?.events?.[0]?.workflowExecutionStartedEventAttributes?.input?.payloads?.[0]?.data ?? new Uint8Array()
  }
}

export function getChunkOwner(workflowId: string): string {
  return workflowId.slice(ID_PREFIX.length, workflowId.lastIndexOf('/'))
}

function listChunkIds({ run, sha256, chunks }: Record<string, string>): string[] {
  return Array.from({ length: Number(chunks) }, (_, index) => `${ID_PREFIX}${run}/${sha256}.${index}`)
}

export function computeDigest(bytes: Uint8Array): string {
  return hash('sha256', bytes)
}
