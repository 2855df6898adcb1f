import { addUsage, type TokenUsage } from '../common/conversation/messages.ts'
import type { StatusCode } from '../common/protocol/workflow-events.ts'
import type { EvalMetadata } from './eval-set.ts'
import type { Score } from './scorer.ts'

export const RECORD_STATUSES = ['scored', 'not_applicable', 'scorer_error', 'target_error', 'skipped'] as const

export interface Spending {
  tokens: TokenUsage
  /** Defined if the runs had a cost budget, or the orchestrator has `estimateCost`. */
  cost?: number
}

/** The result of one scorer for one sample. A sample is one repeat of one case. */
export interface EvalRecord extends Partial<Score> {
  /** Deterministic for the evaluation, sample and scorer, so that a store deduplicates records by it. */
  id: string
  evalRunId: string
  caseId: string
  repeat: number
  tags: string[]
  scorer: { name: string; version?: string }
  status: (typeof RECORD_STATUSES)[number]
  error?: { code: string; message: string }
  /** The scored run. It is the same in every record of a sample. */
  run?: Spending & { runId: string; status: StatusCode }
  /** The run ids and total usage of this scorer's judges. */
  judging?: Spending & { runIds: string[] }
  metadata: EvalMetadata
  payload?: { input: string; output: string; expected?: string }
  /** In ISO 8601. */
  createdAt: string
  durationMs: number
}

/** Returns whether the scorer ran to completion, in which case a resumed evaluation reuses the record. */
export function isConclusive({ status }: EvalRecord): boolean {
  return status === 'scored' || status === 'not_applicable'
}

export function addSpending(a: Spending, b: Spending): Spending {
  const cost = a.cost === undefined ? b.cost : a.cost + (b.cost ?? 0)
  return { tokens: addUsage(a.tokens, b.tokens), ...(cost !== undefined && { cost }) }
}
