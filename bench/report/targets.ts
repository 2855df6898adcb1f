import { ENGINES } from '../engines/index.ts'
import type { Sample } from '../harness/sample.ts'
import { computeExpectedCounts } from '../workloads/expected.ts'
import { getWorkload } from '../workloads/workloads.ts'
import { computeMedian, computeTimeRatios, selectSamples } from './statistics.ts'

interface Target {
  workload: string
  claim: string
  atLeast?: number
  atMost?: number
  /** Returns one value for each round. */
  measure(samples: Sample[]): number[]
}

export interface TargetResult extends Omit<Target, 'measure'> {
  values: number[]
  holds: boolean
  roundsMet: number
}

const MIN_SPEEDUPS = {
  temporal: { reads: 6, writes: 2.5, hop: 2, long: 9, wide: 4, load: 6 },
  langgraph: { reads: 1.3, long: 2, wide: 1, load: 1.5 },
}

const TARGETS: Target[] = [
  ...Object.entries(MIN_SPEEDUPS).flatMap(([peer, minimums]) =>
    Object.entries(minimums).map(
      ([workload, atLeast]): Target => ({
        workload,
        claim: `times faster than ${ENGINES.find(({ name }) => name === peer)?.label}`,
        atLeast,
        measure: (samples) => computeTimeRatios(samples, workload, peer, 'fermata'),
      }),
    ),
  ),
  {
    workload: 'skew',
    claim: "times the bare loop's time",
    atMost: 1.05,
    measure: (samples) => computeTimeRatios(samples, 'skew', 'fermata', 'bare'),
  },
  {
    workload: 'long',
    claim: 'bytes stored for each byte of tool results',
    atMost: 1.3,
    measure(samples) {
      const { resultBytes } = computeExpectedCounts(getWorkload('long'))
      return selectSamples(samples, 'long', 'fermata').map(({ storedBytes = Number.NaN }) => storedBytes / resultBytes)
    },
  },
]

/** Evaluates each target that `samples` cover. A target is met if the median of its rounds meets it. */
export function evaluateTargets(samples: Sample[]): TargetResult[] {
  return TARGETS.flatMap(({ measure, ...target }) => {
    const values = measure(samples)
    const meetsTarget = (value: number) => value >= (target.atLeast ?? 0) && value <= (target.atMost ?? Infinity)
    return values.length
      ? { ...target, values, holds: meetsTarget(computeMedian(values)), roundsMet: values.filter(meetsTarget).length }
      : []
  })
}
