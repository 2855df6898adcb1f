import { z } from 'zod'
import type { RunLogEntry } from '../../common/protocol/run-log.ts'
import type { Awaitable } from '../../common/util/async.ts'
import { FermataError } from '../../common/util/errors.ts'
import type { TeamRunResult } from '../../history/views/results.ts'
import { checkInput } from '../schemas.ts'
import { defineScorer, type Score, type Scorer, type ScorerContext, type ScorerResult } from '../scorer.ts'

/** Creates a scorer of a run's result. `settings` are appended to `version`, because they affect the scores. */
export function createRunScorer(
  name: string,
  settings: object,
  score: (result: TeamRunResult, context: ScorerContext) => Awaitable<ScorerResult>,
  version = '1',
): Scorer {
  const definedSettings = Object.entries(settings).filter(([, value]) => value !== undefined)
  return defineScorer({
    name,
    version: [version, ...definedSettings.map(([key, value]) => `${key}=${value}`)].join(' '),
    score(context) {
      if (context.result) return score(context.result, context)
      throw new FermataError('NO_RUN', `"${name}" scores a run, and the target returned none. Return { run }.`)
    },
  })
}

export function buildBinaryScore(pass: boolean, reason: string): Score {
  return { score: Number(pass), pass, reason }
}

export interface Ratio {
  numerator: number
  denominator: number
  /** What the numerator counts, as in "tool calls succeeded". */
  label: string
}

/** Creates a scorer whose score is the ratio from `getRatio`. The result is not applicable if `denominator` is 0. */
export function createRatioScorer(
  name: string,
  settings: object,
  getRatio: (result: TeamRunResult) => Awaitable<Ratio>,
): Scorer {
  async function scoreRatio(result: TeamRunResult): Promise<ScorerResult> {
    const { numerator, denominator, label } = await getRatio(result)
    const reason = `${numerator} of ${denominator} ${label}.`
    if (denominator === 0) return { applicable: false, reason }
    return { score: numerator / denominator, pass: numerator === denominator, reason }
  }
  // Stored records of version 1 score a zero denominator as 1, so they must not be reused or compared.
  return createRunScorer(name, settings, scoreRatio, '2')
}

/** 1 if the run ended `ok`. */
export function runSuccessScorer(): Scorer {
  return createRunScorer('run_success', {}, ({ success, status }) =>
    buildBinaryScore(success, `The run ended ${status.code}. ${status.message ?? ''}`.trim()),
  )
}

/** Scores the fraction of tool calls that returned no error. */
export function toolCallSuccessScorer(): Scorer {
  return createRatioScorer('tool_call_success', {}, ({ agentResults }) => {
    const calls = [...agentResults.values()].flatMap(({ toolCalls }) => toolCalls)
    const succeeded = calls.filter(({ isError }) => !isError)
    return { numerator: succeeded.length, denominator: calls.length, label: 'tool calls succeeded' }
  })
}

/** Scores 1 if at least one task output passed `outputSchema` validation and none failed it. */
export function structuredOutputComplianceScorer(): Scorer {
  return createRunScorer('structured_output_compliance', {}, ({ taskResults }) => {
    const results = [...taskResults.values()]
    const invalidCount = results.filter(
      ({ errorInfo }) => errorInfo?.code === 'STRUCTURED_OUTPUT_VALIDATION_FAILED',
    ).length
    const validCount = results.filter(({ structured }) => structured !== undefined).length
    return buildBinaryScore(
      validCount > 0 && invalidCount === 0,
      `Answers that met an outputSchema: ${validCount}. That missed it: ${invalidCount}.`,
    )
  })
}

const budgetSchema = z
  .strictObject({ maxTokens: z.int().min(0), maxCost: z.number().min(0) })
  .partial()
  .refine(({ maxTokens, maxCost }) => (maxTokens ?? maxCost) !== undefined, 'Give maxTokens, maxCost or both')

/** Scores 1 if the run exceeded neither `maxTokens` nor `maxCost`. */
export function costBudgetScorer(limits: { maxTokens?: number; maxCost?: number }): Scorer {
  const { maxTokens, maxCost } = checkInput(budgetSchema, limits, "costBudgetScorer's argument")
  return createRunScorer('cost_budget', { maxTokens, maxCost }, ({ totalTokenUsage, totalCost }) => {
    if (maxCost !== undefined && totalCost === undefined) {
      throw new FermataError('NO_COST', 'The run has no cost. Give it maxCostBudget, or the orchestrator estimateCost.')
    }
    const tokens = totalTokenUsage.input_tokens + totalTokenUsage.output_tokens
    const isWithin = tokens <= (maxTokens ?? Infinity) && (totalCost ?? 0) <= (maxCost ?? Infinity)
    return buildBinaryScore(
      isWithin,
      `It used ${tokens} tokens${totalCost === undefined ? '' : ` and cost ${totalCost}`}.`,
    )
  })
}

/** Scores the fraction of tasks with a non-empty `dependsOn` that completed. */
export function dependencyUtilizationScorer(): Scorer {
  return createRatioScorer('dependency_utilization', {}, ({ tasks }) => {
    const dependent = tasks.filter(({ dependsOn }) => dependsOn.length > 0)
    const completed = dependent.filter(({ status }) => status === 'completed')
    return { numerator: completed.length, denominator: dependent.length, label: 'dependent tasks completed' }
  })
}

const stallSchema = z.strictObject({ maxStallTurns: z.int().min(0).default(2) })

/** Scores 1 unless a conversation has over `maxStallTurns` consecutive failed attempts without a tool call. */
export function noProgressScorer(options: { maxStallTurns?: number } = {}): Scorer {
  const { maxStallTurns } = checkInput(stallSchema, options, "noProgressScorer's argument")
  return createRunScorer('no_progress', { maxStallTurns }, (_, { source }) => {
    const stall = getLongestStall(source?.projection.entries ?? [])
    const pass = stall <= maxStallTurns
    return { score: pass ? 1 : maxStallTurns / stall, pass, reason: `Most failed attempts in a row: ${stall}.` }
  })
}

function getLongestStall(entries: RunLogEntry[]): number {
  const stalls = new Map<string, number>()
  const usedTools = new Set<string>()
  let longest = 0
  for (const entry of entries) {
    // A `stored` step was too large to inline, and is almost always a tool result.
    if (
      entry.type === 'stretch_ended' &&
      entry.progress?.steps.some(({ type }) => type === 'result' || type === 'stored')
    )
      usedTools.add(entry.frame)
    if (entry.type !== 'retry' && entry.type !== 'frame_failed') continue
    const stall = usedTools.delete(entry.frame) ? 0 : (stalls.get(entry.frame) ?? 0) + 1
    stalls.set(entry.frame, stall)
    longest = Math.max(longest, stall)
  }
  return longest
}
