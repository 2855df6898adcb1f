import { addUsage, type TokenUsage } from '../../common/conversation/messages.ts'
import {
  type Allowance,
  type Amount,
  addAmounts,
  type BudgetRequest,
  combineAmounts,
  fitsWithin,
  subtractAmounts,
  UNLIMITED,
  ZERO_USAGE,
} from '../../common/policy/budget.ts'
import type { ConversationState, RunSnapshot } from '../../common/protocol/run-snapshot.ts'
import { createErrorInfo, type ErrorInfo } from '../../common/util/errors.ts'
import { ConditionVariable } from '../concurrency/condition-variable.ts'

type Snapshot = Pick<RunSnapshot, 'usage' | 'spent'>
type Spender = Pick<ConversationState, 'need' | 'tokens'>

export type Reservation = { allowance: Allowance } | { error: ErrorInfo; endsRun: boolean }

/** The run's budget. What is spent and what activities in flight have reserved never add up to more than `limit`. */
export class BudgetManager {
  limit: Amount = { tokens: UNLIMITED, cost: UNLIMITED }
  /** What counts against `limit`. It includes the reservations of calls whose usage is unknown. */
  spent: Amount
  /** The usage that providers have reported. */
  tokenUsage: TokenUsage
  private readonly reservations = new Map<Spender, Amount>()
  private readonly released = new ConditionVariable()

  constructor({ usage, spent }: Snapshot) {
    this.tokenUsage = usage
    this.spent = spent
  }

  hasLimit(agentTokenLimit: number | undefined): boolean {
    return agentTokenLimit !== undefined || this.limit.tokens < UNLIMITED || this.limit.cost < UNLIMITED
  }

  /**
   * Reserves `remaining / concurrency` for `conversation`, or what its next call requests if that is larger. Waits
   * while other reservations leave too little.
   */
  async reserve(conversation: Spender, concurrency: number, agentTokenLimit = UNLIMITED): Promise<Reservation> {
    const { full, least }: BudgetRequest = conversation.need ?? { full: ZERO_USAGE, least: ZERO_USAGE }
    const agentRemaining = { tokens: agentTokenLimit - conversation.tokens, cost: UNLIMITED }
    if (!fitsWithin(least, agentRemaining)) {
      const error = createBudgetError("The agent's", 'tokens', agentTokenLimit, conversation.tokens, least)
      return { error, endsRun: false }
    }

    const preferred = combineAmounts(full, agentRemaining, Math.min)
    while (!fitsWithin(preferred, this.unreserved) && this.reservations.size > 0) await this.released.wait()
    const { unreserved, limit, spent } = this
    if (!fitsWithin(least, unreserved)) {
      const unit = least.tokens > unreserved.tokens ? 'tokens' : 'cost'
      return { error: createBudgetError("The run's", unit, limit[unit], spent[unit], least), endsRun: true }
    }

    const evenShare = combineAmounts(limit, spent, (max, used) =>
      max === UNLIMITED ? max : (max - used) / concurrency,
    )
    const share = combineAmounts(evenShare, preferred, Math.max)
    const reserved = combineAmounts(share, combineAmounts(unreserved, agentRemaining, Math.min), Math.min)
    reserved.tokens = Math.floor(reserved.tokens)
    this.reservations.set(conversation, reserved)
    return { allowance: { ...reserved, last: !fitsWithin(full, reserved) } }
  }

  /** Replaces the reservation of `conversation` with what it `spent`. */
  commit(conversation: Spender, spent: Amount): void {
    this.reservations.delete(conversation)
    this.spent = addAmounts(this.spent, spent)
    conversation.tokens += spent.tokens
    this.released.wakeAll()
  }

  recordTokenUsage(usage: TokenUsage): void {
    this.tokenUsage = addUsage(this.tokenUsage, usage)
  }

  toSnapshot(): Snapshot {
    return { usage: this.tokenUsage, spent: this.spent }
  }

  private get unreserved(): Amount {
    const remaining = subtractAmounts(this.limit, this.reservations.values().reduce(addAmounts, this.spent))
    return combineAmounts(this.limit, remaining, (max, left) => (max === UNLIMITED ? UNLIMITED : left))
  }
}

function createBudgetError(
  owner: string,
  unit: keyof Amount,
  limit: number,
  spent: number,
  minimum: Amount,
): ErrorInfo {
  const [code, option] =
    unit === 'tokens' ? ['TOKEN_BUDGET_EXCEEDED', 'maxTokenBudget'] : ['COST_BUDGET_EXCEEDED', 'maxCostBudget']
  const [used, needed] = [spent, minimum[unit]].map((value) => Number(value.toPrecision(6)))
  const message = `${owner} ${option} of ${limit} has ${used} spent, and the next call must reserve ${needed}. Raise it.`
  return createErrorInfo(code, message, { kind: 'budget' })
}
