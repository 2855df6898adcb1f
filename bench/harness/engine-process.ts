// Hosts one engine, or its client or one of its workers, and times its runs in-process.

import pLimit from 'p-limit'
import type { EngineSettings, StartedEngine } from '../engines/index.ts'
import { getToolExecutionCount } from '../workloads/tools.ts'
import { getWorkload } from '../workloads/workloads.ts'
import { getProcessCpuMs, serveMethods } from './child.ts'

let engine: StartedEngine

serveMethods({
  async start(name: string, entryPoint: string, settings: EngineSettings) {
    engine = await (await import(`../engines/${name}.ts`))[entryPoint](settings)
  },
  async run(workloadName: string) {
    const { name, singleAgent, runs, concurrency, tasks } = getWorkload(workloadName)
    const job = { name, singleAgent, tasks: tasks.map(({ script: _, ...task }) => task) }
    const limit = pLimit(concurrency)
    const startedAt = performance.now()
    const results = await Promise.all(Array.from({ length: runs }, () => limit(engine.run, job)))
    return { wallMs: performance.now() - startedAt, results }
  },
  counters: () => ({ toolExecutions: getToolExecutionCount(), cpuMs: getProcessCpuMs() }),
  storedBytes: (runId: string) => engine.storedBytes?.(runId),
  close: () => engine.close(),
})
