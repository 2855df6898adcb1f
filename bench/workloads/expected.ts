import type { JobResult } from '../engines/index.ts'
import { formatAnswer, type Script } from './script.ts'
import type { Workload } from './workloads.ts'

/** Computes the expected counts and answers of one run from the workload alone. */
export function computeExpectedCounts({ tasks }: Workload) {
  const sumOverTasks = (count: (script: Script) => number) => tasks.reduce((sum, { script }) => sum + count(script), 0)
  return {
    modelCalls: sumOverTasks(({ turns }) => turns + 1),
    toolExecutions: sumOverTasks(({ turns }) => turns),
    resultBytes: sumOverTasks(({ turns, chars }) => turns * chars),
    answers: tasks.map(({ title, dependsOn, script }) => formatAnswer(title, script.turns * script.chars, dependsOn)),
  }
}

/** Throws unless `actual` has exactly the expected counts and answers. Otherwise times would not be comparable. */
export function assertExpectedCounts(
  workload: Workload,
  actual: { modelCalls: number; toolExecutions: number; results: JobResult[] },
): void {
  const expected = computeExpectedCounts(workload)
  for (const count of ['modelCalls', 'toolExecutions'] as const) {
    const expectedCount = expected[count] * workload.runs
    if (actual[count] !== expectedCount)
      throw new Error(`Counted ${actual[count]} ${count}, expected ${expectedCount}.`)
  }
  for (const { answers } of actual.results) {
    const missing = expected.answers.find((answer) => !answers.includes(answer))
    if (missing) throw new Error(`No task gave "${missing}". The first answers: ${answers.slice(0, 6).join(', ')}`)
  }
}
