import { addUsage, NO_USAGE, type ReplyUsage } from '../../common/conversation/messages.ts'
import {
  type Allowance,
  type Amount,
  addAmounts,
  type BudgetRequest,
  fitsWithin,
  subtractAmounts,
  ZERO_USAGE,
} from '../../common/policy/budget.ts'
import type { Checkpoint } from '../../common/protocol/agent-activity.ts'

/** The minimum to which a budget can reduce a call's output token limit. */
const MIN_OUTPUT_TOKENS = 256

export type Price = (usage: ReplyUsage) => number

/** Tracks one activity's usage, and the budget reserved for the model call in progress. */
export class UsageTracker {
  readonly allowance: Allowance | undefined
  private usage = NO_USAGE
  private cost?: number
  /** Usage, plus the reservations of calls that reported no usage. */
  private spent = ZERO_USAGE
  private reserved = ZERO_USAGE

  constructor(allowance: Allowance | undefined) {
    this.allowance = allowance
  }

  /** The totals to checkpoint. `spent` includes the current reservation, so that it is charged after a crash. */
  get totals(): Pick<Checkpoint, 'usage' | 'cost' | 'spent'> {
    return { usage: this.usage, cost: this.cost, spent: this.allowance && addAmounts(this.spent, this.reserved) }
  }

  /** Reserves a call's maximum cost. Returns its output token limit, or a `BudgetRequest` if over `allowance`. */
  reserve(
    allowance: Allowance,
    inputTokens: number,
    outputCap: number,
    price: Price | undefined,
  ): number | BudgetRequest {
    const estimateAmount = (outputTokens: number): Amount => {
      const usage = { input_tokens: inputTokens, output_tokens: outputTokens }
      // Writing to a prompt cache can cost more than plain input.
      const cost = price ? Math.max(price(usage), price({ ...usage, cache_write_tokens: inputTokens })) : 0
      return { tokens: inputTokens + outputTokens, cost }
    }
    const remaining = subtractAmounts(allowance, this.spent)
    const minCap = Math.min(outputCap, MIN_OUTPUT_TOKENS)
    let cap = outputCap
    if (allowance.last) {
      cap = Math.max(minCap, Math.min(cap, remaining.tokens - inputTokens))
      while (cap > minCap && !fitsWithin(estimateAmount(cap), remaining)) cap = Math.max(minCap, Math.floor(cap * 0.8))
    }
    const amount = estimateAmount(cap)
    if (!fitsWithin(amount, remaining)) return { full: estimateAmount(outputCap), least: estimateAmount(minCap) }
    this.reserved = amount
    return cap
  }

  /** Replaces the reservation with the actual `usage` and `cost`. */
  record(usage: ReplyUsage, cost: number | undefined): void {
    this.usage = addUsage(this.usage, usage)
    if (cost !== undefined) this.cost = (this.cost ?? 0) + cost
    this.spent = addAmounts(this.spent, { tokens: usage.input_tokens + usage.output_tokens, cost: cost ?? 0 })
    this.release()
  }

  /** Charges the full reservation, because a provider may bill an interrupted call without reporting its usage. */
  chargeReservation(): void {
    this.spent = addAmounts(this.spent, this.reserved)
    this.release()
  }

  release(): void {
    this.reserved = ZERO_USAGE
  }
}
