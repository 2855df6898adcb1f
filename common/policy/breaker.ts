export interface BreakerPolicy {
  failures: number
  cooldownMs: number
}

/** The circuit breaker state of an agent whose latest task failed. */
export interface Breaker {
  failures: number
  /** The time, in epoch milliseconds, from which one trial task is allowed. */
  openUntil?: number
  /** The trial task, while it runs. */
  trial?: string
}

export function isBreakerOpen(breaker: Breaker | undefined, now: number): boolean {
  return breaker?.openUntil !== undefined && (now < breaker.openUntil || breaker.trial !== undefined)
}

export function recordFailure(breaker: Breaker | undefined, policy: BreakerPolicy, now: number): Breaker {
  const failures = (breaker?.failures ?? 0) + 1
  return failures < policy.failures ? { failures } : { failures, openUntil: now + policy.cooldownMs }
}
