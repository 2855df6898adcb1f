import { Context } from '@temporalio/activity'
import { ActivityCancellationDetails } from '@temporalio/common'

export const DEFAULT_SHUTDOWN_TIMEOUT_MS = 30_000

type Activity = (...input: never[]) => Promise<unknown>

export function wrapActivities<Activities extends object>(
  activities: Activities,
  wrapper: (execute: () => Promise<unknown>) => Promise<unknown>,
): Activities {
  const wrapped = Object.entries(activities).map(([name, activity]: [string, Activity]) => [
    name,
    (...input: never[]) => wrapper(() => activity(...input)),
  ])
  return Object.fromEntries(wrapped)
}

/** Tracks Fermata's activities on one worker, and aborts those that exceed the shutdown timeout. */
export class RunningActivities {
  readonly shutdownTimeoutMs: number
  private readonly running = new Map<Context, { result: Promise<unknown>; timer?: NodeJS.Timeout }>()

  constructor(shutdownTimeoutMs = DEFAULT_SHUTDOWN_TIMEOUT_MS) {
    this.shutdownTimeoutMs = shutdownTimeoutMs
  }

  readonly track = (execute: () => Promise<unknown>): Promise<unknown> => {
    const context = Context.current()
    const result = execute().finally(() => {
      clearTimeout(this.running.get(context)?.timer)
      this.running.delete(context)
    })
    this.running.set(context, { result })
    // In a host's worker, this cancellation is the only notification of a shutdown.
    const onCancel = (): void => {
      if (context.cancellationDetails?.workerShutdown) this.abortAfter(this.shutdownTimeoutMs)
    }
    if (context.cancellationSignal.aborted) onCancel()
    else context.cancellationSignal.addEventListener('abort', onCancel, { once: true })
    return result
  }

  /** Applies to the activities that are running now and have no deadline yet. */
  abortAfter(timeoutMs: number): void {
    for (const [context, entry] of this.running) entry.timer ??= setTimeout(abortActivity, timeoutMs, context)
  }

  async waitUntilIdle(): Promise<void> {
    await Promise.allSettled([...this.running.values()].map(({ result }) => result))
  }
}

/**
 * The SDK cancels an activity only once, and an agent activity lets its side effects finish when the reason is a
 * shutdown. A second cancellation, as a timeout, makes it abort them and return its steps, which hold their intents.
 */
function abortActivity(context: Context): void {
  Object.defineProperty(context, 'cancellationDetails', { value: new ActivityCancellationDetails({ timedOut: true }) })
  context.cancellationSignal.dispatchEvent(new Event('abort'))
}
