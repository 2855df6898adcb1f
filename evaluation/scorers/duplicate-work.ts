import { setImmediate as yieldToEventLoop } from 'node:timers/promises'
import { z } from 'zod'
import { checkInput, fraction } from '../schemas.ts'
import type { Scorer } from '../scorer.ts'
import { createRatioScorer } from './run-scorers.ts'

/** Maximum number of pairs compared, enough for all pairs of 200 outputs. Above it, pairs are sampled uniformly. */
const MAX_PAIRS = 20_000
/** Base of the R2 low-discrepancy sequence, which samples pairs evenly and has no period to alias with task order. */
const PLASTIC_RATIO = 1.324717957244746
const TIME_SLICE_MS = 10

const optionsSchema = z.strictObject({ threshold: fraction.default(0.8) })

/** Scores the fraction of task output pairs that differ, by the Jaccard index of their character trigrams. */
export function duplicateWorkScorer(options: { threshold?: number } = {}): Scorer {
  const { threshold } = checkInput(optionsSchema, options, "duplicateWorkScorer's argument")
  return createRatioScorer('duplicate_work', { threshold }, async ({ taskResults }) => {
    const outputs = [...taskResults.values()].filter(({ success, output }) => success && /\S/.test(output))
    const pairs = listPairs(await mapInBatches(outputs, ({ output }) => listTrigrams(output)))
    const similarities = await mapInBatches(pairs, ([a, b]) => areSimilar(a, b, threshold))
    const differentCount = similarities.filter((isSimilar) => !isSimilar).length
    return { numerator: differentCount, denominator: pairs.length, label: 'pairs of outputs differ' }
  })
}

/** Yields to the event loop every `TIME_SLICE_MS`, so that activity heartbeats on the same thread are not blocked. */
async function mapInBatches<Item, Result>(items: Item[], mapItem: (item: Item) => Result): Promise<Result[]> {
  const results: Result[] = []
  let sliceEnd = performance.now() + TIME_SLICE_MS
  for (const item of items) {
    results.push(mapItem(item))
    if (performance.now() < sliceEnd) continue
    await yieldToEventLoop()
    sliceEnd = performance.now() + TIME_SLICE_MS
  }
  return results
}

function listPairs<Item>(items: Item[]): [Item, Item][] {
  const { length } = items
  if ((length * (length - 1)) / 2 <= MAX_PAIRS) {
    return items.flatMap((item, index) => items.slice(index + 1).map((other): [Item, Item] => [item, other]))
  }
  return Array.from({ length: MAX_PAIRS }, (_, step) => {
    const first = Math.floor(((step / PLASTIC_RATIO) % 1) * length)
    const distance = 1 + Math.floor(((step / PLASTIC_RATIO ** 2) % 1) * (length - 1))
    return [items[first], items[(first + distance) % length]] as [Item, Item]
  })
}

/** Returns the distinct trigrams of `output`, encoded as numbers and sorted, so that two sets intersect in one pass. */
function listTrigrams(output: string): Float64Array {
  const text = output.normalize('NFC').toLowerCase().replace(/\s+/g, ' ').trim().padEnd(3)
  const trigrams = new Set<number>()
  for (let index = 2; index < text.length; index++) {
    trigrams.add(text.charCodeAt(index - 2) * 2 ** 32 + text.charCodeAt(index - 1) * 2 ** 16 + text.charCodeAt(index))
  }
  return Float64Array.from(trigrams).sort()
}

/** Most pairs differ, so the loop exits as soon as the symmetric difference of `a` and `b` is too large. */
function areSimilar(a: Float64Array, b: Float64Array, threshold: number): boolean {
  const total = a.length + b.length
  const maxUnsharedCount = 1 + (total * (1 - threshold)) / (1 + threshold)
  let [indexA, indexB, sharedCount] = [0, 0, 0]
  while (indexA < a.length && indexB < b.length && indexA + indexB - 2 * sharedCount <= maxUnsharedCount) {
    const difference = (a[indexA] as number) - (b[indexB] as number)
    if (difference === 0) sharedCount++
    if (difference <= 0) indexA++
    if (difference >= 0) indexB++
  }
  return sharedCount / (total - sharedCount) >= threshold
}
