import type { Json, JsonObject } from '../../../common/conversation/messages.ts'
import { toSingleLine } from '../../../common/util/text.ts'

export function isJsonObject(value: unknown): value is JsonObject {
  return typeof value === 'object' && value !== null && !Array.isArray(value)
}

export function parseJson(text: string): Json | undefined {
  try {
    return JSON.parse(text)
  } catch {
    return undefined
  }
}

/** Serializes `value` as JSON, replacing lone surrogates, which providers reject, with U+FFFD. */
export function toWellFormedJson(value: unknown): string {
  const json = JSON.stringify(value)
  if (!json.includes('\\ud')) return json
  return json.replace(/\\\\|\\ud[89a-f]../g, (escaped) => (escaped.length === 2 ? escaped : '\ufffd'))
}

/** A double preserves every decimal of up to this many significant digits. */
const MAX_EXACT_DIGITS = 15
/** Every literal outside the safe integer range has an exponent or at least 16 digits. */
const MAY_BE_UNSAFE = /\d{16}|\d[eE]\+?\d/

function isOutsideSafeRange(value: unknown): value is number {
  return typeof value === 'number' && Math.abs(value) > Number.MAX_SAFE_INTEGER
}

/** A short literal with an exponent, such as `6.022e23`, is a quantity that a double preserves. */
function isInexactLiteral(literal: string): boolean {
  if (!isOutsideSafeRange(Number(literal))) return false
  const [mantissa = '', exponent] = literal.split(/e/i)
  const digitCount = mantissa.replace(/\D/g, '').replace(/^0+|0+$/g, '').length
  return exponent === undefined || digitCount > MAX_EXACT_DIGITS || !Number.isFinite(Number(literal))
}

/** Parses `text` so that `JSON.stringify` reproduces each literal outside the safe integer range. */
export function parseJsonLosslessly(text: string): Json | undefined {
  try {
    if (!MAY_BE_UNSAFE.test(text)) return JSON.parse(text)
    return JSON.parse(text, (_key, value, context?: { source?: string }) =>
      isOutsideSafeRange(value) ? JSON.rawJSON(String(context?.source)) : value,
    )
  } catch {
    return undefined
  }
}

/**
 * Returns an error message for the model if `json`, which must be valid, has a number that parsing would alter.
 * The message omits the number: an SDK may already have rounded it, and the model would copy the rounded digits.
 */
export function getInexactNumberError(json: string): string | undefined {
  if (!MAY_BE_UNSAFE.test(json)) return undefined
  let key: string | undefined
  // A scan, because a reviver overflows the stack on deeply nested input.
  for (const [token, string, colon] of json.matchAll(/("(?:[^"\\]+|\\.)*")(\s*:)?|-?\d[\d.eE+-]*/g)) {
    if (colon) key = string
    if (string || !isInexactLiteral(token)) continue
    return (
      `An integer${key ? ` in ${toSingleLine(key, 100)}` : ''} is outside ±${Number.MAX_SAFE_INTEGER}, so it would be rounded. ` +
      'Send its exact digits as a string. If the schema requires a number, write a round quantity with an exponent ' +
      '(1e18), and for any other value say that it cannot be passed.'
    )
  }
  return undefined
}
