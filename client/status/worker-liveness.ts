import { isGrpcServiceError } from '@temporalio/client'
import { optionalTsToMs } from '@temporalio/common'
import proto from '@temporalio/proto'
import { PRIVATE_QUEUE_PREFIX } from '../../common/protocol/run-input.ts'
import type { Description, TemporalConnection } from '../../history/connection/temporal-connection.ts'

const { PendingActivityState, TaskQueueType, VersioningBehavior, WorkerVersioningMode } = proto.temporal.api.enums.v1

/** Only its owning process polls a private queue, so the grace period need not cover a restart. */
const PRIVATE_QUEUE_GRACE_MS = 5000
/** Time for the workers of a named queue to restart. */
const NAMED_QUEUE_GRACE_MS = 30_000
/** A live worker renews its long poll every minute. The server lists a dead worker for about five minutes. */
const POLLER_EXPIRY_MS = 75_000
const QUERY_TIMEOUT_MS = 3000
const GRPC_INVALID_ARGUMENT = 3

interface WaitingTask {
  type: 'workflow' | 'activity'
  taskQueue: string
  waitMs: number
}

export function getTaskQueue(description: Description | undefined): string {
  return description?.executionConfig?.taskQueue?.name ?? ''
}

/** The tasks that are scheduled and not started, with the workflow task first. */
export function listWaitingTasks(description: Description): WaitingTask[] {
  const { pendingWorkflowTask: task, pendingActivities } = description
  const taskQueue = getTaskQueue(description)
  const activities = (pendingActivities ?? [])
    .filter(({ state }) => state === PendingActivityState.PENDING_ACTIVITY_STATE_SCHEDULED)
    .map(
      ({ activityOptions, nextAttemptScheduleTime, scheduledTime }): WaitingTask => ({
        type: 'activity',
        taskQueue: activityOptions?.taskQueue?.name || taskQueue,
        waitMs: getAgeMs(nextAttemptScheduleTime ?? scheduledTime),
      }),
    )
  if (!task || task.startedTime) return activities
  return [{ type: 'workflow', taskQueue, waitMs: getAgeMs(task.scheduledTime) }, ...activities]
}

/**
 * Returns a task queue that has a waiting task of the run and no live worker.
 *
 * An idle worker starts a task immediately, and a worker with a backlog of workflow tasks polls often. So the only live
 * worker that does not poll is one whose activity slots are full, and a query distinguishes it from a dead one.
 */
export async function findQueueWithoutWorker(
  connection: TemporalConnection,
  description: Description,
): Promise<string | undefined> {
  const overdue = listWaitingTasks(description).find(
    ({ taskQueue, waitMs }) => waitMs > getGraceMs(taskQueue) && !connection.localTaskQueues.has(taskQueue),
  )
  if (!overdue) return undefined
  const { type, taskQueue } = overdue
  const pollAgeMs = await getPollAgeMs(connection, description, taskQueue)
  if (pollAgeMs <= getGraceMs(taskQueue)) return undefined
  if (type === 'workflow' || pollAgeMs > POLLER_EXPIRY_MS) return taskQueue
  // A query reaches only the workflow's task queue. An activity is on another queue while the run migrates.
  if (taskQueue !== getTaskQueue(description)) return taskQueue.startsWith(PRIVATE_QUEUE_PREFIX) ? taskQueue : undefined
  return (await isQueryAnswered(connection, description)) ? undefined : taskQueue
}

/** Whether a worker on the run's task queue is alive now, even if the run has no task for it. */
export async function hasLiveWorker(connection: TemporalConnection, description: Description): Promise<boolean> {
  const pollAgeMs = await getPollAgeMs(connection, description, getTaskQueue(description))
  return pollAgeMs <= POLLER_EXPIRY_MS && isQueryAnswered(connection, description)
}

export function getPinnedVersion({ workflowExecutionInfo }: Description): string | undefined {
  const { behavior, deploymentVersion, versioningOverride } = workflowExecutionInfo?.versioningInfo ?? {}
  if (versioningOverride) return formatVersion(versioningOverride.pinned?.version)
  return behavior === VersioningBehavior.VERSIONING_BEHAVIOR_PINNED ? formatVersion(deploymentVersion) : undefined
}

/** The time since a worker to which the server may route this run polled `name`, or Infinity. */
async function getPollAgeMs(connection: TemporalConnection, description: Description, name: string): Promise<number> {
  const { pollers, versioningInfo } = await connection.call(undefined, () =>
    connection.service.describeTaskQueue({
      namespace: connection.namespace,
      taskQueue: { name },
      taskQueueType: TaskQueueType.TASK_QUEUE_TYPE_WORKFLOW,
    }),
  )
  const pinned = getPinnedVersion(description)
  const current = formatVersion(versioningInfo?.currentDeploymentVersion)
  // `undefined` represents unversioned workers.
  const versions = pinned ? [pinned] : [current, formatVersion(versioningInfo?.rampingDeploymentVersion) ?? current]
  const eligible = pollers.filter(({ deploymentOptions: options }) => {
    const isVersioned = options?.workerVersioningMode === WorkerVersioningMode.WORKER_VERSIONING_MODE_VERSIONED
    return versions.includes(isVersioned ? formatVersion(options) : undefined)
  })
  return Math.min(...eligible.map(({ lastAccessTime }) => getAgeMs(lastAccessTime)))
}

function isQueryAnswered(connection: TemporalConnection, { workflowExecutionInfo }: Description): Promise<boolean> {
  const request = {
    namespace: connection.namespace,
    execution: { workflowId: workflowExecutionInfo?.execution?.workflowId },
    query: { queryType: '__temporal_workflow_metadata' },
  }
  const timeout = AbortSignal.timeout(QUERY_TIMEOUT_MS)
  return connection
    .callWithSignal(timeout, () => connection.service.queryWorkflow(request))
    .then(
      () => true,
      // The server reports a worker's error as INVALID_ARGUMENT.
      (error) => isGrpcServiceError(error) && error.code === GRPC_INVALID_ARGUMENT,
    )
}

function getGraceMs(taskQueue: string): number {
  return taskQueue.startsWith(PRIVATE_QUEUE_PREFIX) ? PRIVATE_QUEUE_GRACE_MS : NAMED_QUEUE_GRACE_MS
}

function getAgeMs(time: Parameters<typeof optionalTsToMs>[0]): number {
  return Date.now() - (optionalTsToMs(time) ?? Date.now())
}

function formatVersion(
  version?: { deploymentName?: string | null; buildId?: string | null } | null,
): string | undefined {
  return version?.buildId ? `${version.deploymentName}.${version.buildId}` : undefined
}
