import { setTimeout as delay } from 'node:timers/promises'
import proto from '@temporalio/proto'
import {
  OUTAGE_RETRY_MS,
  retryWhileUnavailable,
  type TemporalConnection,
} from '../../history/connection/temporal-connection.ts'
import type { RunReader } from '../../history/reader/run-reader.ts'
import { waitWithTimeout } from '../../platform/timeouts.ts'
import { type BlockedReason, getBlockedReason } from './blocked-reason.ts'

/** Interval for batching history reads, so that following a busy run does not slow it down. */
const BATCH_MS = 150
export const BLOCKED_CHECK_MS = 5000
/** The server retries a failed workflow task at once, and the second attempt may succeed. */
const TASK_RETRY_MS = 1000
const { HISTORY_EVENT_FILTER_TYPE_CLOSE_EVENT } = proto.temporal.api.enums.v1.HistoryEventFilterType

interface FollowOptions {
  /** Also returns when the run is suspended or blocked. */
  untilSuspended: boolean
  /** Called when no worker polls `taskQueue`. Resolves to `true` if this process has reclaimed the run. */
  reclaim?(taskQueue: string): Promise<boolean>
}

/** Follows a run until it ends. With `untilSuspended`, returns the `BlockedReason` if the run is blocked. */
export async function followRun(
  connection: TemporalConnection,
  reader: RunReader,
  { untilSuspended, reclaim }: FollowOptions,
): Promise<BlockedReason | undefined> {
  const done = new AbortController()
  let closing: Promise<void> | undefined
  let checkAt = untilSuspended || reclaim ? performance.now() + BLOCKED_CHECK_MS : Infinity
  try {
    while (!reader.projection.end) {
      if (
        untilSuspended &&
        reader.projection.suspended &&
        (await retryWhileUnavailable(connection, () => isQuiescent(reader)))
      )
        break
      // An idle run needs no worker until its next event.
      let isIdle = checkAt === Infinity
      if (performance.now() >= checkAt) {
        const reason = await retryWhileUnavailable(connection, () => checkBlocked(connection, reader, reclaim))
        if (reason && untilSuspended) return reason
        checkAt = performance.now() + BLOCKED_CHECK_MS
        isIdle = !untilSuspended && reader.projection.suspended && !reader.description?.pendingWorkflowTask
        if (untilSuspended) continue
      }
      if (reader.projection.end) break
      if (!reader.isBehind) {
        closing ??= waitForClose(connection, reader.runId, done.signal)
        const readCount = reader.reads
        await waitWithTimeout(closing, BATCH_MS)
        // Another caller advanced the shared `reader` during the wait, so recheck the loop condition.
        if (reader.reads !== readCount) continue
      }
      await retryWhileUnavailable(connection, () =>
        isIdle ? reader.advance() : waitWithTimeout(reader.advance(), Math.max(0, checkAt - performance.now())),
      )
    }
    return undefined
  } finally {
    done.abort()
  }
}

async function checkBlocked(
  connection: TemporalConnection,
  reader: RunReader,
  reclaim: FollowOptions['reclaim'],
): Promise<BlockedReason | undefined> {
  await reader.sync()
  if (reader.workflowTaskFailure !== undefined) {
    await delay(TASK_RETRY_MS)
    await reader.sync()
  }
  const reason = await getBlockedReason(connection, reader)
  return reason?.type === 'unserved' && (await reclaim?.(reason.taskQueue)) ? undefined : reason
}

/** Whether the run is suspended with no pending workflow task, which could be delivering a decision. */
async function isQuiescent(reader: RunReader): Promise<boolean> {
  return (await reader.sync()).suspended && !reader.description?.pendingWorkflowTask
}

/** Resolves when the run closes. Ignores request errors, because it is only used to end a wait early. */
async function waitForClose(connection: TemporalConnection, workflowId: string, signal: AbortSignal): Promise<void> {
  const request = {
    namespace: connection.namespace,
    execution: { workflowId },
    waitNewEvent: true,
    historyEventFilterType: HISTORY_EVENT_FILTER_TYPE_CLOSE_EVENT,
  }
  while (!signal.aborted) {
    const page = await connection
      .callWithSignal(signal, () => connection.service.getWorkflowExecutionHistory(request))
      .catch(() => undefined)
    const event = page?.history?.events?.[0]
    if (event && !event.workflowExecutionContinuedAsNewEventAttributes) return
    if (!page && !signal.aborted) await delay(OUTAGE_RETRY_MS, undefined, { ref: false })
  }
}
