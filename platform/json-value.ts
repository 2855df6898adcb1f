import { isUtf8 } from 'node:buffer'
import { inspect, types } from 'node:util'
import type { Json, JsonObject } from '../common/conversation/messages.ts'
import { LIMITS } from '../common/util/limits.ts'

/**
 * Converts what a user's function returned to JSON. It agrees with `JSON.stringify`, except that it keeps the content
 * of values which that drops or rejects: collections, errors, big integers, non-finite numbers and cycles.
 * Throws if `value` nests deeper than `LIMITS.resultNesting`, or if one of its getters throws.
 */
export function toJsonValue(value: unknown): Json | undefined {
  return convertValue(value, [])
}

function convertValue(input: unknown, ancestors: object[]): Json | undefined {
  // `toJSON` would give a list of bytes, which a model cannot read and masking cannot search.
  if (Buffer.isBuffer(input)) return input.toString(isUtf8(input) ? 'utf8' : 'base64')
  const value = hasToJson(input) ? input.toJSON() : input
  switch (typeof value) {
    case 'string':
    case 'boolean':
      return value
    case 'number':
      return Number.isFinite(value) ? value : String(value)
    case 'bigint':
      return Number.isSafeInteger(Number(value)) ? Number(value) : String(value)
    case 'object':
      break
    default:
      return undefined
  }
  if (value === null) return null
  if (ancestors.includes(value)) return '[Circular]'
  if (ancestors.length >= LIMITS.resultNesting)
    throw new Error(`it nests deeper than the limit of ${LIMITS.resultNesting} levels.`)
  ancestors.push(value)
  const converted = convertObject(value, (inner) => convertValue(inner, ancestors))
  ancestors.pop()
  return converted
}

function convertObject(value: object, convertInner: (inner: unknown) => Json | undefined): Json {
  const toArray = (items: Iterable<unknown>): Json[] => Array.from(items, (item) => convertInner(item) ?? null)
  const toObject = (entries: [unknown, unknown][]): JsonObject =>
    Object.fromEntries(
      entries.map(([key, inner]) => [key, convertInner(inner)]).filter(([, inner]) => inner !== undefined),
    )

  if (Array.isArray(value) || types.isSet(value) || types.isTypedArray(value)) return toArray(value)
  if (types.isMap(value))
    return value.keys().every((key) => typeof key === 'string') ? toObject([...value]) : toArray(value)
  if (types.isBoxedPrimitive(value)) return convertInner(value.valueOf()) ?? null
  const entries = Object.entries(value)
  if (Error.isError(value)) {
    const { name, message, cause } = value
    return toObject([...Object.entries({ name, message, cause }), ...entries])
  }
  // `Headers`, `RegExp` and the like keep their content out of their own properties.
  const isOpaque = entries.length === 0 && Object.getPrototypeOf(Object.getPrototypeOf(value) ?? Object.prototype)
  return isOpaque ? inspect(value, { breakLength: Infinity }) : toObject(entries)
}

function hasToJson(value: unknown): value is { toJSON(): unknown } {
  return typeof (value as { toJSON?: unknown } | null | undefined)?.toJSON === 'function'
}
