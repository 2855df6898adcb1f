export type Interval = [start: number, end: number]

/** Maps a timestamp to a position from 0 to 1. */
export interface TimeScale {
  at(time: number): number
  timeAt(position: number): number
  /** The idle intervals that are compressed on the axis. */
  breaks: Interval[]
}

const MIN_BREAK_MS = 3000
const MAX_BREAKS = 6
const BREAK_SHARE = 0.09

/** Compresses long idle intervals, since a day's wait for a reviewer would make seconds of `work` invisible. */
export function buildTimeScale([start, end]: Interval, work: Interval[]): TimeScale {
  const gaps: Interval[] = []
  let reached = start
  for (const [from, to] of [...work.toSorted((a, b) => a[0] - b[0]), [end, end] as Interval]) {
    if (Math.min(from, end) > reached) gaps.push([reached, Math.min(from, end)])
    reached = Math.max(reached, to)
  }
  const getLength = ([from, to]: Interval): number => to - from
  const sumLengths = (intervals: Interval[]): number => intervals.reduce((total, each) => total + getLength(each), 0)
  const breaks = gaps
    .filter((gap) => getLength(gap) > MIN_BREAK_MS)
    .sort((a, b) => getLength(b) - getLength(a))
    .slice(0, MAX_BREAKS)
  const getRemainingLength = (): number => Math.max(end - start - sumLengths(breaks), 1)
  // An idle interval becomes an axis break only if it is at least half as long as the uncompressed time.
  while (breaks.length > 0 && getLength(breaks.at(-1) as Interval) < getRemainingLength() / 2) breaks.pop()
  breaks.sort((a, b) => a[0] - b[0])

  const breakWidth = getRemainingLength() * BREAK_SHARE
  const times = [start, ...breaks.flat(), end]
  const offsets = [0]
  for (let index = 1; index < times.length; index++) {
    const length = index % 2 === 0 ? breakWidth : (times[index] as number) - (times[index - 1] as number)
    offsets.push((offsets[index - 1] as number) + length)
  }
  const positions = offsets.map((offset) => offset / (offsets.at(-1) || 1))
  return {
    at: (time) => interpolate(times, positions, time),
    timeAt: (position) => interpolate(positions, times, position),
    breaks,
  }
}

function interpolate(from: number[], to: number[], value: number): number {
  const next = from.findIndex((edge) => edge > value)
  if (next <= 0) return to.at(next) as number
  const [low, high, base, top] = [from[next - 1], from[next], to[next - 1], to[next]] as [
    number,
    number,
    number,
    number,
  ]
  return Math.min(base + ((value - low) / (high - low)) * (top - base), top)
}
