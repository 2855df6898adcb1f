import pLimit from 'p-limit'
import { z } from 'zod'
import type { RunHandle } from '../client/run-handle.ts'
import { FermataError } from '../common/util/errors.ts'
import type { EncryptionOptions } from '../history/encryption/keys.ts'
import { buildExportSource, type RunExport } from '../history/reader/export-reader.ts'
import type { RunSource } from '../history/views/run-source.ts'
import { defineEvalSet, type EvalCase, type EvalMetadata, type EvalSet } from './eval-set.ts'
import { type EvalOptions, evalOptionsSchema, evaluate } from './evaluate.ts'
import { buildSetIdentity, type EvalReport, RECORDED_RUNS } from './report.ts'
import { checkInput, EVAL_LIMITS } from './schemas.ts'
import type { Sample } from './score-sample.ts'
import { buildRunSubject } from './subject.ts'

/** A run id, a run handle, or the export that `history()` returns. */
export type RecordedRun = string | Pick<RunHandle<unknown>, 'source'> | RunExport

export interface ScoreRunsOptions extends EvalOptions, EncryptionOptions {
  /** Matches each run to the case whose id is the run's `eval_case` metadata, or else the run id. */
  set?: EvalSet
}

const READ_CONCURRENCY = 8

const runsSchema = z
  .array(z.union([z.string().min(1), z.looseObject({})], 'Expected a run id, a RunHandle or an exported run'))
  .min(1, 'Give at least one run')
  .max(EVAL_LIMITS.samples)
const optionsSchema = evalOptionsSchema.extend({
  set: z.unknown().optional(),
  encryptionKeys: z.array(z.string()).optional(),
})

/** Scores `runs` from their recorded histories. No run is executed again, so only judges incur a cost. */
export async function scoreRuns(runs: readonly RecordedRun[], options: ScoreRunsOptions): Promise<EvalReport> {
  checkInput(runsSchema, runs, 'The list of runs')
  checkInput(optionsSchema, options, 'The evaluation')
  const set = options.set && defineEvalSet(options.set)
  const limit = pLimit(READ_CONCURRENCY)
  const allSources = await Promise.all(runs.map((run) => limit(getSource, run, options)))
  const sources = [...new Map(allSources.map((source) => [source.projection.runId, source])).values()]
  if (!set) return evaluate(RECORDED_RUNS, options, () => sources.map((source) => buildRunSample(source)))

  const cases = new Map(set.cases.map((evalCase) => [evalCase.id, evalCase]))
  const repeats = new Map<EvalCase, number>()
  const samples = sources.map((source) => {
    const evalCase = findCase(source, cases)
    repeats.set(evalCase, (repeats.get(evalCase) ?? 0) + 1)
    return buildRunSample(source, evalCase, repeats.get(evalCase))
  })
  return evaluate(buildSetIdentity({ ...set, cases: [...repeats.keys()] }), options, () => samples)
}

/** Without `given`, the case's `id` is the run id, and its `input` is the run's goal, prompt or tasks. */
export function buildRunSample(source: RunSource, matchedCase?: EvalCase, repeat = 1): Sample {
  const { runId, input } = source.projection
  const evalCase = matchedCase ?? { id: runId, input: input?.goal ?? input?.prompt ?? input?.tasks ?? null }
  const scalars = Object.entries({ ...input?.metadata }).filter(([, value]) => !Array.isArray(value))
  const metadata = { ...Object.fromEntries(scalars), ...evalCase.metadata, team: input?.team ?? '' }
  return {
    evalCase: { ...evalCase, metadata: metadata as EvalMetadata },
    repeat,
    origin: runId,
    getSubject: () => buildRunSubject(source),
  }
}

async function getSource(run: RecordedRun, { fermata, encryptionKeys }: ScoreRunsOptions): Promise<RunSource> {
  if (typeof run !== 'string') return 'source' in run ? run.source() : buildExportSource(run, { encryptionKeys })
  if (fermata) return fermata.getRun(run).source()
  throw new FermataError(
    'INVALID_EVALUATION',
    `To find the run "${run}", give a Fermata or a FermataClient as \`fermata\`.`,
  )
}

function findCase({ projection: { runId, input } }: RunSource, cases: Map<string, EvalCase>): EvalCase {
  const id = String(input?.metadata?.eval_case ?? runId)
  const evalCase = cases.get(id)
  if (evalCase) return evalCase
  throw new FermataError(
    'INVALID_EVALUATION',
    `The set has no case "${id}" for the run "${runId}". A run's case is its metadata's eval_case, or else its id.`,
  )
}
