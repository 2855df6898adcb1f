// Callers load this module with `import()` on first use, so that importing `/client` does not load zod.
import { types } from 'node:util'
import { type Duration, msToNumber } from '@temporalio/common'
import { z } from 'zod'
import { UNLIMITED } from '../common/policy/budget.ts'
import { isRecord } from '../common/util/fields.ts'
import {
  checkShape,
  functionSchema,
  ignoreNullFields,
  nonBlankString,
  type OptionalFields,
  partialObject,
} from '../platform/check-shape.ts'
import { LATEST_TIME } from './listing/listed-run.ts'

const MAX_DURATION_SECONDS = 10 * 365 * 24 * 3600
const INVALID_LIMIT = 'Expected a whole number from 1 to 500'

/** Passes the object through uncopied. Its fields are validated where it is used. */
const anyObject = z.custom(isRecord, 'Expected an object')

/** Returns a function that validates its argument against `schema`, and returns a copy without null fields. */
function createChecker(schema: z.ZodObject, code: string, subject: string): <Options>(options: Options) => Options {
  const lenientSchema = ignoreNullFields(schema)
  return <Options>(options: Options) => checkShape(lenientSchema, options, code, subject) as Options
}

/** Returns a predicate that is false where `predicate` throws. */
function falseOnError(predicate: (value: unknown) => unknown): (value: unknown) => boolean {
  return (value) => {
    try {
      return Boolean(predicate(value))
    } catch {
      return false
    }
  }
}

const state = z.enum(['running', 'suspended', 'ok', 'error', 'cancelled', 'timeout', 'budget_exhausted', 'rejected'])
const date = z.custom<Date>(
  (value) => types.isDate(value) && value.getTime() >= 0 && value.getTime() < LATEST_TIME,
  'Expected a Date from 1970 to 2199',
)

const runFilterShape = {
  status: z.union(
    [state, z.array(state).min(1)],
    `Expected one of "${state.options.join('", "')}", or an array of these`,
  ),
  team: nonBlankString(200),
  /** Name of an agent that took part in the run. Reads the history of each run that matches the other fields. */
  agent: nonBlankString(200),
  /** Inclusive lower bound on the start time. */
  since: date,
  /** Exclusive upper bound on the start time. */
  until: date,
  // `z.record` would drop the key `__proto__`, and the filter would then match every run.
  /** Values are compared as strings. An array value matches if any element matches. */
  metadata: z.custom<Record<string, string | number | boolean>>(
    (value) =>
      isRecord(value) && Object.values(value).every((field) => ['string', 'number', 'boolean'].includes(typeof field)),
    'Expected an object of strings, numbers and booleans',
  ),
}

const listShape = {
  /** Only runs that have not ended. */
  open: z.boolean(),
  limit: z.custom<number>((value) => typeof value === 'number' && value >= 0, 'Expected a number from 0 to Infinity'),
}

const queryShape = {
  /** Selects one run by direct lookup, which bypasses the visibility index. */
  runId: nonBlankString(1000),
  /** Default 50, and at most 500. */
  limit: z.int(INVALID_LIMIT).min(1, INVALID_LIMIT).max(500, INVALID_LIMIT),
  /** The `nextCursor` of the previous page. Use the same filter. */
  cursor: nonBlankString(2000),
}

/** A run must match every field that is set. */
export interface RunFilter extends OptionalFields<typeof runFilterShape> {}
export interface ListOptions extends RunFilter, OptionalFields<typeof listShape> {}
export interface RunQuery extends RunFilter, OptionalFields<typeof queryShape> {}

export const checkListOptions = createChecker(
  partialObject({ ...runFilterShape, ...listShape }),
  'INVALID_INPUT',
  'The argument of listRuns',
)

export const checkRunQuery = createChecker(
  partialObject({ ...runFilterShape, ...queryShape }),
  'INVALID_INPUT',
  'The query',
)

function durationSchema(minSeconds: number) {
  return z.custom<string | number>(
    falseOnError((value) => {
      const seconds = msToNumber(value as Duration) / 1000
      return Number.isInteger(seconds) && seconds >= minSeconds && seconds <= MAX_DURATION_SECONDS
    }),
    `Expected a duration such as "90s", "15m" or "1d": whole seconds, from ${minSeconds} s to ten years`,
  )
}

const timingShape = {
  /** Five fields, from minute to day of week, or a macro such as `@daily`. */
  cron: nonBlankString(150),
  /** The IANA time zone in which `cron` is evaluated. Default UTC. */
  timeZone: z.custom<string>(
    falseOnError((timeZone) => typeof timeZone === 'string' && new Intl.DateTimeFormat('en', { timeZone })),
    'Expected an IANA time zone, such as "Europe/Paris"',
  ),
  /** A duration such as `15m`, or milliseconds. Aligned to the Unix epoch, so `1h` fires on the hour. */
  every: durationSchema(1),
  /** The policy when a run is due and the previous run is still open. Default `skip`. */
  overlap: z.enum(['skip', 'queue', 'cancel', 'allow']),
  /** How late a run may start after the server was down. Default one hour. */
  catchUp: durationSchema(10),
}

/** When a schedule starts runs. It has either `cron` or `every`. */
export interface Timing extends OptionalFields<typeof timingShape> {}
export type Overlap = NonNullable<Timing['overlap']>

export const checkScheduleConfig = createChecker(
  partialObject({
    goal: nonBlankString(),
    tasks: z.array(z.unknown()),
    plan: anyObject,
    synthesis: z.boolean(),
    options: anyObject,
    ...timingShape,
  }).extend({ team: z.custom((team) => team !== undefined, 'Expected a team') }),
  'INVALID_SCHEDULE',
  'The schedule',
)

export const checkForkOptions = createChecker(
  partialObject({
    runId: nonBlankString(128),
    abortSignal: anyObject,
    priority: anyObject,
    from: z.union([nonBlankString(), z.array(z.string())], 'Expected a task id or title, or an array of these'),
    edits: ignoreNullFields(
      partialObject({
        tasks: anyObject,
        maxTokenBudget: z.number().min(1).max(UNLIMITED),
        maxCostBudget: z.number().min(0).max(UNLIMITED),
      }),
    ),
    redoEffects: z.boolean(),
  }),
  'INVALID_FORK',
  'The fork',
)

export const checkVerifyAllOptions = createChecker(
  partialObject({ recent: z.int().min(0), onRun: functionSchema('Expected a function') }),
  'INVALID_INPUT',
  'The argument of verifyAll',
)
