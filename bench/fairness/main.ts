// Measures one tenant's queueing delay behind another's backlog, and the overhead of fairness for a run with no key.
import { mkdtempSync, rmSync } from 'node:fs'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { setTimeout as sleep } from 'node:timers/promises'
import { FermataClient, type RunPriority, type TaskInput } from '../../dist/client/index.js'
import { getWorkflowBundle, loadWorkerModule } from '../../dist/platform/native-runtime.js'
import { DYNAMIC_CONFIG } from '../../dist/worker/embedded-server/server-flags.js'
import { createWorkerParts } from '../../dist/worker/index.js'
import { type ScriptedRequest, scriptedModel } from '../../dist/worker/testing/index.js'
import { getProcessCpuMs } from '../harness/child.ts'
import { startTemporalServer, type TemporalServer } from '../harness/temporal-server.ts'
import { computeMedian } from '../report/statistics.ts'

const [BACKLOG, SLOTS, CALL_MS, ROUNDS] = [120, 2, 50, 5]
const buildPartitionConfig = (count: number) => ({
  'matching.numTaskqueueReadPartitions': count,
  'matching.numTaskqueueWritePartitions': count,
})
const SERVERS = {
  'Fairness off': { 'matching.enableFairness': false, ...buildPartitionConfig(1) },
  'Fairness on': { 'matching.enableFairness': true, ...buildPartitionConfig(1) },
  'Fairness on, 4 partitions': { 'matching.enableFairness': true, ...buildPartitionConfig(4) },
}

const printRow = (...cells: unknown[]) => console.log(`| ${cells.join(' | ')} |`)
const buildTasks = (title: string, length: number) => Array.from({ length }, (_, index) => ({ id: `t${index}`, title }))
const buildChain = (length: number) =>
  buildTasks('link', length).map((task, index) => ({ ...task, dependsOn: index > 0 ? [`t${index - 1}`] : [] }))

interface WorkerOptions {
  respond: Parameters<typeof scriptedModel>[0]
  slots?: number
  maxConcurrency?: number
}

async function withWorker<Result>(
  address: string,
  { respond, slots, maxConcurrency = BACKLOG }: WorkerOptions,
  use: (client: FermataClient) => Promise<Result>,
): Promise<Result> {
  const temporal = { address, taskQueue: `queue-${crypto.randomUUID()}` }
  const agents = [{ name: 'clerk', model: 'scripted', adapter: scriptedModel(respond) }]
  const parts = await createWorkerParts({ temporal, maxConcurrency, teams: [{ name: 'desk', agents }] })
  const worker = await loadWorkerModule().Worker.create({
    ...parts.options,
    ...(slots && { maxConcurrentActivityTaskExecutions: slots }),
    taskQueue: temporal.taskQueue,
    workflowBundle: getWorkflowBundle(),
  })
  const client = new FermataClient({ temporal })
  return worker.runUntil(() => use(client)).finally(() => Promise.all([client.close(), parts.close()]))
}

/** Counts the backlog's model calls between the start of a one-task run and its own call. */
function countCallsAhead(
  address: string,
  backlogPriority: RunPriority | undefined,
  probePriority: RunPriority,
  maxConcurrency?: number,
) {
  const calls: boolean[] = []
  const respond = ({ prompt }: ScriptedRequest) => {
    calls.push(prompt.includes('quiet'))
    return sleep(CALL_MS, 'done')
  }
  return withWorker(address, { respond, slots: SLOTS, maxConcurrency }, async (client) => {
    const backlog = await client.startTasks('desk', buildTasks('busy', BACKLOG), { priority: backlogPriority })
    while (calls.length < 4) await sleep(5)
    const before = calls.length
    await client.runTasks('desk', buildTasks('quiet', 1), { priority: probePriority })
    await backlog.cancel()
    await backlog.result()
    return calls.indexOf(true) - before
  })
}

function measureUnkeyedRun(server: TemporalServer, tasks: TaskInput[]) {
  const getCpuMs = async () => getProcessCpuMs() + (await server.getCpuMs())
  return withWorker(server.address, { respond: () => 'done' }, async (client) => {
    const samples: { wall: number; cpu: number }[] = []
    for (let round = 0; round <= ROUNDS; round++) {
      const [cpuBefore, startedAt] = [await getCpuMs(), performance.now()]
      if (!(await client.runTasks('desk', tasks)).success) throw new Error('The run failed.')
      samples.push({ wall: performance.now() - startedAt, cpu: (await getCpuMs()) - cpuBefore })
    }
    const [wall, cpu] = (['wall', 'cpu'] as const).map((key) =>
      computeMedian(samples.slice(1).map((sample) => sample[key])).toFixed(0),
    )
    return `${wall} (CPU ${cpu})`
  })
}

async function main() {
  printRow('Server', 'Calls ahead, own key', 'The same, no backlog', 'Priority 1', 'Chain of 20, ms', 'Fan of 50, ms')
  printRow('---', '--:', '--:', '--:', '--:', '--:')
  for (const [label, config] of Object.entries({ Stock: undefined, ...SERVERS })) {
    const directory = mkdtempSync(join(tmpdir(), 'fermata-fairness-'))
    Object.assign(DYNAMIC_CONFIG, config)
    const server = await startTemporalServer({ directory, stock: !config })
    try {
      printRow(
        label,
        await countCallsAhead(server.address, { fairnessKey: 'busy' }, { fairnessKey: 'quiet' }),
        // Each completed call schedules the next, and eager dispatch may assign it the released slot.
        await countCallsAhead(server.address, { fairnessKey: 'busy' }, { fairnessKey: 'quiet' }, SLOTS),
        await countCallsAhead(server.address, undefined, { priorityKey: 1 }),
        await measureUnkeyedRun(server, buildChain(20)),
        await measureUnkeyedRun(server, buildTasks('leaf', 50)),
      )
    } finally {
      await server.stop()
      rmSync(directory, { recursive: true })
    }
  }
}

main()
