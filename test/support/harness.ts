import { fork } from 'node:child_process'
import { randomUUID } from 'node:crypto'
import { once } from 'node:events'
import { mkdtempSync, rmSync } from 'node:fs'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { setTimeout as sleep } from 'node:timers/promises'
import { Client, Connection } from '@temporalio/client'
import { Fermata } from '../../dist'
import { FermataClient } from '../../dist/client'
import type { TestEnvironment } from '../../dist/worker/testing'
import { startModelServer } from './model-server'
import { buildOpsTeam, readEffectLog } from './ops-team'
import { SHARED_TEMPORAL, useNamespace } from './shared-server'

export { sleep }
export const API_KEY = 'sk-canary-5f1c9e7a2b8d4c60'

export async function waitUntil<T>(probe: () => T | Promise<T>, timeoutMs = 30_000): Promise<NonNullable<T>> {
  const deadline = Date.now() + timeoutMs
  for (;;) {
    const startTime = performance.now()
    const value = await probe()
    if (value) return value
    if (Date.now() > deadline) throw new Error(`Still false after ${timeoutMs} ms: ${probe}`)
    // A probe that reads a history is expensive, so it runs less often and leaves the CPU to the run.
    await sleep(Math.min(25 + 2 * (performance.now() - startTime), 150))
  }
}

export const buildCall = (name, id, input = {}) => ({ name, input: { id, ...input } })
export const getTaskTitle = (request) => /^# Task: (.*)/.exec(request.prompt)?.[1]

/**
 * `scripts` has the replies for each task title, by turn. An array is a turn of tool calls. The final reply is "<title>
 * answered".
 */
export const replyByTask = (scripts) => (request) => {
  const reply = scripts[getTaskTitle(request) ?? '']?.[request.turn] ?? `${getTaskTitle(request)} answered`
  return Array.isArray(reply) ? { calls: reply } : reply
}

export const buildDecision = ({ id, requestHash }, decision = 'approve', extra = {}): any => {
  return { requestId: id, requestHash, decision, reviewer: { id: 'reviewer-1' }, ...extra }
}

export const waitForApprovals = (handle, count = 1): Promise<any[]> =>
  waitUntil(async () => {
    const approvals = await handle.approvals()
    return approvals.length === count && approvals
  }) as any

/**
 * Gives a test file a namespace on the shared server, or else the server that `startServer` starts. Gives each test its
 * own queue, effect log and model server.
 */
export function useEngine(startServer?: () => Promise<Pick<TestEnvironment, 'temporal' | 'close'>>) {
  let environment: any = { temporal: SHARED_TEMPORAL }
  const cleanups: (() => unknown)[] = []
  if (startServer) {
    beforeAll(async () => {
      environment = await startServer()
    }, 300_000)
  } else useNamespace()
  afterEach(async () => {
    for (const cleanup of cleanups.splice(0).reverse()) await cleanup()
  })
  afterAll(() => environment.close?.())

  return async function setUp(respond: (request: any) => any, defaults = {}) {
    const model = await startModelServer(respond)
    const directory = mkdtempSync(join(tmpdir(), 'fermata-case-'))
    cleanups.push(() => rmSync(directory, { recursive: true }), model.close)
    const effectLogPath = join(directory, 'ledger')
    const { temporal } = environment
    const fleet = { ...temporal, taskQueue: `queue-${randomUUID()}` }
    const options = {
      temporal,
      defaultProvider: 'openai',
      defaultModel: 'test',
      defaultBaseURL: model.baseURL,
      defaultApiKey: API_KEY,
      defaultCwd: join(directory, 'workspace'),
      ...defaults,
    }
    const closeAfterTest = <T extends { close(): unknown }>(resource: T): T => {
      cleanups.push(() => resource.close())
      return resource
    }
    const createFermata = (overrides = {}) => closeAfterTest(new Fermata({ ...options, ...overrides }))

    return {
      model,
      directory: directory,
      options,
      fleet,
      readEffectLog: () => readEffectLog(effectLogPath),
      listEffectIds: () => readEffectLog(effectLogPath).map((line) => line.id),
      buildOpsTeam: (team = {}) => buildOpsTeam(effectLogPath, team),
      createFermata: createFermata,
      createClient: () => closeAfterTest(new FermataClient({ temporal: fleet })),
      createLocalTeam(team = {}, overrides = {}) {
        const fermata = createFermata(overrides)
        return { fermata, team: fermata.createTeam('ops', buildOpsTeam(effectLogPath, team)) }
      },
      async createRawClient() {
        const connection = closeAfterTest(await Connection.connect({ address: temporal.address }))
        return new Client({ connection, namespace: temporal.namespace })
      },
      async startWorker({ team = {}, overrides = {}, run = undefined as any, ...extras }: any = {}) {
        const all = { heartbeatTimeoutMs: 2000, ...options, temporal: run ? temporal : fleet, ...overrides }
        const argument = JSON.stringify({ effectLogPath: effectLogPath, team, options: all, run, ...extras })
        const child = fork(join(__dirname, 'worker-main.js'), [argument], { silent: true, env: process.env })
        const exited = once(child, 'exit')
        let log = ''
        for (const stream of [child.stdout, child.stderr]) stream?.on('data', (data) => (log += data))
        const kill = (signal: NodeJS.Signals = 'SIGKILL') => {
          child.kill(signal)
          return exited
        }
        cleanups.push(() => kill())
        const ready = await Promise.race([once(child, 'message').then(() => true), exited.then(() => false)])
        if (!ready) throw new Error(`The worker exited: ${log}`)
        return { child, exited, kill, log: () => log }
      },
    }
  }
}

/** Every payload and failure message of an exported run, decoded. */
export function decodeExportText(exported): string {
  const texts: string[] = []
  JSON.stringify(exported, (key, value) => {
    if (typeof value === 'string')
      texts.push(key === 'data' || key === 'payload' ? Buffer.from(value, 'base64').toString() : value)
    return value
  })
  return texts.join('\n')
}

export const listEvents = (exported): any[] => exported.executions.flatMap(({ history }) => history.events)

export async function collect<T>(items: AsyncIterable<T>): Promise<T[]> {
  const all: T[] = []
  for await (const item of items) all.push(item)
  return all
}
