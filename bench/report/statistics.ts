import type { Sample } from '../harness/sample.ts'

export function computeMedian(values: number[]): number {
  const sorted = values.toSorted((a, b) => a - b)
  const middle = (sorted.length - 1) / 2
  return (sorted[Math.floor(middle)] + sorted[Math.ceil(middle)]) / 2
}

/** One engine's samples of one workload, in the order of the rounds. */
export function selectSamples(samples: Sample[], workload: string, engine: string): Sample[] {
  return samples.filter((sample) => sample.workload === workload && sample.engine === engine)
}

/** Divides the time of `numeratorEngine` by that of `denominatorEngine` for each round. Empty unless both ran. */
export function computeTimeRatios(
  samples: Sample[],
  workload: string,
  numeratorEngine: string,
  denominatorEngine: string,
): number[] {
  const divisors = selectSamples(samples, workload, denominatorEngine)
  if (divisors.length === 0) return []
  return selectSamples(samples, workload, numeratorEngine).map(({ wallMs }, round) => wallMs / divisors[round].wallMs)
}
