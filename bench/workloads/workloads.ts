import { AGENTS } from './agents.ts'
import { formatScript, type Script } from './script.ts'

export interface Task {
  title: string
  description: string
  assignee: string
  dependsOn: string[]
}

interface ScriptedTask extends Task {
  script: Script
}

export interface Workload {
  name: string
  tasks: ScriptedTask[]
  runs: number
  concurrency: number
  singleAgent: boolean
  workers: number
  rounds: number
}

const range = (length: number) => Array.from({ length }, (_, index) => index)

function buildTask(
  title: string,
  dependsOn: string[],
  { assignee = 'talker', turns = 0, chars = 0, delayMs = 0 } = {},
): ScriptedTask {
  const script = { title, tool: AGENTS[assignee][0]?.name, turns, chars, delayMs }
  return { title, description: formatScript(script), assignee, dependsOn, script }
}

function buildDiamond(taskOptions?: Parameters<typeof buildTask>[2]): ScriptedTask[] {
  const middle = range(4).map((n) => buildTask(`middle-${n}`, ['first'], taskOptions))
  const titles = middle.map(({ title }) => title)
  return [buildTask('first', [], taskOptions), ...middle, buildTask('last', titles, taskOptions)]
}

/** All chains have the same duration, but each has its slow task at a different depth. */
function buildSkewedChains(): ScriptedTask[] {
  return range(4).flatMap((chain) =>
    range(4).map((depth) =>
      buildTask(`chain-${chain}-${depth}`, depth ? [`chain-${chain}-${depth - 1}`] : [], {
        delayMs: depth === chain ? 2000 : 200,
      }),
    ),
  )
}

const readerOptions = { assignee: 'reader', turns: 8, chars: 2048 }

/**
 * One sample is `runs` runs of `tasks`, `concurrency` at a time. `singleAgent` uses an engine's entry point for one agent.
 * `workers` moves the work out of the calling process. Slow workloads get fewer `rounds`, to bound the total time.
 */
export const WORKLOADS: Workload[] = Object.entries({
  reads: { tasks: buildDiamond(readerOptions), rounds: 5 },
  writes: { tasks: buildDiamond({ ...readerOptions, assignee: 'writer' }), rounds: 5 },
  hop: { tasks: buildDiamond(), runs: 5, rounds: 5 },
  long: { tasks: [buildTask('long', [], { ...readerOptions, turns: 100, chars: 4096 })], singleAgent: true, rounds: 3 },
  wide: { tasks: range(500).map((n) => buildTask(`task-${n}`, [])), rounds: 3 },
  skew: { tasks: buildSkewedChains(), rounds: 2 },
  load: { tasks: buildDiamond(readerOptions), runs: 40, concurrency: 20, rounds: 2 },
  paced: { tasks: buildDiamond({ ...readerOptions, delayMs: 50 }), runs: 3, concurrency: 3, rounds: 3 },
  fleet: { tasks: buildDiamond(readerOptions), runs: 10, concurrency: 10, workers: 2, rounds: 2 },
}).map(([name, workload]) => ({ name, runs: 1, concurrency: 1, singleAgent: false, workers: 0, ...workload }))

export function getWorkload(name: string): Workload {
  const workload = WORKLOADS.find((candidate) => candidate.name === name)
  if (!workload) throw new Error(`There is no workload "${name}".`)
  return workload
}

export const WARM_UP_WORKLOADS = WORKLOADS.filter(({ name }) => ['reads', 'writes', 'hop'].includes(name))
