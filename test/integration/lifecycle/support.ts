import { fork } from 'node:child_process'
import { once } from 'node:events'
import { join } from 'node:path'

export const ONE_TASK = [{ title: 'a' }]
export const GATED = { requireApproval: { tools: ['pay'] } }

export async function getTaskQueue(rawClient, runId: string): Promise<string> {
  return (await rawClient.workflow.getHandle(runId).describe()).taskQueue
}

/** Moves only `Date.now()`, with which a client measures the age of the server's timestamps. */
export function advanceClock(ms: number): void {
  const now = jest.spyOn(Date, 'now')
  now.mockImplementation(() => Math.round(performance.timeOrigin + performance.now()) + ms)
}

const cleanups: (() => unknown)[] = []
afterEach(async () => {
  jest.restoreAllMocks()
  for (const cleanup of cleanups.splice(0).reverse()) await cleanup()
})

export function closeAfterTest<Resource extends { close(): unknown }>(resource: Resource): Resource {
  cleanups.push(() => resource.close())
  return resource
}

/** Runs one scenario of scenarios.js in a child process, and collects its IPC messages. */
export function startScenario(name: string, input: object, forkOptions = {}) {
  const options = { silent: true, env: process.env, execArgv: ['--expose-gc'], ...forkOptions }
  const child = fork(join(__dirname, 'scenarios.js'), [name, JSON.stringify(input)], options)
  const messages: any[] = []
  let log = ''
  child.on('message', (message) => messages.push(message))
  for (const stream of [child.stdout, child.stderr]) stream?.on('data', (data) => (log += data))
  const exited = once(child, 'close')
  closeAfterTest({ close: () => child.kill('SIGKILL') && exited })
  return { child, messages, exited, getLog: () => log }
}
