import { createHash } from 'node:crypto'

/** Returns a pseudorandom generator whose sequence depends only on `seed`. */
export function createRandom(seed: string) {
  let draws = 0
  const next = () => createHash('sha256').update(`${seed}:${draws++}`).digest().readUInt32BE() / 2 ** 32
  return {
    chance: (probability: number) => next() < probability,
    between: (min: number, max: number) => min + Math.floor(next() * (max - min + 1)),
    pick: <T>(choices: readonly T[]) => choices[Math.floor(next() * choices.length)],
  }
}

export const range = (length: number) => Array.from({ length }, (_, index) => index)
