import { getErrorMessage } from '../common/util/errors.ts'
import { hasCode, retryWhileUnavailable, type TemporalConnection } from '../history/connection/temporal-connection.ts'
import { type HandleOptions, RunHandle } from './run-handle.ts'
import type { RunRequest } from './runs/start-run.ts'
import { monitorRun } from './status/monitor-run.ts'

/** Creates a handle that cancels the run on `abortSignal`. `onEnd` is called once, even if the run is not awaited. */
export function createAbortableHandle<Result>(
  connection: TemporalConnection,
  { runId, abortSignal }: Pick<RunRequest, 'runId' | 'abortSignal'>,
  options: HandleOptions<Result>,
): RunHandle<Result> {
  // The closures below outlive the handle, so they must not capture `options`, which holds its reader.
  const { connect, buildResult, reclaim } = options
  let pendingOnEnd = options.onEnd
  const cancelRun = (): void => {
    retryWhileUnavailable(connection, () => new RunHandle(runId, { connect, buildResult }).cancel()).catch((error) => {
      if (!hasCode(error, 'CLOSED')) process.emitWarning(`Could not cancel "${runId}": ${getErrorMessage(error)}`)
    })
  }
  const onClose = (): void => {
    stopMonitoring?.()
    abortSignal?.removeEventListener('abort', cancelRun)
  }
  const onEnd = (): void => {
    onClose()
    pendingOnEnd?.()
    pendingOnEnd = undefined
  }
  const stopMonitoring = (abortSignal || pendingOnEnd) && monitorRun(connection, runId, { onEnd, onClose, reclaim })
  const handle = new RunHandle(runId, { ...options, onEnd })
  if (abortSignal?.aborted) cancelRun()
  else abortSignal?.addEventListener('abort', cancelRun, { once: true })
  return handle
}
