import { ApplicationFailure, Context } from '@temporalio/activity'
import pLimit from 'p-limit'
import { z } from 'zod'
import type { EndCode } from '../../common/protocol/workflow-events.ts'
import type { Metadata } from '../../common/tasks/metadata.ts'
import type { Awaitable } from '../../common/util/async.ts'
import { getErrorMessage } from '../../common/util/errors.ts'
import { hashText } from '../../common/util/hash.ts'
import { EVAL_ID_KEY } from '../../evaluation/runner.ts'
import { fraction } from '../../evaluation/schemas.ts'
import { buildRunSample } from '../../evaluation/score-runs.ts'
import { type Evaluation, PAYLOAD_MODES, scoreSample } from '../../evaluation/score-sample.ts'
import { type Scorer, scorersSchema } from '../../evaluation/scorer.ts'
import { type EvalStore, storeSchema } from '../../evaluation/stores/store.ts'
import type { Subject } from '../../evaluation/subject.ts'
import type { RunProjection } from '../../history/reader/run-projection.ts'
import { functionSchema } from '../../platform/check-shape.ts'
import type { Job, JobContext } from './job.ts'
import { type BudgetOptions, ScoringBudget } from './scoring-budget.ts'
import { createJudgeRunner } from './scoring-judges.ts'

export interface SampledRun {
  runId: string
  team: string
  status: EndCode
  metadata: Metadata
}

export interface OnlineEvaluation {
  scorers: readonly Scorer[]
  /** The fraction of runs to score, selected by a hash of the run id, or a predicate that selects them. */
  sample: number | ((run: SampledRun) => Awaitable<boolean>)
  /** All workers on a task queue should use the same store. */
  store: EvalStore
  /** Maximum runs that one worker scores concurrently. Default 1. Additional runs are queued, never dropped. */
  maxConcurrent?: number
  /** Per-worker limits. A run that arrives while the budget is exhausted is recorded as `skipped`. */
  budget?: BudgetOptions
  storePayloads?: Evaluation['storePayloads']
}

export interface ScoringJobOptions {
  evaluation?: OnlineEvaluation
}

export const scoringShape = {
  evaluation: z.strictObject({
    scorers: scorersSchema,
    sample: z.union([fraction, functionSchema()], 'Expected a number from 0 to 1, or a function'),
    store: storeSchema,
    maxConcurrent: z.int().min(1).max(16).optional(),
    budget: z
      .strictObject({ maxEvaluationsPerMinute: z.int().positive(), maxCostPerHour: z.number().positive() })
      .partial()
      .optional(),
    storePayloads: z.enum(PAYLOAD_MODES).optional(),
  }),
}

export function createScoringJobs({ evaluation }: ScoringJobOptions): Job[] {
  if (!evaluation) return []
  const limit = pLimit(evaluation.maxConcurrent ?? 1)
  const budget = new ScoringBudget(evaluation.budget)
  const run: Job['run'] = async (context) => {
    const { taskQueue } = Context.current().info
    if (!(await isSampled(evaluation.sample, context.source.projection))) return
    await limit(scoreRun, evaluation, budget, { ...context, taskQueue })
  }
  return [{ name: 'scoring', run }]
}

/** Whether `runId` is sampled at `rate`. Deterministic, and a higher `rate` includes every run of a lower one. */
export function isSampledAtRate(runId: string, rate: number): boolean {
  return Number.parseInt(hashText(runId).slice(0, 12), 16) / 16 ** 12 < rate
}

async function isSampled(sample: OnlineEvaluation['sample'], { runId, input, end }: RunProjection): Promise<boolean> {
  const { team, metadata = {} } = input ?? {}
  // Scoring a judge's run would start another judge run, recursing indefinitely.
  if (!team || !end || EVAL_ID_KEY in metadata) return false
  if (typeof sample === 'number') return isSampledAtRate(runId, sample)
  try {
    return await sample({ runId, team, status: end.code, metadata })
  } catch (error) {
    throw ApplicationFailure.nonRetryable(`evaluation.sample threw: ${getErrorMessage(error)}`)
  }
}

async function scoreRun(
  { scorers, store, storePayloads }: OnlineEvaluation,
  budget: ScoringBudget,
  { source, connection, signal, taskQueue }: JobContext & { taskQueue: string },
): Promise<void> {
  const evalRunId = `online-${new Date(source.projection.endedAt ?? 0).toISOString().slice(0, 10)}`
  const fermata = createJudgeRunner(connection, taskQueue, scorers, { maxCostBudget: budget.limits.maxCostPerHour })
  const sample = buildRunSample(source)
  async function subject(): Promise<Subject> {
    const found = await sample.getSubject()
    return found.error ? found : { ...found, skipped: budget.admit() }
  }
  const records = await scoreSample(
    { evalRunId, scorers, fermata, store, storePayloads, signal },
    { ...sample, getSubject: subject },
  )
  budget.charge(records.reduce((sum, { judging }) => sum + (judging?.cost ?? 0), 0))
  // Throw to retry the job. The next attempt overwrites the `SERVER_UNREACHABLE` record.
  const outage = records.find(({ error }) => error?.code === 'SERVER_UNREACHABLE')
  if (outage) throw new Error(outage.error?.message)
}
