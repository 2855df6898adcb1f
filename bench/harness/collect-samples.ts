import type { Options } from '../options.ts'
import { WARM_UP_WORKLOADS, type Workload } from '../workloads/workloads.ts'
import type { BenchmarkEnvironment, EngineInstance } from './environment.ts'
import { type Sample, takeSample } from './sample.ts'

const MIN_WARM_UP_MS = 3000

const printProgress = (text: string) => process.stderr.write(`${text}\n`)

/** Collects every sample of `workloads`. An engine's processes are reused by workloads with the same worker count. */
export async function collectSamples(
  environment: BenchmarkEnvironment,
  { engines, workloads, rounds }: Options,
): Promise<Sample[]> {
  const samples = []
  for (const workers of new Set(workloads.map((workload) => workload.workers))) {
    const instances = []
    for (const engine of engines.filter(({ usesTemporal }) => usesTemporal || !workers)) {
      printProgress(`Warming up ${engine.label}${workers ? ` with ${workers} workers` : ''}`)
      const instance = await environment.startEngine(engine, workers)
      await warmUp(environment, instance)
      instances.push(instance)
    }
    for (const workload of workloads.filter((candidate) => candidate.workers === workers))
      samples.push(...(await runRounds(environment, instances, workload, rounds ?? workload.rounds)))
    await environment.stopEngines()
  }
  return samples
}

async function warmUp(environment: BenchmarkEnvironment, instance: EngineInstance): Promise<void> {
  // The first pass includes connecting and module loading, so it does not count toward `MIN_WARM_UP_MS`.
  for (const workload of WARM_UP_WORKLOADS) await takeSample(environment, instance, workload)
  const deadline = performance.now() + MIN_WARM_UP_MS
  while (performance.now() < deadline) for (const { name } of WARM_UP_WORKLOADS) await instance.caller.call('run', name)
  await takeSample(environment, instance, WARM_UP_WORKLOADS[WARM_UP_WORKLOADS.length - 1])
}

/** Interleaves the engines in each round and rotates their order, so that drift in machine speed affects all equally. */
async function runRounds(
  environment: BenchmarkEnvironment,
  instances: EngineInstance[],
  workload: Workload,
  rounds: number,
): Promise<Sample[]> {
  const samples = []
  for (let round = 0; round < rounds; round++) {
    const times = []
    for (const offset of instances.keys()) {
      const sample = await takeSample(environment, instances[(round + offset) % instances.length], workload)
      samples.push({ round, ...sample })
      times.push(`${sample.engine} ${Math.round(sample.wallMs)} ms`)
    }
    printProgress(`${workload.name} ${round + 1}/${rounds}: ${times.join(', ')}`)
  }
  return samples
}
