/** What a budget counts. Cost is in the currency of `estimateCost`, or else in US dollars. */
export interface Amount {
  tokens: number
  cost: number
}

/** JSON has no Infinity. */
export const UNLIMITED = Number.MAX_SAFE_INTEGER
export const ZERO_USAGE: Amount = { tokens: 0, cost: 0 }

export interface BudgetLimits {
  /** Input and output tokens of every model call. */
  maxTokenBudget?: number
  maxCostBudget?: number
}

/** The budget allocated to one agent activity. */
export interface Allowance extends Amount {
  /** No further budget is available, so a call that exceeds the allowance should lower its output token limit. */
  last: boolean
}

/** The reservation for the next model call: `full` at its output token limit, `least` at the minimum useful limit. */
export interface BudgetRequest {
  full: Amount
  least: Amount
}

export function combineAmounts(a: Amount, b: Amount, pick: (x: number, y: number) => number): Amount {
  return { tokens: pick(a.tokens, b.tokens), cost: pick(a.cost, b.cost) }
}

export const addAmounts = (a: Amount, b: Amount): Amount => combineAmounts(a, b, (x, y) => x + y)
export const subtractAmounts = (a: Amount, b: Amount): Amount => combineAmounts(a, b, (x, y) => Math.max(0, x - y))
export const fitsWithin = (amount: Amount, limit: Amount): boolean =>
  amount.tokens <= limit.tokens && amount.cost <= limit.cost

/** The lowest of the limits that are set. */
export function getBudgetLimit(...limits: BudgetLimits[]): Amount {
  return {
    tokens: Math.min(...limits.map((limit) => limit.maxTokenBudget ?? UNLIMITED)),
    cost: Math.min(...limits.map((limit) => limit.maxCostBudget ?? UNLIMITED)),
  }
}
