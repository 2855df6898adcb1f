import proto from '@temporalio/proto'
import { formatMissingKey } from '../../common/protocol/encryption.ts'
import { describeNewerFormat, isNewerFormat } from '../../common/protocol/format.ts'
import { PRIVATE_QUEUE_PREFIX } from '../../common/protocol/run-input.ts'
import { toSingleLine } from '../../common/util/text.ts'
import type { Description, TemporalConnection } from '../../history/connection/temporal-connection.ts'
import type { RunReader } from '../../history/reader/run-reader.ts'
import { findQueueWithoutWorker, getPinnedVersion, listWaitingTasks } from './worker-liveness.ts'

const { PENDING_ACTIVITY_STATE_PAUSED } = proto.temporal.api.enums.v1.PendingActivityState

/** Why an open run cannot progress, when the workflow itself cannot record that. */
export type BlockedReason = { message: string } & (
  | { type: 'unserved'; taskQueue: string }
  | { type: 'task_failed' | 'activity_paused' }
)

const SLOW_START_MS = 5000

/** Uses the state of `reader` at its last `sync`. */
export async function getBlockedReason(
  connection: TemporalConnection,
  reader: RunReader,
): Promise<BlockedReason | undefined> {
  const { description = {}, projection } = reader
  if (projection.end) return undefined
  const failure = formatTaskFailure(reader)
  const taskQueue = await findQueueWithoutWorker(connection, description)
  if (taskQueue !== undefined)
    return { type: 'unserved', taskQueue, message: failure ?? formatMissingWorker(description, taskQueue) }
  if (failure) return { type: 'task_failed', message: failure }

  const { pendingActivities, pendingWorkflowTask } = description
  const isAllPaused =
    pendingActivities?.length && pendingActivities.every(({ state }) => state === PENDING_ACTIVITY_STATE_PAUSED)
  const message = isAllPaused && !pendingWorkflowTask && getStallMessage(description)
  return message ? { type: 'activity_paused', message } : undefined
}

function formatTaskFailure({
  missingKeyId: keyAwaited,
  workflowTaskFailure,
  projection,
}: RunReader): string | undefined {
  if (keyAwaited) return `A worker cannot read this run. ${formatMissingKey(keyAwaited)}`
  if (workflowTaskFailure === undefined) return undefined
  if (isNewerFormat(projection)) return describeNewerFormat(projection)
  return `The run waits for a worker that can continue it, such as one of a newer release. Its workflow task failed: ${toSingleLine(workflowTaskFailure, 1000)}`
}

function formatMissingWorker(description: Description, taskQueue: string): string {
  if (taskQueue.startsWith(PRIVATE_QUEUE_PREFIX))
    return `No worker is polling task queue "${taskQueue}", because the process that owned it has ended. Call restore(), or run "fermata resume" with --team.`
  const version = getPinnedVersion(description)
  if (version)
    return `No worker of deployment version "${version}", to which the run is pinned, is polling task queue "${taskQueue}". Start one.`
  return `No worker on the task queue "${taskQueue}" is polling for this run. Start one, or restore the run.`
}

/** Returns the reason that an open run is stalled, if `description` shows one. */
export function getStallMessage(description: Description = {}): string | undefined {
  const { pendingActivities, pendingWorkflowTask } = description
  const pausedIds = (pendingActivities ?? []).filter(({ paused }) => paused).map(({ activityId }) => activityId)
  if (pausedIds.length > 0)
    return `An operator has paused activity ${toSingleLine(pausedIds.join(', '), 200)} in Temporal. Continue it with "temporal activity unpause".`
  const failureCount = (pendingWorkflowTask?.attempt ?? 1) - 1
  if (failureCount > 1) return `Its workflow task has failed or timed out ${failureCount} times. The Web UI shows why.`
  const slow = listWaitingTasks(description).find(({ waitMs }) => waitMs > SLOW_START_MS)
  return slow && `No worker on the task queue "${slow.taskQueue}" has started its next task yet.`
}
