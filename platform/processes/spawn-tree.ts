import { type ChildProcessWithoutNullStreams, spawn } from 'node:child_process'
import { resolve } from 'node:path'
import type { Duplex } from 'node:stream'
import { FermataError } from '../../common/util/errors.ts'
import { waitWithTimeout } from '../timeouts.ts'
import { findOnPath, isExecutable, isSearchableDirectory } from './find-program.ts'
import { WATCHDOG_SCRIPT } from './watchdog-script.ts'

export interface SpawnTreeOptions {
  cwd?: string
  /** Added to a minimal environment, which holds no provider key. */
  env?: Readonly<Record<string, string>>
}

/**
 * Starts a command with piped stdio. Its whole tree ends on `terminate()`, when it exits, and when this process dies.
 * Throws `CANNOT_START` for a missing program or `cwd`. Rarer errors, such as too many open files, are the child's
 * `error` event, so listen for that too.
 */
export function spawnTree(command: string, args: readonly string[], options: SpawnTreeOptions = {}): ProcessTree {
  const { cwd } = options
  const env = { ...buildChildEnvironment(), ...options.env }
  const createStartError = (reason: string): FermataError =>
    new FermataError('CANNOT_START', `Cannot start "${command}": ${reason}`)

  // Without these checks, an invalid `cwd` or `command` would be reported as an error of the wrapper shell.
  if (cwd !== undefined && !isSearchableDirectory(cwd))
    throw createStartError(`${cwd} is not a directory that can be entered.`)
  if (process.platform !== 'win32') {
    const isPath = command.includes('/')
    if (isPath && !isExecutable(resolve(cwd ?? '.', command))) throw createStartError('it is not an executable file.')
    if (!isPath && !findOnPath(command, env.PATH, cwd)) throw createStartError('it is not on PATH.')
  }
  return spawnSupervised(command, args, { cwd, env })
}

/** The default delay between SIGTERM and SIGKILL. With the watchdog's latency, SIGKILL is sent within a second. */
const GRACE_PERIOD_MS = 750
/** The time after the grace period at which the watchdog is considered unresponsive. */
const WATCHDOG_TIMEOUT_MS = 1000

export interface ProcessTree {
  child: ChildProcessWithoutNullStreams
  /** Sends SIGTERM to the whole tree, and SIGKILL after `graceMs`. Resolves once it is gone, and never rejects. */
  terminate(graceMs?: number): Promise<void>
}

/** Starts a program whose tree of processes outlives neither it nor this process, however either dies. */
export function spawnSupervised(
  program: string,
  args: readonly string[],
  options: { cwd?: string; env?: NodeJS.ProcessEnv } = {},
): ProcessTree {
  // On Windows, Node already ties a child to its parent with a job object.
  const child =
    process.platform === 'win32'
      ? spawn(program, args, { ...options, windowsHide: true })
      : (spawn('/bin/sh', ['-c', WATCHDOG_SCRIPT, 'sh', program, ...args], {
          ...options,
          detached: true,
          stdio: ['pipe', 'pipe', 'pipe', 'pipe'],
        }) as ChildProcessWithoutNullStreams)
  const { pid } = child
  if (pid === undefined) return { child, terminate: async () => {} }

  // Ignore write errors on the stdin of an exited child: the `exit` event already reports the exit.
  child.stdin.on('error', () => {})
  const exited = new Promise((resolve) => child.once('exit', resolve))
  const controlPipe = child.stdio[3] as Duplex | undefined
  const sendSignals = controlPipe ? createWatchdogTerminator(pid, controlPipe) : async () => child.kill()

  let termination: Promise<void> | undefined
  const terminate = (graceMs = GRACE_PERIOD_MS): Promise<void> => {
    termination ??= Promise.all([sendSignals(graceMs), exited]).then(() => {})
    return termination
  }
  child.once('exit', () => void terminate())
  return { child, terminate }
}

function createWatchdogTerminator(pid: number, controlPipe: Duplex): (graceMs: number) => Promise<void> {
  const watchdogExited = new Promise((resolve) => controlPipe.once('close', resolve))
  controlPipe.on('error', () => {}).resume()

  return async (graceMs) => {
    controlPipe.write(`${(graceMs / 1000).toFixed(3)}\n`)
    await waitWithTimeout(watchdogExited, graceMs + WATCHDOG_TIMEOUT_MS)
    controlPipe.destroy()
    try {
      process.kill(-pid, 'SIGKILL')
    } catch {
      // The group is already empty, unless something killed or stopped the watchdog.
    }
  }
}

const INHERITED_NAMES = /^(PATH|PATHEXT|HOME|USERPROFILE|(LOCAL)?APPDATA|SYSTEMROOT|TMPDIR|TE?MP|TZ)$/i

/** Returns the environment variables whose names match `INHERITED_NAMES` or `extraNames`. `INHERITED_NAMES` excludes provider keys. */
export function buildChildEnvironment(extraNames?: RegExp): NodeJS.ProcessEnv {
  return Object.fromEntries(
    Object.entries(process.env).filter(([name]) => INHERITED_NAMES.test(name) || extraNames?.test(name)),
  )
}
