import { addAbortListener } from 'node:events'
import { FermataError } from '../common/util/errors.ts'

export const DEFAULT_TOOL_TIMEOUT_MS = 600_000
export const DEFAULT_CALLBACK_TIMEOUT_MS = 60_000
/** Longer than any model's reply takes. It ends a call of an adapter that never settles. */
export const DEFAULT_MODEL_CALL_TIMEOUT_MS = 3_600_000
/** `setTimeout` overflows above this delay, and fires immediately. */
export const MAX_TIMER_MS = 2 ** 31 - 1

interface TimeoutOptions {
  /** Without it, only `signal` ends the wait. */
  timeoutMs?: number
  /** Defaults to a `TimeoutError`. */
  createTimeoutError?(): unknown
  signal?: AbortSignal
  /** Whether the timer keeps the process alive. Defaults to true. */
  ref?: boolean
}

/**
 * Calls `work`, and rejects after `timeoutMs` or when `signal` aborts. In both cases the signal that `work` received
 * aborts with the same reason. The rejection does not wait for `work`, which may ignore its signal.
 */
export async function runWithTimeout<Result>(
  work: (signal: AbortSignal) => Result | PromiseLike<Result>,
  { timeoutMs, createTimeoutError, signal, ref = true }: TimeoutOptions,
): Promise<Result> {
  signal?.throwIfAborted()
  const controller = new AbortController()
  const { promise, resolve, reject } = Promise.withResolvers<Result>()
  const abort = (reason: unknown): void => {
    reject(reason)
    controller.abort(reason)
  }
  using _listener = signal && addAbortListener(signal, () => abort(signal.reason))
  const timeOut = (): void =>
    abort(createTimeoutError?.() ?? new DOMException(`Timed out after ${timeoutMs} ms.`, 'TimeoutError'))
  const timer = timeoutMs === undefined ? undefined : setTimeout(timeOut, timeoutMs)
  if (!ref) timer?.unref()
  Promise.try(work, controller.signal).then(resolve, reject)
  return await promise.finally(() => clearTimeout(timer))
}

/**
 * Calls a user's function, and rejects with `CALLBACK_TIMEOUT` if it has not settled after `timeoutMs`. The function
 * keeps running, because a promise cannot be cancelled. `setting` names the limit in the error message.
 */
export function withTimeout<Result>(
  callback: () => Result | PromiseLike<Result>,
  timeoutMs: number,
  setting = 'callbackTimeoutMs',
): Promise<Result> {
  const createTimeoutError = (): FermataError =>
    new FermataError('CALLBACK_TIMEOUT', `It did not return within ${setting} of ${timeoutMs} ms.`, { kind: 'timeout' })
  return runWithTimeout(() => callback(), { timeoutMs, createTimeoutError, ref: false })
}

export function isTimeout(error: unknown): boolean {
  return error instanceof FermataError && error.code === 'CALLBACK_TIMEOUT'
}

/** Waits for `promise`, but at most `timeoutMs`. A timeout is not an error. */
export async function waitWithTimeout(promise: Promise<unknown>, timeoutMs: number): Promise<void> {
  const timeout = Promise.withResolvers<void>()
  const timer = setTimeout(timeout.resolve, timeoutMs)
  await Promise.race([promise, timeout.promise]).finally(() => clearTimeout(timer))
}
