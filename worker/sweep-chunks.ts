import { optionalTsToMs } from '@temporalio/common'
import { ignoreNotFound, type TemporalConnection } from '../history/connection/temporal-connection.ts'
import { CHUNK_WORKFLOW_TYPE, getChunkOwner } from '../history/storage/chunk-driver.ts'
import { waitWithTimeout } from '../platform/timeouts.ts'

/** A large input is stored before its run starts, so a recent chunk may have no owner yet. */
const MIN_AGE_MS = 3_600_000
const SWEEP_INTERVAL_MS = 15 * 60_000
const FINAL_SWEEP_TIMEOUT_MS = 2000

/** Sweeps in the background, immediately and at intervals. Returns a function that stops after a final sweep. */
export function startSweeping(connection: TemporalConnection): () => Promise<void> {
  // Errors are ignored, because the next sweep retries the remaining chunks.
  const sweep = (): Promise<void> => sweepChunks(connection).catch(() => undefined)
  const timer = setInterval(sweep, SWEEP_INTERVAL_MS).unref()
  let finalSweep: Promise<void> | undefined
  void sweep()
  return () => {
    clearInterval(timer)
    finalSweep ??= waitWithTimeout(sweep(), FINAL_SWEEP_TIMEOUT_MS)
    return finalSweep
  }
}

/** Terminates the chunk workflows of closed runs, so that retention deletes them. */
export async function sweepChunks(connection: TemporalConnection, minAgeMs = MIN_AGE_MS): Promise<void> {
  const query = `WorkflowType = '${CHUNK_WORKFLOW_TYPE}' AND ExecutionStatus = 'Running'`
  const cutoffs = new Map<string, number>()
  await connection.call(undefined, async () => {
    for await (const { workflowId, runId, startTime } of connection.client.workflow.list({ query })) {
      const owner = getChunkOwner(workflowId)
      const cutoffMs = cutoffs.get(owner) ?? (await getCutoffMs(connection, owner, minAgeMs))
      cutoffs.set(owner, cutoffMs)
      if (startTime.getTime() > cutoffMs) continue
      const chunk = connection.client.workflow.getHandle(workflowId, runId)
      await connection.call(workflowId, () => chunk.terminate('Its run has closed')).catch(ignoreNotFound)
    }
  })
}

/** The chunks of `runId` that started by this time can be closed. A later one may be the input of a new run. */
async function getCutoffMs(connection: TemporalConnection, runId: string, minAgeMs: number): Promise<number> {
  const description = await connection.describe(runId).catch(ignoreNotFound)
  const closedMs = optionalTsToMs(description?.workflowExecutionInfo?.closeTime)
  if (description && closedMs === undefined) return -Infinity
  return Math.max(closedMs ?? -Infinity, Date.now() - minAgeMs)
}
