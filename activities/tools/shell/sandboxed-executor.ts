import { mkdtemp, realpath, rm } from 'node:fs/promises'
import { tmpdir } from 'node:os'
import { join, resolve } from 'node:path'
import { FermataError, getErrorMessage } from '../../../common/util/errors.ts'
import { findOnPath } from '../../../platform/processes/find-program.ts'
import { EXIT_CODES, type ShellExecOptions, type ShellExecutor, type ShellResult } from './executor.ts'
import type { LocalShellOptions } from './local-executor.ts'
import { buildBashArguments, runProgram } from './local-executor.ts'
import { buildMountArguments, SYSTEM_MOUNTS } from './sandbox-mounts.ts'
import { buildSandboxError, resolveSandboxPolicy, type SandboxPolicy } from './sandbox-policy.ts'
import { buildSeatbeltCommand } from './seatbelt.ts'

const PROBE_TIMEOUT_MS = 30_000
const ISOLATION_ARGUMENTS = ['--unshare-all', '--cap-drop', 'ALL', '--new-session', '--die-with-parent']
/** The PATH for processes outside the sandbox. The worker's PATH may include a directory that commands can write to. */
const SYSTEM_PATH = '/usr/bin:/bin:/usr/local/bin'
/**
 * Runs inside the sandbox, and reads NUL-terminated assignments from standard input. Other users can read a command
 * line, and an inherited variable such as LD_PRELOAD would also apply to the processes outside the sandbox.
 */
const IMPORT_ENVIRONMENT = `while IFS= read -r -d '' assignment; do export "$assignment"; done; exec "$BASH" "$@" </dev/null`

type Limits = Pick<ShellExecOptions, 'timeoutMs' | 'abortSignal'>

export interface SandboxedShellOptions extends LocalShellOptions {
  /** Linux only. The path of the `bwrap` executable. Default: resolved from PATH. */
  bwrapPath?: string
  /** Additional host paths that commands can read, such as a toolchain in /opt. */
  readOnlyPaths?: readonly string[]
}

/** Runs each command in a new sandbox, with the agent's `cwd` and no network: bubblewrap on Linux, Seatbelt on macOS. */
export class SandboxedShellExecutor implements ShellExecutor {
  private readonly options: SandboxedShellOptions
  /** The path of `bwrap`, resolved once so that a command cannot substitute another executable on PATH. */
  private bwrap?: string

  constructor(options: SandboxedShellOptions = {}) {
    this.options = options
  }

  /** Runs `true` in a sandbox, to distinguish a host without sandbox support from a failing command. */
  async start(): Promise<void> {
    const limits = { timeoutMs: PROBE_TIMEOUT_MS, abortSignal: new AbortController().signal }
    const probe =
      process.platform === 'darwin' ? this.runInSeatbelt('true', limits) : this.runInBubblewrap('true', [], limits)
    const { exitCode, stderr } = await probe.catch(rethrowAsSandboxError)
    if (exitCode !== 0) throw buildSandboxError(stderr.trim() || `a test command exited with code ${exitCode}.`)
  }

  async exec(command: string, options: ShellExecOptions): Promise<ShellResult> {
    try {
      const readOnlyPaths = (this.options.readOnlyPaths ?? []).map((path) => resolve(path))
      const policy = await resolveSandboxPolicy(options, readOnlyPaths)
      if (process.platform === 'darwin') return await this.runInSeatbelt(command, options, policy, options.cwd)
      const mounts = await buildMountArguments(policy, [options.workspace ?? policy.workspace, ...readOnlyPaths])
      return await this.runInBubblewrap(command, [...mounts, '--chdir', options.cwd], options)
    } catch (error) {
      if (options.abortSignal.aborted) return { stdout: '', stderr: '', exitCode: EXIT_CODES.aborted }
      return rethrowAsSandboxError(error)
    }
  }

  private async runInBubblewrap(command: string, mountArguments: string[], limits: Limits): Promise<ShellResult> {
    if (process.platform !== 'linux') throw buildSandboxError(`there is none for the platform "${process.platform}".`)
    const { bwrapPath } = this.options
    this.bwrap ??= bwrapPath ? resolve(bwrapPath) : findOnPath('bwrap')
    if (!this.bwrap) throw buildSandboxError('bwrap is not on PATH.')
    const sandbox = [this.bwrap, ...ISOLATION_ARGUMENTS, ...SYSTEM_MOUNTS, ...mountArguments, '--remount-ro', '/']
    return this.runWithEnvironment([...sandbox, ...buildInnerCommand(command)], '/tmp', limits)
  }

  /** Without `policy` and `cwd`, the command has only its temporary directory. */
  private async runInSeatbelt(
    command: string,
    limits: Limits,
    policy?: SandboxPolicy,
    cwd?: string,
  ): Promise<ShellResult> {
    const temporaryDirectory = await realpath(await mkdtemp(join(tmpdir(), 'fermata-shell-')))
    try {
      const commandLine = buildSeatbeltCommand(
        buildInnerCommand(command),
        policy ?? { workspace: temporaryDirectory, readOnlyPaths: [], hiddenPaths: [] },
        { cwd: cwd ?? temporaryDirectory, temporaryDirectory },
      )
      return await this.runWithEnvironment(commandLine, temporaryDirectory, limits)
    } finally {
      // Ignores cleanup errors, such as from a read-only directory, because `command` has already run.
      await rm(temporaryDirectory, { recursive: true, force: true }).catch(() => {})
    }
  }

  private runWithEnvironment(
    commandLine: string[],
    home: string,
    { timeoutMs, abortSignal }: Limits,
  ): Promise<ShellResult> {
    const directories = { HOME: home, TMPDIR: home, TMP: home, TEMP: home }
    const variables = { PATH: process.env.PATH ?? SYSTEM_PATH, ...directories, ...this.options.env }
    const input = Object.entries(variables)
      .map(([name, value]) => `${name}=${value}\0`)
      .join('')
    return runProgram(commandLine, { cwd: '/', env: { PATH: SYSTEM_PATH }, input, timeoutMs, abortSignal })
  }
}

function buildInnerCommand(command: string): string[] {
  return ['bash', ...buildBashArguments(IMPORT_ENVIRONMENT), ...buildBashArguments(command)]
}

function rethrowAsSandboxError(error: unknown): never {
  throw error instanceof FermataError ? error : buildSandboxError(getErrorMessage(error))
}
