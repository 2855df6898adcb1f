import type { Awaitable } from '../../../common/util/async.ts'

export const EXIT_CODES = { timedOut: 124, cannotStart: 127, aborted: 130 } as const

export interface ShellExecOptions {
  /** The absolute path of the command's initial working directory. */
  cwd: string
  /** The agent's existing working directory, or `null`. A sandboxing executor confines commands to it. */
  workspace: string | null
  /** Fermata's data directory. A sandboxing executor must make it inaccessible. */
  dataDir: string
  timeoutMs: number
  abortSignal: AbortSignal
}

export interface ShellResult {
  stdout: string
  stderr: string
  /** 124 after a timeout, 130 after an abort, and 127 when the command could not start. */
  exitCode: number
  /** Distinguishes a timeout from a command that exits with 124. If undefined, 124 is treated as a timeout. */
  timedOut?: boolean
}

/** Executes the commands of the `bash` tool. */
export interface ShellExecutor {
  /** Called once, before the first command. If it throws, that command fails and the next command retries `start`. */
  start?(): Awaitable<void>
  /** Runs `command` and resolves after all its processes have exited. May be called concurrently. */
  exec(command: string, options: ShellExecOptions): Promise<ShellResult>
  /** Called when the worker closes, if the executor was started. */
  dispose?(): Awaitable<void>
}

const starts = new WeakMap<ShellExecutor, Promise<void>>()
const disposals = new WeakMap<ShellExecutor, Promise<void>>()

/** Starts `executor` once, even if several agents share it. A failed start is not cached. */
export function startShellExecutor(executor: ShellExecutor): Promise<void> {
  const existing = starts.get(executor)
  if (existing) return existing

  const start = Promise.allSettled([disposals.get(executor)]).then(() => executor.start?.())
  starts.set(executor, start)
  start.catch(() => starts.get(executor) === start && starts.delete(executor))
  return start
}

/** Disposes of `executor` once, if it was started. A later use restarts it. */
export async function disposeShellExecutor(executor: ShellExecutor): Promise<void> {
  const start = starts.get(executor)
  if (start) {
    starts.delete(executor)
    const disposal = start.then(
      () => executor.dispose?.(),
      () => {}, // The caller of `startShellExecutor` has already reported this error.
    )
    disposals.set(executor, disposal)
  }
  await disposals.get(executor)
}
