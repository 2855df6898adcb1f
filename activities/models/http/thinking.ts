import type { Sampling, Thinking } from '../adapter.ts'

/** Returns undefined if `thinking` is unset, in which case the model's default applies. */
export function isThinkingEnabled(thinking: Thinking | undefined): boolean | undefined {
  if (!thinking) return undefined
  return thinking.enabled ?? thinking.effort !== 'none'
}

/** Maps `thinking` to an effort level, for providers that support no token budget. */
export function getReasoningEffort(thinking: Thinking | undefined): Thinking['effort'] {
  if (!thinking) return undefined
  if (!isThinkingEnabled(thinking)) return 'none'
  const { effort, budgetTokens = 8_192 } = thinking
  return effort ?? (budgetTokens <= 2_048 ? 'low' : budgetTokens <= 16_384 ? 'medium' : 'high')
}

const MIN_CLAUDE_BUDGET = 1_024
const ANSWER_TOKENS = 4_096
const ADAPTIVE_MAX_TOKENS = 16_384
/** Matches Claude 4.5 and earlier. Later models use adaptive thinking, and most reject a token budget. */
const BUDGETED_CLAUDE = /claude-3|-4-[015]\b|-4[-@]\d{8}/

export interface ClaudeThinking {
  maxTokens: number
  thinking?: { type: 'adaptive' } | { type: 'enabled'; budget_tokens: number } | { type: 'disabled' }
  effort?: 'low' | 'medium' | 'high' | 'xhigh' | 'max'
}

/** Computes `maxTokens` and `thinking` together, because Claude's required output limit includes thinking tokens. */
export function buildClaudeThinking(model: string, { thinking, maxTokens }: Sampling): ClaudeThinking {
  const isAdaptive = model.includes('claude') && !BUDGETED_CLAUDE.test(model)
  const outputLimit = maxTokens ?? (isAdaptive ? ADAPTIVE_MAX_TOKENS : ANSWER_TOKENS)
  if (!thinking) return { maxTokens: outputLimit }
  if (!isThinkingEnabled(thinking)) return { maxTokens: outputLimit, thinking: { type: 'disabled' } }
  if (isAdaptive && thinking.budgetTokens === undefined) {
    const effort = thinking.effort === 'minimal' || thinking.effort === 'none' ? 'low' : thinking.effort
    return { maxTokens: outputLimit, thinking: { type: 'adaptive' }, effort }
  }
  const requestedBudget = Math.max(thinking.budgetTokens ?? 0, MIN_CLAUDE_BUDGET)
  const totalTokens = maxTokens ?? requestedBudget + ANSWER_TOKENS
  // A run's token budget can reduce `maxTokens` below the configured `budgetTokens`.
  const budget = requestedBudget < totalTokens ? requestedBudget : Math.floor(totalTokens / 2)
  if (budget < MIN_CLAUDE_BUDGET) return { maxTokens: totalTokens }
  return { maxTokens: totalTokens, thinking: { type: 'enabled', budget_tokens: budget } }
}
