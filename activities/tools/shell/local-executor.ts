import { addAbortListener, once } from 'node:events'
import { constants } from 'node:os'
import { setImmediate as nextTurn } from 'node:timers/promises'
import { getErrorMessage } from '../../../common/util/errors.ts'
import { type ProcessTree, type SpawnTreeOptions, spawnTree } from '../../../platform/processes/spawn-tree.ts'
import { waitWithTimeout } from '../../../platform/timeouts.ts'
import { BoundedOutput } from './bounded-output.ts'
import { EXIT_CODES, type ShellExecOptions, type ShellExecutor, type ShellResult } from './executor.ts'

export interface LocalShellOptions {
  /** Added to the minimal environment of every command. The model can read these. */
  env?: Readonly<Record<string, string>>
}

/** Runs commands on the worker's host without a sandbox, with all permissions of the worker's user. */
export class LocalShellExecutor implements ShellExecutor {
  private readonly options: LocalShellOptions

  constructor(options: LocalShellOptions = {}) {
    this.options = options
  }

  exec(command: string, options: ShellExecOptions): Promise<ShellResult> {
    return runProgram(['bash', ...buildBashArguments(command)], { ...options, env: this.options.env })
  }
}

/** The timeout for draining output, because a daemon outside the process tree may keep the pipes open indefinitely. */
const DRAIN_TIMEOUT_MS = 200

/**
 * Node's stdio pipes are sockets, on which `> /dev/stderr` fails, so output is redirected through OS pipes. The `cat`
 * processes ignore SIGTERM so that they forward the remaining output.
 */
const PIPE_REDIRECTION_SCRIPT = `trap '' TERM; exec > >(exec cat) 2> >(exec cat >&2); trap - TERM; exec "$@"`

interface RunOptions extends SpawnTreeOptions, Pick<ShellExecOptions, 'timeoutMs' | 'abortSignal'> {
  /** Written to standard input. Without it, standard input is /dev/null. */
  input?: string
}

/** Without `--norc`, bash may treat a socket on stdin as a remote login and source ~/.bashrc, which may export keys. */
export function buildBashArguments(script: string): string[] {
  return ['--norc', '-c', script, 'bash']
}

/** Runs `commandLine` until it exits, times out or is aborted, then terminates its process tree. */
export async function runProgram(commandLine: string[], options: RunOptions): Promise<ShellResult> {
  if (options.abortSignal.aborted) return { stdout: '', stderr: '', exitCode: EXIT_CODES.aborted }
  try {
    const script = options.input === undefined ? `${PIPE_REDIRECTION_SCRIPT} </dev/null` : PIPE_REDIRECTION_SCRIPT
    return await collectResult(spawnTree('bash', [...buildBashArguments(script), ...commandLine], options), options)
  } catch (error) {
    return createStartFailure(error)
  }
}

function createStartFailure(error: unknown): ShellResult {
  const isTooLong = (error as NodeJS.ErrnoException).code === 'E2BIG'
  const stderr = isTooLong ? 'The command is too long. Put it in a file, and run that.' : getErrorMessage(error)
  return { stdout: '', stderr, exitCode: EXIT_CODES.cannotStart }
}

async function collectResult(tree: ProcessTree, options: RunOptions): Promise<ShellResult> {
  const { child } = tree
  await once(child, 'spawn')
  child.stdin.end(options.input)
  const [stdout, stderr] = [new BoundedOutput(), new BoundedOutput()]
  child.stdout.setEncoding('utf8').on('data', (text: string) => stdout.append(text))
  child.stderr.setEncoding('utf8').on('data', (text: string) => stderr.append(text))
  const closed = new Promise((resolve) => child.once('close', resolve))

  const exitStatus = await waitForExit(tree, options)
  await tree.terminate()
  await waitWithTimeout(closed, DRAIN_TIMEOUT_MS)
  // After an event loop stall, the timer can fire before pending output is read, so this waits one more iteration.
  await nextTurn()
  for (const stream of child.stdio) stream?.destroy()
  return { stdout: stdout.getText(), stderr: stderr.getText(), ...exitStatus }
}

type ExitStatus = Pick<ShellResult, 'exitCode' | 'timedOut'>

async function waitForExit({ child }: ProcessTree, { timeoutMs, abortSignal }: RunOptions): Promise<ExitStatus> {
  const { promise, resolve } = Promise.withResolvers<ExitStatus>()
  const setExitCode = (exitCode: number, timedOut = false): void => resolve({ exitCode, timedOut })
  const timer = setTimeout(setExitCode, timeoutMs, EXIT_CODES.timedOut, true)
  using _listener = addAbortListener(abortSignal, () => setExitCode(EXIT_CODES.aborted))
  child.once('exit', (code, signal) => setExitCode(signal ? 128 + constants.signals[signal] : Number(code)))
  return await promise.finally(() => clearTimeout(timer))
}
