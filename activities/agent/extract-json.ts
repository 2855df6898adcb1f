import stableStringify from 'fast-json-stable-stringify'
import { jsonrepair } from 'jsonrepair'
import { FermataError } from '../../common/util/errors.ts'
import { isRecord } from '../../common/util/fields.ts'
import { getInexactNumberError } from '../models/http/json.ts'
import { splitThinkTags } from '../models/reply/think-tags.ts'

/** Distinguishes the start of a JSON value from a bracket in prose. */
const JSON_START = /\[\s*(?:[[\]{"'\d-]|true|false|null)|\{\s*(?:["'}/]|\w+\s*:)/y
const STRING_OR_COMMENT = /"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'|\/\/.*|\/\*[\s\S]*?\*\//g
/** An ellipsis or a key without a value, which `jsonrepair` would drop or fill in. */
const OMISSION = /\.\.\.|…|:\s*[,}]/
const AMBIGUOUS = 'It holds several different JSON values that could be the answer. It must hold exactly one.'

interface Candidate {
  value: unknown
  /** The valid JSON text of `value`. */
  json: string
}

/**
 * Yields each JSON value in `reply` that can be its answer. The caller stops at the first that it accepts.
 * A value is withheld if it has an inexact number, or if another has the same shape, since either may be a draft or an
 * example. If the caller accepts no value and one was withheld, throws a `FermataError` that tells the model why.
 */
export function* extractJsonValues(reply: string): Generator<unknown> {
  const candidates = findJsonCandidates(splitThinkTags(reply).answer)
  const isAmbiguous = createAmbiguityCheck(candidates.map(({ value }) => value))
  let firstError: string | undefined
  for (const { value, json } of candidates) {
    const error = isAmbiguous(value) ? AMBIGUOUS : getInexactNumberError(json)
    firstError ??= error
    if (!error) yield value
  }
  if (firstError) throw new FermataError('STRUCTURED_OUTPUT_VALIDATION_FAILED', firstError)
}

/** Returns the distinct JSON values in `text`: those in code fences, then the others, each group from last to first. */
export function findJsonCandidates(text: string): Candidate[] {
  // A schema may require a top-level number or string.
  const whole = parseCandidate(() => text)
  if (whole) return [whole]
  const fences = text.split(/^ *```\w*\s*$/m).filter((_, index) => index % 2 === 1)
  const candidates = [...fences.toReversed(), text]
    .flatMap((source) => findBracketedSpans(source).reverse())
    .flatMap((span) => parseCandidate(() => span) ?? parseCandidate(() => repairSyntax(span)) ?? [])
  const keyed = candidates.map((candidate): [string, Candidate] => [
    getInexactNumberError(candidate.json) ? candidate.json : stableStringify(candidate.value),
    candidate,
  ])
  return [...new Map(keyed).values()]
}

function parseCandidate(getJson: () => string): Candidate | undefined {
  try {
    const json = getJson()
    return { value: JSON.parse(json), json }
  } catch {
    return undefined
  }
}

/** Repairs syntax such as trailing commas and single quotes. Returns `span` unchanged if it omits content. */
function repairSyntax(span: string): string {
  return OMISSION.test(span.replace(STRING_OR_COMMENT, '0')) ? span : jsonrepair(span)
}

/** Returns the keys of an object, and the element types or element keys of an array or of an object's arrays. */
function getShapeFeatures(value: unknown): Set<string> {
  const getElementKeys = (array: unknown): string[] =>
    Array.isArray(array) ? array.filter(isRecord).flatMap((item) => Object.keys(item).map((key) => `[].${key}`)) : []
  if (Array.isArray(value)) return new Set([...getElementKeys(value), ...value.map((item) => `[]${typeof item}`)])
  if (!isRecord(value)) return new Set()
  return new Set(Object.entries(value).flatMap(([key, member]) => [`.${key}`, ...getElementKeys(member)]))
}

/** Two of `values` have the same shape if they share a feature, or if both are objects or arrays and one is empty. */
function createAmbiguityCheck(values: unknown[]): (value: unknown) => boolean {
  const features = new Map(values.map((value) => [value, [...getShapeFeatures(value)]]))
  const occurrences = Map.groupBy([...features.values()].flat(), (feature) => feature)
  const byType = [...Map.groupBy(values, Array.isArray).values()]
  const withEmpty = byType.filter((group) => group.length > 1 && group.some((value) => !features.get(value)?.length))
  const besideEmpty = new Set(withEmpty.flat())
  return (value) =>
    besideEmpty.has(value) ||
    (features.get(value) ?? []).some((feature) => Number(occurrences.get(feature)?.length) > 1)
}

/** Returns each outermost balanced `{…}` or `[…]` in `text`, in one pass. Brackets inside strings are ignored. */
function findBracketedSpans(text: string): string[] {
  const spans: [start: number, end: number][] = []
  const opened: number[] = []
  let quote: string | undefined
  let previous = ''
  for (let index = 0; index < text.length; index++) {
    const char = text.charAt(index)
    if (quote) {
      if (char === '\\') index++
      else if (char === quote) quote = undefined
    } else if (char === '"' || (char === "'" && '[{,:'.includes(previous))) {
      if (opened.length > 0) quote = char
    } else if (char === '{' || char === '[') {
      JSON_START.lastIndex = index
      if (opened.length > 0 || JSON_START.test(text)) opened.push(index)
    } else if (char === '}' || char === ']') {
      const start = opened.pop()
      if (start !== undefined && opened.length === 0) spans.push([start, index + 1])
    }
    if (char.trim()) previous = char
  }
  return spans.map(([start, end]) => text.slice(start, end))
}
