import { z } from 'zod'
import { FermataError } from '../common/util/errors.ts'
import { hashJson } from '../common/util/hash.ts'
import { formatNames } from '../common/util/text.ts'
import { functionSchema } from '../platform/check-shape.ts'
import { defineEvalSet, type EvalCase, type EvalSet } from './eval-set.ts'
import { type EvalOptions, evalOptionsSchema, evaluate } from './evaluate.ts'
import { buildSetIdentity, type EvalReport } from './report.ts'
import { checkInput, EVAL_LIMITS, name, repeats } from './schemas.ts'
import type { Evaluation, Sample } from './score-sample.ts'
import { buildTargetSubject } from './subject.ts'
import type { EvalTarget } from './targets.ts'

export interface EvalSetOptions extends EvalOptions {
  /** Number of runs per case. Default 1. */
  repeats?: number
  /** Evaluates only the cases that have at least one of these tags. */
  filterTags?: readonly string[]
}

const optionsSchema = evalOptionsSchema.extend({ repeats: repeats.optional(), filterTags: z.array(name).optional() })

/** Runs `target` on each case and scores each output. A low score or a target failure is recorded, not thrown. */
export async function runEvalSet<Input>(
  evalSet: EvalSet<Input>,
  target: EvalTarget<Input>,
  options: EvalSetOptions,
): Promise<EvalReport> {
  const set = defineEvalSet(evalSet)
  checkInput(functionSchema(), target, 'The target')
  checkInput(optionsSchema, options, 'The evaluation')
  const { repeats = set.defaults?.repeats ?? 1, concurrency = set.defaults?.concurrency, filterTags, ...rest } = options
  const cases = filterCasesByTags(set.cases, filterTags)
  if (cases.length * repeats > EVAL_LIMITS.samples) {
    throw new FermataError(
      'INVALID_EVALUATION',
      `${cases.length} cases with ${repeats} repeats exceed the limit of ${EVAL_LIMITS.samples} samples. Split the set.`,
    )
  }

  function buildSample(
    { evalRunId, redoEffects, signal }: Evaluation,
    evalCase: EvalCase<Input>,
    repeat: number,
  ): Sample {
    async function getSubject(): ReturnType<Sample['getSubject']> {
      const runId = `${evalRunId}-${hashJson([target.version, evalCase.id, evalCase.input, repeat]).slice(0, 24)}`
      return buildTargetSubject(
        await target(evalCase.input, { evalRunId, evalCase, repeat, runId, redoEffects, signal }),
      )
    }
    return { evalCase, repeat, origin: target.version, getSubject }
  }
  const settings = { ...rest, concurrency, fermata: options.fermata ?? target.fermata }
  return evaluate(buildSetIdentity({ ...set, cases }), settings, (evaluation) =>
    cases.flatMap((evalCase) =>
      Array.from({ length: repeats }, (_, index) => buildSample(evaluation, evalCase, index + 1)),
    ),
  )
}

/** Throws for an unknown tag in `tags`, because a misspelled tag would silently exclude cases. */
function filterCasesByTags<Case extends EvalCase>(
  cases: readonly Case[],
  filterTags: readonly string[] = [],
): readonly Case[] {
  if (filterTags.length === 0) return cases
  const knownTags = new Set(cases.flatMap(({ tags = [] }) => tags))
  const unknownTags = filterTags.filter((tag) => !knownTags.has(tag))
  if (unknownTags.length === 0) return cases.filter(({ tags = [] }) => tags.some((tag) => filterTags.includes(tag)))
  throw new FermataError(
    'INVALID_EVALUATION',
    `No case has the tag ${formatNames(unknownTags)}. The set's tags are: ${formatNames([...knownTags]) || 'none'}.`,
  )
}
