export type Awaitable<Value> = Value | Promise<Value>

export interface Backoff {
  initialMs: number
  /** Defaults to 2. */
  factor?: number
  maxMs?: number
}

/** Returns the exponential delay `initialMs * factor ** retryCount`, at most `maxMs`. */
export function getBackoffMs(retryCount: number, { initialMs, factor = 2, maxMs = Infinity }: Backoff): number {
  return Math.min(initialMs * factor ** retryCount, maxMs)
}
