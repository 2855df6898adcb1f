import stableStringify from 'fast-json-stable-stringify'
import { FermataError } from '../../common/util/errors.ts'
import { defineScorer, type Scorer } from '../scorer.ts'
import { toText } from '../targets.ts'

/** Scores 1 if the output equals the case's `expected`: as trimmed text if that is a string, or else as JSON. */
export function exactMatchScorer(): Scorer {
  return defineScorer({
    name: 'exact_match',
    version: '1',
    score({ output, evalCase: { expected } }) {
      if (expected === undefined) throw new FermataError('NO_EXPECTED', 'The case has no "expected" to compare with.')
      const pass =
        typeof expected === 'string'
          ? normalizeText(toText(output)) === normalizeText(expected)
          : stableStringify(parseJson(toText(output))) === stableStringify(expected)
      return { score: Number(pass), pass }
    },
  })
}

function normalizeText(text: string): string {
  return text.normalize('NFC').replaceAll('\r\n', '\n').trim()
}

/** Parses `text` as a single JSON value, optionally in a code fence. Returns `undefined` if that fails. */
export function parseJson(text: string): unknown {
  try {
    return JSON.parse(text.trim().replace(/^```\w*\s|```$/g, ''))
  } catch {
    return undefined
  }
}
