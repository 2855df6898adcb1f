import { setTimeout as delay } from 'node:timers/promises'

/**
 * Calls `attempt` until it resolves. After each failure, `getDelayMs` returns the delay before the next attempt, or
 * undefined to rethrow `error`. `attemptCount` starts at 1. `signal` aborts a delay.
 */
export async function retryOnError<Result>(
  attempt: () => Promise<Result>,
  getDelayMs: (error: unknown, attemptCount: number) => number | undefined,
  signal?: AbortSignal,
): Promise<Result> {
  for (let attemptCount = 1; ; attemptCount++) {
    try {
      return await attempt()
    } catch (error) {
      const delayMs = getDelayMs(error, attemptCount)
      if (delayMs === undefined) throw error
      await delay(delayMs, undefined, { signal })
    }
  }
}

/** Runs the functions that share a key one at a time, in the order of their calls. */
export class KeyedQueue {
  private readonly tails = new Map<string, Promise<unknown>>()

  async run<Result>(key: string, work: () => Promise<Result>): Promise<Result> {
    const tail = (this.tails.get(key) ?? Promise.resolve()).then(work, work)
    this.tails.set(key, tail)
    try {
      return await tail
    } finally {
      if (this.tails.get(key) === tail) this.tails.delete(key)
    }
  }
}
