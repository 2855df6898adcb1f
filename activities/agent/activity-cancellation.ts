import { setMaxListeners } from 'node:events'
import type { Context } from '@temporalio/activity'
import type { RunHistoryReader } from '../../common/protocol/history-reader.ts'

/** How long a yielding activity waits for a user callback before abandoning it. */
const ABANDON_AFTER_MS = 1000

/** Tracks why an agent activity must end early: cancellation, worker shutdown or timeout. */
export class ActivityCancellation {
  private readonly getCancellationReason: () => ReturnType<RunHistoryReader['getCancellationReason']>
  /** The agent's `timeoutMs` has elapsed. */
  hasTimedOut = false
  /** The workflow has requested cancellation. The activity returns no later than the end of its current call. */
  isCancellationRequested = false
  /** The number of side effects in progress. The activity is never abandoned while this is above 0. */
  activeEffectCount = 0
  /** Resolves `ABANDON_AFTER_MS` or more after `yieldSignal` aborts, once no side effect is in progress. */
  readonly abandoned: Promise<void>
  private readonly yieldController = new AbortController()
  private readonly abortController = new AbortController()
  private readonly timers: NodeJS.Timeout[] = []

  constructor(
    context: Context,
    timeLeftMs: number | undefined,
    getCancellationReason: () => ReturnType<RunHistoryReader['getCancellationReason']>,
  ) {
    this.getCancellationReason = getCancellationReason
    this.abandoned = new Promise((resolve) => {
      const startAbandonTimer = (): number =>
        this.timers.push(setInterval(() => this.activeEffectCount === 0 && resolve(), ABANDON_AFTER_MS).unref())
      this.yieldSignal.addEventListener('abort', startAbandonTimer)
    })
    // A custom adapter may leak a listener on each turn. They are garbage-collected with the activity.
    setMaxListeners(0, this.yieldSignal)

    const onCancel = (): void => {
      const { workerShutdown, cancelRequested } = context.cancellationDetails ?? {}
      if (workerShutdown) this.yieldController.abort()
      else if (cancelRequested) this.requestCancellation()
      else this.abort()
    }
    if (context.cancellationSignal.aborted) onCancel()
    else context.cancellationSignal.addEventListener('abort', onCancel)

    const timeOut = (): void => {
      this.hasTimedOut = true
      this.abort()
    }
    if (timeLeftMs !== undefined && timeLeftMs <= 0) timeOut()
    else if (timeLeftMs !== undefined) this.timers.push(setTimeout(timeOut, timeLeftMs))
  }

  /** Aborts when the activity must start no new work and interrupt model calls and read-only tools. */
  get yieldSignal(): AbortSignal {
    return this.yieldController.signal
  }

  /** Aborts when side effects must be interrupted too. */
  get abortSignal(): AbortSignal {
    return this.abortController.signal
  }

  /** `cancelled` aborts both signals, `moving` only `yieldSignal`. A pause or a message lets any call finish. */
  requestCancellation(): void {
    this.isCancellationRequested = true
    if (this.abortSignal.aborted) return
    // If the lookup fails, the next heartbeat retries it.
    this.getCancellationReason().then(
      (reason) => (reason === 'cancelled' ? this.abort() : reason === 'moving' && this.yieldController.abort()),
      () => undefined,
    )
  }

  abort(): void {
    this.yieldController.abort()
    this.abortController.abort()
  }

  dispose(): void {
    this.timers.forEach(clearTimeout)
  }
}
