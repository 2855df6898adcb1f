// Calls from the harness to its child processes, one at a time, over Node's IPC channel.
import { fork } from 'node:child_process'
import { once } from 'node:events'
import { inspect } from 'node:util'
import { buildChildEnvironment } from '../../dist/platform/processes/spawn-tree.js'

/** Much longer than the slowest sample. An engine that retries indefinitely must not hang the benchmark. */
const CALL_TIMEOUT_MS = 300_000

export type Child = ReturnType<typeof forkChild>

export function forkChild(file: string | URL, execArgv: string[] = [], timeoutMs = CALL_TIMEOUT_MS) {
  // The child inherits no API keys or tracing settings, and writes to stderr because stdout holds the report.
  const child = fork(file, { execArgv, env: buildChildEnvironment(), stdio: ['ignore', 2, 2, 'ipc'] })
  const exited = once(child, 'exit')

  async function call<Result = void>(method: string, ...args: unknown[]): Promise<Result> {
    child.send({ method, args }, () => {})
    const [reply] = await Promise.race([
      once(child, 'message', { signal: AbortSignal.timeout(timeoutMs) }),
      exited.then(([code, signal]) => [{ error: `The process exited with ${signal ?? code}.` }]),
    ])
    if (reply.error) throw new Error(reply.error)
    return reply.value
  }

  async function stop() {
    if (child.connected) child.disconnect()
    await exited
  }

  return { call, stop }
}

/** Serves `methods` in a child process, which exits when the IPC channel closes and so cannot outlive the harness. */
export function serveMethods(methods: Record<string, (...args: never[]) => unknown>): void {
  process.on('disconnect', () => process.exit())
  process.on('message', async ({ method, args }: { method: string; args: never[] }) => {
    try {
      process.send?.({ value: await methods[method](...args) })
    } catch (error) {
      process.send?.({ error: inspect(error) })
    }
  })
}

export function getProcessCpuMs(): number {
  const { user, system } = process.cpuUsage()
  return (user + system) / 1000
}
