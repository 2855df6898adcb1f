// Measures user-visible latency: startup, recovery from a killed worker, and streamed text.
import { execFileSync } from 'node:child_process'
import { mkdtempSync, rmSync } from 'node:fs'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { setTimeout as sleep } from 'node:timers/promises'
import { FermataClient } from '../../dist/client/index.js'
import { Fermata, type FermataOptions, type RunHandle, type RunOutcome } from '../../dist/index.js'
import { forkChild, getProcessCpuMs } from '../harness/child.ts'
import { startTemporalServer } from '../harness/temporal-server.ts'
import {
  buildOptions,
  DELTA_COUNT,
  getEpochMs,
  startTimestampModel,
  TEAM,
  type TimestampModel,
} from './timestamp-model.ts'

const directory = mkdtempSync(join(tmpdir(), 'fermata-latency-'))
const getQuantile = (values: number[], fraction: number) =>
  values.toSorted((a, b) => a - b)[Math.floor((values.length - 1) * fraction)]
const formatMedianAndRange = (values: number[]) =>
  `${getQuantile(values, 0.5).toFixed(0)} ms (${Math.min(...values).toFixed(0)} to ${Math.max(...values).toFixed(0)})`
const printRow = (...cells: unknown[]) => console.log(`| ${cells.join(' | ')} |`)

function timeNode(times: number, getArgs: (index: number) => string[]): number[] {
  return Array.from({ length: times }, (_, index) => {
    const startedAt = getEpochMs()
    execFileSync(process.execPath, getArgs(index))
    return getEpochMs() - startedAt
  })
}

function measureStartup() {
  const script = join(import.meta.dirname, 'one-call.ts')
  printRow('Bare Node', formatMedianAndRange(timeNode(9, () => ['-e', ''])))
  printRow(
    '`fermata --help`',
    formatMedianAndRange(timeNode(9, () => [join(import.meta.dirname, '../../dist/cli/main.js'), '--help'])),
  )
  printRow(
    'One call, cold start to exit, new data folder',
    formatMedianAndRange(timeNode(5, (index) => [script, join(directory, `data-${index}`)])),
  )
  printRow(
    'The same on a used data directory',
    formatMedianAndRange(timeNode(5, () => [script, join(directory, 'data-0')])),
  )
}

async function startWorker(options: FermataOptions) {
  const worker = forkChild(new URL('worker-process.ts', import.meta.url))
  return { ...worker, pid: await worker.call<number>('start', options) }
}

/** Measures the time from SIGKILL until a standby worker makes the task's next model call. */
async function measureRecovery(options: FermataOptions, model: TimestampModel) {
  const client = new FermataClient(options)
  const times = []
  let worker = await startWorker(options)
  for (let round = 0; round < 5; round++) {
    const first = model.nextRequest()
    const handle = await client.startTasks(TEAM.name, [{ title: 'stall' }])
    await first
    const standby = await startWorker(options)
    await sleep(round * 200)
    const [second, killedAt] = [model.nextRequest(), getEpochMs()]
    process.kill(worker.pid, 'SIGKILL')
    await second
    times.push(getEpochMs() - killedAt)
    await handle.cancel()
    await handle.result()
    worker = standby
  }
  await Promise.all([worker.stop(), client.close()])
  printRow("A killed worker's task moves again", formatMedianAndRange(times))
}

/** Each delta holds the time at which the model sent it. */
async function measureStreaming(
  label: string,
  start: () => Promise<RunHandle<RunOutcome>>,
  getCpuMs: () => Promise<number>,
) {
  const before = await getCpuMs()
  const handle = await start()
  const delays: number[] = []
  for await (const event of handle.events()) {
    if (event.type === 'text')
      for (const sentAt of event.text.trim().split(' ')) delays.push(getEpochMs() - Number(sentAt))
  }
  const cpu = (await getCpuMs()) - before
  const { executions } = await handle.history()
  if (!(await handle.result()).success || (delays.length > 0 && delays.length !== DELTA_COUNT))
    throw new Error(`${label} lost text`)
  const delay = delays.length > 0 ? [0.5, 0.99].map((fraction) => getQuantile(delays, fraction).toFixed(1)) : ['', '']
  if (label) printRow(label, ...delay, cpu.toFixed(0), (executions[0].history as { events: unknown[] }).events.length)
}

async function main() {
  console.log('| What | Median (least to most) |\n|---|--:|')
  measureStartup()
  const [server, model] = [await startTemporalServer({ directory }), await startTimestampModel()]
  try {
    const options = buildOptions(server.address, model.baseURL)
    await measureRecovery(options, model)

    console.log(
      `\n| ${DELTA_COUNT} deltas | Median delay, ms | 99th percentile, ms | CPU of all processes, ms | History events |\n|---|--:|--:|--:|--:|`,
    )
    const [fermata, client, worker] = [new Fermata(options), new FermataClient(options), await startWorker(options)]
    const getCpuMs = async () => getProcessCpuMs() + (await server.getCpuMs()) + (await worker.call<number>('cpuMs'))
    const createLocalStarter = (stream: boolean) => () => fermata.startAgent(TEAM.agents[0], 'Talk.', { stream })
    await measureStreaming('', createLocalStarter(true), getCpuMs)
    await measureStreaming('Not streamed', createLocalStarter(false), getCpuMs)
    await measureStreaming("Watched in the worker's process", createLocalStarter(true), getCpuMs)
    await measureStreaming(
      'Watched from another process',
      () => client.startTasks(TEAM.name, [{ title: 'talk' }], { stream: true }),
      getCpuMs,
    )
    await Promise.all([fermata.close(), client.close(), worker.stop()])
  } finally {
    model.close()
    await server.stop()
    rmSync(directory, { recursive: true })
  }
}

main()
