import type { Payload } from '@temporalio/common'
import { historyToJSON } from '@temporalio/common/proto-utils'
import proto from '@temporalio/proto'
import type { RunLogEntry } from '../../common/protocol/run-log.ts'
import type { Stored } from '../../common/protocol/steps.ts'
import { type Description, hasCode, type TemporalConnection } from '../../history/connection/temporal-connection.ts'
import {
  buildJournalSource,
  EXPORT_FORMAT,
  EXPORT_VERSION,
  type RunExport,
} from '../../history/reader/export-reader.ts'
import { getPreviousExecutionId, type HistoryEvent, Journal } from '../../history/reader/journal.ts'
import { getExecutionId } from '../../history/reader/run-reader.ts'
import { findStorageReference, getClaimKey } from '../../history/storage/payload-store.ts'
import { computeChainHashes, formatHashPrefixes } from './hash-chain.ts'
import { buildRecords } from './records.ts'

type Execution = { id: string; events: HistoryEvent[] }

export async function exportRun(connection: TemporalConnection, latest: Description): Promise<RunExport> {
  const runId = latest.workflowExecutionInfo?.execution?.workflowId ?? ''
  return connection.call(runId, async () => {
    const last = await readLast(connection, runId, getExecutionId(latest))
    const journal = new Journal(connection.payloadStore)
    await journal.ingest(last.events)
    const source = await buildJournalSource(runId, journal, connection.payloadStore)

    const executions: RunExport['executions'] = []
    const claims = [...journal.segments, ...listStoredSteps(source.projection.entries)]
    for await (const { id, events } of iterateExecutionsBackward(connection, runId, last)) {
      executions.unshift({ id, history: JSON.parse(historyToJSON({ events })) })
      collectReferences(events, claims)
    }
    return {
      format: EXPORT_FORMAT,
      version: EXPORT_VERSION,
      runId,
      executions,
      storage: { driver: connection.payloadStore.driver.name, values: await readValues(connection, claims) },
      // Omit `marks` if encrypted: plaintext hashes would allow guessing attacks without the key.
      ...(connection.payloadStore.keys.length === 0 && {
        marks: formatHashPrefixes(computeChainHashes(await buildRecords(source))),
      }),
    }
  })
}

/** Follows continue-as-new to the last execution, because an open run may continue during the read. */
async function readLast(connection: TemporalConnection, runId: string, id: string): Promise<Execution> {
  const events = await readHistory(connection, runId, id)
  const next = events.at(-1)?.workflowExecutionContinuedAsNewEventAttributes?.newExecutionRunId
  return next ? readLast(connection, runId, next) : { id, events }
}

async function* iterateExecutionsBackward(
  connection: TemporalConnection,
  runId: string,
  last: Execution,
): AsyncGenerator<Execution> {
  for (let execution = last; ;) {
    yield execution
    const id = getPreviousExecutionId(execution.events[0])
    if (!id) return
    try {
      execution = { id, events: await readHistory(connection, runId, id) }
    } catch (error) {
      if (hasCode(error, 'RUN_NOT_FOUND')) return
      throw error
    }
  }
}

async function readHistory(connection: TemporalConnection, workflowId: string, runId: string): Promise<HistoryEvent[]> {
  const events: HistoryEvent[] = []
  let nextPageToken: Uint8Array | undefined
  do {
    const request = { namespace: connection.namespace, execution: { workflowId, runId }, nextPageToken }
    const page = await connection.call(workflowId, () => connection.service.getWorkflowExecutionHistory(request))
    for (const event of page.history?.events ?? []) events.push(event)
    nextPageToken = page.nextPageToken
  } while (nextPageToken?.length)
  return events
}

function readValues({ payloadStore }: TemporalConnection, claims: Stored[]): Promise<RunExport['storage']['values']> {
  const distinct = new Map(claims.map((stored) => [getClaimKey(stored), stored]))
  return Promise.all(
    [...distinct.values()].map(async ({ claim }) => {
      const bytes = proto.temporal.api.common.v1.Payload.encode(await payloadStore.getPayload({ claim })).finish()
      return { claim, payload: Buffer.from(bytes).toString('base64') }
    }),
  )
}

function listStoredSteps(entries: RunLogEntry[]): Stored[] {
  return entries.flatMap(
    (entry) => (entry.type === 'stretch_ended' && entry.progress?.steps.filter((step) => step.type === 'stored')) || [],
  )
}

function collectReferences(value: unknown, found: Stored[]): void {
  if (typeof value !== 'object' || value === null || ArrayBuffer.isView(value)) return
  const stored = 'metadata' in value && 'data' in value && findStorageReference(value as Payload)
  if (stored) found.push(stored)
  else for (const inner of Object.values(value)) collectReferences(inner, found)
}
