import { optionalTsToMs } from '@temporalio/common'
import pLimit from 'p-limit'
import { getBlockedReason } from '../client/status/blocked-reason.ts'
import { BLOCKED_CHECK_MS } from '../client/status/follow-run.ts'
import { getTaskQueue, hasLiveWorker } from '../client/status/worker-liveness.ts'
import { PRIVATE_QUEUE_PREFIX, RESUME_SIGNAL, type Resume } from '../common/protocol/run-input.ts'
import { ignoreNotFound, type TemporalConnection } from '../history/connection/temporal-connection.ts'
import { RunReader } from '../history/reader/run-reader.ts'
import { waitWithTimeout } from '../platform/timeouts.ts'
import type { TemporalWorker } from './temporal-worker.ts'

/**
 * Migrates runs to one worker's task queue. A workflow changes queue only through continue-as-new, and its previous
 * queue may have no worker, so this worker polls that queue until the migration completes.
 */
export class RunMigrator {
  private readonly connection: TemporalConnection
  private readonly worker: TemporalWorker
  private readonly taskQueue: string
  /** A process can have only one worker per task queue. A queued run often migrates during an earlier migration. */
  private readonly mutex = pLimit(1)
  private readonly reclaims = new Map<string, Promise<boolean>>()

  constructor(connection: TemporalConnection, worker: TemporalWorker, taskQueue: string) {
    this.connection = connection
    this.worker = worker
    this.taskQueue = taskQueue
  }

  /** Migrates the run even if it has a live worker. Resolves when it has migrated, has ended or is blocked. */
  async migrateRun(reader: RunReader): Promise<void> {
    if ((await reader.sync()).end) return
    const resume: Resume = { taskQueue: this.taskQueue }
    const hasFailedAgain = detectNewFailure(reader)
    await this.connection.signal(reader.runId, RESUME_SIGNAL, resume, reader.keyId).catch(ignoreNotFound)
    const hasMigrated = (): boolean =>
      getTaskQueue(reader.description) === this.taskQueue && reader.workflowTaskFailure === undefined
    await this.pollUntil(reader, () => hasMigrated() || hasFailedAgain())
  }

  /** Migrates the run only if it is on another process's private task queue and that queue has no live worker. */
  async migrateIfOrphaned(reader: RunReader): Promise<void> {
    const { description = {}, projection } = reader
    const taskQueue = getTaskQueue(description)
    if (projection.end || taskQueue === this.taskQueue || !taskQueue.startsWith(PRIVATE_QUEUE_PREFIX)) return
    if (!(await hasLiveWorker(this.connection, description))) await this.migrateRun(reader)
  }

  /** Migrates a run that has a task on `unservedQueue`. Resolves false if it remains blocked or has another owner. */
  reclaim(runId: string, unservedQueue: string): Promise<boolean> {
    if (unservedQueue === this.taskQueue) return Promise.resolve(false)
    return this.reclaims.getOrInsertComputed(runId, () =>
      this.reclaimRun(new RunReader(this.connection, runId), unservedQueue).finally(() => this.reclaims.delete(runId)),
    )
  }

  private async reclaimRun(reader: RunReader, unservedQueue: string): Promise<boolean> {
    await reader.sync()
    const { description = {} } = reader
    // The run was moving to `unservedQueue` from a third queue, whose worker reclaims it.
    const isOnThirdQueue = ![unservedQueue, this.taskQueue].includes(getTaskQueue(description))
    if (isOnThirdQueue && (await hasLiveWorker(this.connection, description))) return false
    // `RESUME_SIGNAL` also unpauses the run, so its pending signals are processed before `paused` is checked.
    await this.pollUntil(reader, () => !reader.description?.pendingWorkflowTask || Boolean(reader.workflowTaskFailure))
    if (!reader.projection.paused) await this.migrateRun(reader)
    return reader.workflowTaskFailure === undefined && !(await getBlockedReason(this.connection, reader))
  }

  /** Polls the run's queue until `isDone`, or until the run ends, changes queue or gets no task from this worker. */
  private async pollUntil(reader: RunReader, isDone: () => boolean): Promise<void> {
    const isFinished = async (): Promise<boolean> => (await reader.sync()).end !== undefined || isDone()
    const waitUntilFinished = async (signal?: AbortSignal): Promise<void> => {
      const taskQueue = getTaskQueue(reader.description)
      const checkFrom = performance.now() + BLOCKED_CHECK_MS
      while (!signal?.aborted && !(await isFinished()) && getTaskQueue(reader.description) === taskQueue) {
        const reason = performance.now() > checkFrom ? await getBlockedReason(this.connection, reader) : undefined
        if (reason && reason.type !== 'task_failed') return
        await waitWithTimeout(reader.advance(), 500)
      }
    }
    const isLocal = (): boolean => getTaskQueue(reader.description) === this.taskQueue
    if (await isFinished()) return
    if (!isLocal()) {
      await this.mutex(async () => {
        if (!(await isFinished()) && !isLocal())
          await this.worker.pollTaskQueueDuring(reader.description ?? {}, waitUntilFinished)
      })
    }
    if (isLocal()) await waitUntilFinished()
  }
}

/** Returns a predicate that detects a workflow task failure after the next signal, which resets `attempt` to 1. */
function detectNewFailure(reader: RunReader): () => boolean {
  const getScheduledMs = (): number | undefined =>
    optionalTsToMs(reader.description?.pendingWorkflowTask?.scheduledTime)
  const scheduledBeforeMs = getScheduledMs()
  return () =>
    reader.workflowTaskFailure !== undefined &&
    (reader.description?.pendingWorkflowTask?.attempt ?? 1) > 1 &&
    getScheduledMs() !== scheduledBeforeMs
}
