import { hasCode, type TemporalConnection } from '../../history/connection/temporal-connection.ts'
import { findQueueWithoutWorker } from './worker-liveness.ts'

const MIN_INTERVAL_MS = 5000
const MAX_INTERVAL_MS = 600_000

export interface MonitorCallbacks {
  /** The run has closed, or no longer exists. */
  onEnd(): void
  /** The connection closed before the run did. */
  onClose(): void
  /** Called when no worker polls `taskQueue`. Resolves to `true` if this process has reclaimed the run. */
  reclaim?(taskQueue: string): Promise<boolean>
}

/**
 * Polls a run in the background, so that the callbacks fire even if its result is not awaited. The interval is a tenth
 * of the elapsed time, so a run that waits for months costs few requests. Returns a function that stops polling.
 */
export function monitorRun(
  connection: TemporalConnection,
  runId: string,
  { onEnd, onClose, reclaim }: MonitorCallbacks,
): () => void {
  const startedAt = performance.now()
  let isStopped = false
  let timer: NodeJS.Timeout | undefined

  async function checkRun(): Promise<void> {
    const description = await connection.describe(runId)
    if (description.workflowExecutionInfo?.closeTime) return onEnd()
    const taskQueue = reclaim && (await findQueueWithoutWorker(connection, description))
    if (taskQueue) await reclaim(taskQueue)
  }

  function scheduleCheck(): void {
    if (isStopped) return
    const intervalMs = Math.min(Math.max((performance.now() - startedAt) / 10, MIN_INTERVAL_MS), MAX_INTERVAL_MS)
    timer = setTimeout(() => {
      // After any other error, such as an outage, the next check tries again.
      checkRun()
        .catch((error) => hasCode(error, 'RUN_NOT_FOUND') && onEnd())
        .finally(scheduleCheck)
    }, intervalMs).unref()
  }

  scheduleCheck()
  const stopListening = connection.onClose(onClose)
  return () => {
    isStopped = true
    clearTimeout(timer)
    stopListening()
  }
}
