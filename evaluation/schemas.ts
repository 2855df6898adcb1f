import { z } from 'zod'
import { nestsDeeperThan } from '../common/util/fields.ts'
import { LIMITS } from '../common/util/limits.ts'
import { checkShape, nonBlankString } from '../platform/check-shape.ts'

export const EVAL_LIMITS = { samples: 100_000, repeats: 1000, concurrency: 500 } as const
export const METRICS = ['avg', 'p50', 'p95', 'min', 'passRate'] as const

export const name = nonBlankString(200)
/** Restricted to safe characters, because it is used as a directory name and as the prefix of run ids. */
export const evalRunId = z
  .string()
  .regex(/^\w[\w.-]{0,79}$/, 'Expected 1 to 80 letters, digits, "_", "." or "-", starting with a letter or digit')
const INVALID_FRACTION = 'Expected a number from 0 to 1'
export const fraction = z.number(INVALID_FRACTION).min(0, INVALID_FRACTION).max(1, INVALID_FRACTION)
export const repeats = z.int().min(1).max(EVAL_LIMITS.repeats)
export const concurrency = z.int().min(1).max(EVAL_LIMITS.concurrency)
export const metadata = z.record(
  z.string(),
  z.union([z.string(), z.number(), z.boolean()], 'Expected a string, a number or a boolean'),
)

const json = z.json()

const INVALID_LABEL = 'Expected text or a whole number. Put a value such as 1.10 in quotes'
/** A string or an integer. YAML and TOML parse `1` as a number, but also `1.10` as 1.1, so fractions are rejected. */
const label = z.union([name, z.int(INVALID_LABEL)], INVALID_LABEL)
const jsonValue = z
  .unknown()
  .nonoptional('Expected a value')
  .refine(isJson, 'Expected text or other JSON. Put a date in quotes')

function isJson(value: unknown): boolean {
  return !nestsDeeperThan(value, LIMITS.nesting) && json.safeParse(value).success
}

const evalCase = z.strictObject({
  id: label.describe('Unique in the set.'),
  input: jsonValue.describe('What the target is given.'),
  expected: jsonValue.optional().describe('What scorers compare the output with.'),
  tags: z.array(name).optional().describe('Scores are also given for each tag.'),
  metadata: metadata.optional(),
})

/** Schema of an evaluation set file, and of the argument of `defineEvalSet`. */
export const evalSetSchema = z.strictObject({
  $schema: z.string().optional(),
  name,
  version: label.describe('Change it whenever the cases change.'),
  description: z.string().optional(),
  cases: z
    .array(evalCase)
    .min(1, 'A set needs at least one case')
    .max(EVAL_LIMITS.samples)
    .superRefine((cases, context) => {
      const indexesById = new Map<string, number>()
      for (const [index, { id }] of cases.entries()) {
        const firstIndex = indexesById.get(String(id))
        if (firstIndex === undefined) indexesById.set(String(id), index)
        else context.addIssue({ code: 'custom', path: [index, 'id'], message: `cases[${firstIndex}] has this id too` })
      }
    }),
  defaults: z.strictObject({ repeats, concurrency }).partial().optional(),
})

const threshold = z
  .strictObject({
    scorer: name,
    metric: z.enum(METRICS),
    min: fraction.optional(),
    max: fraction.optional(),
    tag: name.optional().describe('Applies it to the cases with this tag.'),
  })
  .refine(({ min, max }) => min !== undefined || max !== undefined, 'A threshold needs "min" or "max"')
  .refine(({ min = 0, max = 1 }) => min <= max, '"min" is above "max", so nothing could pass')

/** Schema of a gate file, and of the `policy` argument of `evaluateGate`. */
export const gatePolicySchema = z
  .strictObject({
    $schema: z.string().optional(),
    schemaVersion: z.literal(1),
    thresholds: z.array(threshold),
    maxScorerErrorRate: fraction.optional().describe('For each scorer. Default 0.1.'),
    maxTargetErrorRate: fraction.optional().describe('Default 0.'),
    baseline: z
      .strictObject({
        maxRegression: fraction.describe("How far each threshold's metric may fall below the baseline's. Default 0."),
        perScorer: z.record(z.string(), fraction).describe('Replaces maxRegression, by scorer name.'),
        allowSetMismatch: z.boolean().describe('Compares with a baseline that was made from another set.'),
      })
      .partial()
      .optional(),
  })
  .superRefine(({ thresholds, baseline }, context) => {
    for (const scorer of Object.keys(baseline?.perScorer ?? {})) {
      if (thresholds.some((candidate) => candidate.scorer === scorer)) continue
      const message = 'No threshold names this scorer, so it would never be compared'
      context.addIssue({ code: 'custom', path: ['baseline', 'perScorer', scorer], message })
    }
  })

export function checkInput<Output>(schema: z.ZodType<Output>, value: unknown, subject: string): Output {
  return checkShape(schema, value, 'INVALID_EVALUATION', subject)
}
