import { z } from 'zod'
import type { Awaitable } from '../common/util/async.ts'
import type { AgentRunResult, TeamRunResult } from '../history/views/results.ts'
import type { RunSource } from '../history/views/run-source.ts'
import type { TraceOptions } from '../history/views/spans/run-spans.ts'
import type { Span } from '../history/views/spans/span.ts'
import { functionSchema } from '../platform/check-shape.ts'
import type { EvalCase, EvalMetadata } from './eval-set.ts'
import { checkInput, fraction, name } from './schemas.ts'

/** An agent configuration, or a reference to an agent of a team that is registered on the workers. */
export type Judge = AgentLike | { team: string; agent: string }

/** An interface type matches only the first member, and an object literal with extra properties only the second. */
type AgentLike = { name: string } | { name: string; [setting: string]: unknown }

export interface ScorerContext {
  evalCase: EvalCase
  output: unknown
  /** The run's result, if the target returned a run. A single-agent run appears as a team run with one task. */
  result?: TeamRunResult
  /** Returns the run's spans, or `[]` if there is no run. `options` defaults to `{ capture: true }`. */
  trace(options?: TraceOptions): Promise<Span[]>
  metadata: EvalMetadata
  /** Aborts when the scorer's `timeoutMs` elapses or the evaluation is aborted. */
  signal: AbortSignal
  /** Runs `judge`, one of the scorer's `judges`, durably. A resumed evaluation reuses the run for the same `prompt`. */
  ask(judge: Judge, prompt: string): Promise<AgentRunResult<unknown>>
  /** @internal */
  source?: RunSource
}

export interface Score {
  /** From 0 to 1, where 1 is best. */
  score: number
  pass?: boolean
  reason?: string
  /** Arbitrary JSON to store with the score. */
  details?: Record<string, unknown>
}

/** A scorer's result when the sample has nothing to measure, as with a zero denominator. Metrics exclude it. */
export interface NotApplicable {
  applicable: false
  reason?: string
}

export type ScorerResult = Score | NotApplicable

export interface Scorer {
  name: string
  /** Change this value whenever the same output could receive a different score. */
  version: string
  timeoutMs?: number
  /** The agents that `score` may `ask`. */
  judges?: readonly Judge[]
  /** An exception is recorded as `scorer_error`, not as a score of 0. */
  score(context: ScorerContext): Awaitable<ScorerResult>
}

/** Reserved scorer name under which a target error is recorded. */
export const TARGET_SCORER_NAME = '_target'

export const judgesSchema = z
  .array(
    z.union(
      [z.looseObject({ name }), z.strictObject({ team: name, agent: name })],
      "Expected an agent's configuration or { team, agent }",
    ),
  )
  .refine((judges) => new Set(judges.map(getJudgeName)).size === judges.length, 'Two judges have the same name')

const scorerSchema = z.looseObject({
  name: name.refine((scorerName) => scorerName !== TARGET_SCORER_NAME, `"${TARGET_SCORER_NAME}" is reserved`),
  version: name,
  timeoutMs: z.int32().positive().optional(),
  judges: judgesSchema.optional(),
  score: functionSchema(),
})

export const scorersSchema = z
  .array(scorerSchema)
  .min(1, 'An evaluation needs at least one scorer')
  .superRefine((scorers, context) => {
    for (const [index, scorer] of scorers.entries()) {
      if (scorers.findIndex((other) => other.name === scorer.name) === index) continue
      context.addIssue({ code: 'custom', path: [index, 'name'], message: `Two scorers are named "${scorer.name}"` })
    }
  })

export const scoreSchema = z.object({
  score: fraction,
  pass: z.boolean().optional(),
  reason: z.string().optional(),
  details: z.record(z.string(), z.unknown()).optional(),
})

export const notApplicableSchema = z.strictObject({ applicable: z.literal(false), reason: z.string().optional() })

export function defineScorer(scorer: Scorer): Scorer {
  checkInput(scorerSchema, scorer, 'The scorer')
  return Object.freeze({ ...scorer })
}

export function getJudgeName(judge: Judge): string {
  return 'name' in judge ? judge.name : `${judge.team}/${judge.agent}`
}
