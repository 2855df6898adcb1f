// Validation with zod. Workflow code cannot load zod, and uses `common/util/fields.ts` instead.
import { z } from 'zod'
import { FermataError } from '../common/util/errors.ts'
import { isRecord } from '../common/util/fields.ts'
import { formatNames, formatSuggestion, toSingleLine } from '../common/util/text.ts'

const MAX_REPORTED_ISSUES = 5
const MAX_LISTED_KEYS = 16
const MODULE_ONLY_NOTE = 'which only a JS or TS module can give'

/** The options that `Shape` validates, all optional. Each keeps the doc comment that it has in the shape. */
export type OptionalFields<Shape> = { [Key in keyof Shape]?: z.infer<Shape[Key]> }

/** A shape for a type that is declared elsewhere. With `satisfies`, a missing, extra or mistyped key does not compile. */
export type ShapeOf<Value> = { [Key in keyof Required<Value>]: z.ZodType<Value[Key]> }

export function functionSchema<Callback>(message = `Expected a function, ${MODULE_ONLY_NOTE}`) {
  return z.custom<Callback>((value) => typeof value === 'function', message)
}

export function objectWithMethods<Value>(
  methods: string[],
  message = `Expected an object with ${formatNames(methods)}, ${MODULE_ONLY_NOTE}`,
) {
  return z.custom<Value>(
    (value) => isRecord(value) && methods.every((method) => typeof value[method] === 'function'),
    message,
  )
}

export function nonBlankString(maxLength?: number): z.ZodString {
  return (maxLength ? z.string().max(maxLength) : z.string()).regex(/\S/, 'Must not be blank')
}

/** A strict object in which every key is optional. */
export function partialObject<Shape extends z.ZodRawShape>(shape: Shape) {
  return z.strictObject(shape).partial()
}

/** Removes `undefined` fields before `schema` parses, and known fields that are `null`, as an empty YAML value is. */
export function ignoreNullFields<Schema extends z.ZodObject>(schema: Schema) {
  return z.preprocess((value) => {
    if (!isRecord(value)) return value
    const keys = [...Object.keys(value), ...Object.keys(schema.shape)]
    const isPresent = (key: string): boolean =>
      value[key] !== undefined && (value[key] !== null || !Object.hasOwn(schema.shape, key))
    return Object.fromEntries(keys.filter(isPresent).map((key) => [key, value[key]]))
  }, schema)
}

/** Suggests the nearest known key for each unknown key. If none is near, lists the known keys of a small object. */
const formatUnknownKeys: z.core.$ZodErrorMap = (issue) => {
  if (issue.code !== 'unrecognized_keys') return undefined
  const knownKeys = Object.keys((issue.inst as z.ZodObject).shape ?? {})
  const suggestions = issue.keys.slice(0, MAX_REPORTED_ISSUES).map((key) => formatSuggestion(key, knownKeys))
  const keyList = knownKeys.length <= MAX_LISTED_KEYS ? ` The valid keys are ${formatNames(knownKeys)}` : ''
  const hint = suggestions.join('') || keyList
  return `Unrecognized key${issue.keys.length > 1 ? 's' : ''}: ${formatNames(issue.keys)}${hint && `.${hint}`}`
}

/** Parses `value` with `schema`, or throws an error with `code` that lists the first 5 issues and their paths. */
export function checkShape<Output>(schema: z.ZodType<Output>, value: unknown, code: string, subject: string): Output {
  const { success, data, error } = schema.safeParse(value, { error: formatUnknownKeys })
  if (success) return data
  const issues = error.issues
    .slice(0, MAX_REPORTED_ISSUES)
    .map(({ path, message }) => toSingleLine(path.length > 0 ? `${z.core.toDotPath(path)}: ${message}` : message, 300))
  throw new FermataError(code, `${subject} is not valid. ${issues.join('; ').replace(/[^?]$/, '$&.')}`)
}
