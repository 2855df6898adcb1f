import { setTimeout as sleep } from 'node:timers/promises'
import type { JobResult } from '../engines/index.ts'
import { assertExpectedCounts } from '../workloads/expected.ts'
import type { Workload } from '../workloads/workloads.ts'
import type { BenchmarkEnvironment, EngineInstance } from './environment.ts'

export interface Counters {
  modelCalls: number
  toolExecutions: number
  engineCpuMs: number
  serverCpuMs: number
  idleCpuMs: number
  modelCpuMs: number
  elapsedMs: number
}

export interface Sample extends Counters {
  round: number
  workload: string
  engine: string
  wallMs: number
  storedBytes?: number
}

const IDLE_WINDOW_MS = 100
const IDLE_CPU_MS = 15
const MAX_IDLE_WINDOWS = 30

/** Returns the cumulative counters of all processes. CPU time that is not attributed to `instance` counts as idle. */
async function readCounters(environment: BenchmarkEnvironment, instance: EngineInstance): Promise<Counters> {
  const model = await environment.model.call<{ modelCalls: number; cpuMs: number }>('counters')
  const totals = { modelCalls: model.modelCalls, toolExecutions: 0, engineCpuMs: 0, serverCpuMs: 0, idleCpuMs: 0 }
  totals[instance.engine.usesTemporal ? 'serverCpuMs' : 'idleCpuMs'] += (await environment.server?.getCpuMs()) ?? 0
  for (const owner of environment.instances) {
    for (const child of owner.processes) {
      const { toolExecutions, cpuMs } = await child.call<{ toolExecutions: number; cpuMs: number }>('counters')
      totals.toolExecutions += toolExecutions
      totals[owner === instance ? 'engineCpuMs' : 'idleCpuMs'] += cpuMs
    }
  }
  return { ...totals, modelCpuMs: model.cpuMs, elapsedMs: performance.now() }
}

function subtractCounters(after: Counters, before: Counters): Counters {
  const result = { ...after }
  for (const key of Object.keys(result) as (keyof Counters)[]) result[key] -= before[key]
  return result
}

/** Returns the counters once CPU use is idle, so that background work after a run is attributed to `instance`. */
async function waitUntilIdle(environment: BenchmarkEnvironment, instance: EngineInstance): Promise<Counters> {
  let counters = await readCounters(environment, instance)
  for (let window = 0; window < MAX_IDLE_WINDOWS; window++) {
    await sleep(IDLE_WINDOW_MS)
    const next = await readCounters(environment, instance)
    const { engineCpuMs, serverCpuMs, idleCpuMs } = subtractCounters(next, counters)
    if (engineCpuMs + serverCpuMs + idleCpuMs <= IDLE_CPU_MS) break
    counters = next
  }
  return counters
}

/** Runs `workload` on `instance` and checks the results. Times and counts cover all runs, and `storedBytes` one run. */
export async function takeSample(
  environment: BenchmarkEnvironment,
  instance: EngineInstance,
  workload: Workload,
): Promise<Omit<Sample, 'round'>> {
  const { engine, caller } = instance
  try {
    const before = await readCounters(environment, instance)
    const { wallMs, results } = await caller.call<{ wallMs: number; results: Required<JobResult>[] }>(
      'run',
      workload.name,
    )
    const delta = subtractCounters(await waitUntilIdle(environment, instance), before)
    assertExpectedCounts(workload, { ...delta, results })
    const { runId } = results[0]
    const storedBytes = await (engine.usesTemporal
      ? environment.server?.storedBytes(runId)
      : caller.call<number | undefined>('storedBytes', runId))
    return { workload: workload.name, engine: engine.name, wallMs, ...delta, storedBytes }
  } catch (error) {
    throw new Error(`${engine.label} failed at "${workload.name}". ${(error as Error).message}`)
  }
}
