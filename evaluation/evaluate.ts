import { randomUUID } from 'node:crypto'
import { setMaxListeners } from 'node:events'
import pLimit from 'p-limit'
import { z } from 'zod'
import { FermataError } from '../common/util/errors.ts'
import { functionSchema, objectWithMethods } from '../platform/check-shape.ts'
import type { EvalMetadata } from './eval-set.ts'
import type { EvalRecord } from './record.ts'
import { buildEvalReport, type EvalReport, type SetIdentity } from './report.ts'
import type { AgentRunner } from './runner.ts'
import { concurrency, evalRunId, metadata } from './schemas.ts'
import { type Evaluation, PAYLOAD_MODES, type Sample, scoreSample } from './score-sample.ts'
import { type Judge, type Scorer, scorersSchema } from './scorer.ts'
import { type EvalStore, storeSchema } from './stores/store.ts'

export interface EvalOptions {
  scorers: readonly Scorer[]
  /** Pass the id of an earlier evaluation to resume it. */
  evalRunId?: string
  /** Allows a resumed evaluation to restart an interrupted run that may have had side effects. */
  redoEffects?: boolean
  /** Maximum number of samples evaluated concurrently. Default 2. */
  concurrency?: number
  /** A `Fermata` or `FermataClient` for the judges' runs. */
  fermata?: AgentRunner
  /** Receives each record as it is created. A resumed evaluation reuses the scores stored in it. */
  store?: EvalStore
  /** Whether records include the input and output, and whether they are redacted. Default `none`. */
  storePayloads?: Evaluation['storePayloads']
  metadata?: EvalMetadata
  /** Aborting it stops the evaluation immediately and returns a partial report. No run is cancelled. */
  signal?: AbortSignal
  onSample?(progress: { done: number; total: number; records: EvalRecord[] }): void
}

export const evalOptionsSchema = z
  .strictObject({
    evalRunId,
    redoEffects: z.boolean(),
    concurrency,
    fermata: objectWithMethods(['getRun', 'startAgent'], 'Expected a Fermata or a FermataClient'),
    store: storeSchema,
    storePayloads: z.enum(PAYLOAD_MODES),
    metadata,
    signal: objectWithMethods(['throwIfAborted'], 'Expected an AbortSignal'),
    onSample: functionSchema(),
  })
  .partial()
  .extend({ scorers: scorersSchema })

const DEFAULT_CONCURRENCY = 2

export function createEvalRunId(): string {
  return `eval-${new Date().toISOString().slice(0, 19).replace(/[-:]/g, '')}-${randomUUID().slice(0, 8)}`
}

/** Scores the samples that `buildSamples` returns, at most `concurrency` at a time, and builds the report. */
export async function evaluate(
  set: SetIdentity,
  { concurrency = DEFAULT_CONCURRENCY, onSample, ...options }: EvalOptions,
  buildSamples: (evaluation: Evaluation) => Sample[],
): Promise<EvalReport> {
  for (const scorer of options.scorers) assertRunnableJudges(scorer, options.fermata)
  const startedAt = new Date()
  const failure = new AbortController()
  const signal = AbortSignal.any([failure.signal, options.signal ?? []].flat())
  setMaxListeners(0, signal)
  const evalRunId = options.evalRunId ?? createEvalRunId()
  const evaluation = { ...options, fermata: options.fermata as AgentRunner<Judge> | undefined, evalRunId, signal }
  const samples = buildSamples(evaluation)

  let done = 0
  async function buildRecords(sample: Sample): Promise<EvalRecord[]> {
    try {
      signal.throwIfAborted()
      const records = await scoreSample(evaluation, sample)
      done++
      onSample?.({ done, total: samples.length, records })
      return records
    } catch (error) {
      if (!signal.aborted) failure.abort(error)
      return []
    }
  }
  const limit = pLimit(concurrency)
  const records = await Promise.all(samples.map((sample) => limit(buildRecords, sample)))
  failure.signal.throwIfAborted()
  const { metadata, scorers } = options
  return buildEvalReport(records.flat(), {
    evalRunId,
    set,
    scorers,
    metadata,
    startedAt,
    aborted: done < samples.length,
  })
}

/** Throws if `fermata` cannot run the scorer's `judges`. Called before any target incurs a cost. */
function assertRunnableJudges({ name, judges = [] }: Scorer, fermata: AgentRunner | undefined): void {
  const requiredClasses = judges.map((judge) => ('name' in judge ? 'Fermata' : 'FermataClient'))
  const actualClass = fermata && ('createTeam' in fermata ? 'Fermata' : 'FermataClient')
  const missingClass = requiredClasses.find((kind) => kind !== actualClass)
  if (!missingClass) return
  throw new FermataError(
    'INVALID_EVALUATION',
    `The judges of "${name}" need a ${missingClass} as the option \`fermata\`. A Fermata runs agents' configurations, and a FermataClient runs { team, agent }.`,
  )
}
