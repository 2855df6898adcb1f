export interface BudgetOptions {
  maxEvaluationsPerMinute?: number
  /** Maximum hourly cost of judge runs, from `estimateCost` or else list prices in US dollars. */
  maxCostPerHour?: number
}

const MINUTE_MS = 60_000
const HOUR_MS = 60 * MINUTE_MS

/** Tracks one worker's scoring rate and cost over sliding windows. */
export class ScoringBudget {
  readonly limits: BudgetOptions
  private readonly starts: number[] = []
  private readonly charges: { at: number; cost: number }[] = []

  constructor(limits: BudgetOptions = {}) {
    this.limits = limits
  }

  /** Records an evaluation at `now`, or returns the reason for skipping it if a limit has been reached. */
  admit(now = Date.now()): string | undefined {
    const { maxEvaluationsPerMinute = Infinity, maxCostPerHour = Infinity } = this.limits
    while ((this.starts[0] ?? now) <= now - MINUTE_MS) this.starts.shift()
    while ((this.charges[0]?.at ?? now) <= now - HOUR_MS) this.charges.shift()
    if (this.starts.length >= maxEvaluationsPerMinute) return 'The budget maxEvaluationsPerMinute was spent.'
    if (this.charges.reduce((sum, { cost }) => sum + cost, 0) >= maxCostPerHour)
      return 'The budget maxCostPerHour was spent.'
    this.starts.push(now)
    return undefined
  }

  charge(cost: number, now = Date.now()): void {
    if (this.limits.maxCostPerHour !== undefined && cost > 0) this.charges.push({ at: now, cost })
  }
}
