import { mkdirSync } from 'node:fs'
import type { Readable, Writable } from 'node:stream'
import { FermataError } from '../../../../common/util/errors.ts'
import { type ProcessTree, spawnTree } from '../../../../platform/processes/spawn-tree.ts'
import { maskSecrets } from '../../../../platform/secrets.ts'
import type { ToolContext } from '../../../tools/define-tool.ts'
import { type Backend, listSecrets } from './backend.ts'

const DEFAULT_MAX_OUTPUT_CHARS = 1_000_000
/** Much larger than `STDERR_SHOWN_CHARS`, so that a secret is masked before truncation can split it. */
const STDERR_KEPT_CHARS = 64_000
const STDERR_SHOWN_CHARS = 1500
/** The timeout for draining output after exit. A daemon outside the process tree could keep the pipes open forever. */
const DRAIN_MS = 2000

export function createBackendError(code: string, description: string, stderr = ''): FermataError {
  return new FermataError(code, `The outside agent ${description}.${stderr && ` Its stderr ends:\n${stderr}`}`, {
    kind: 'tool',
  })
}

/** The process tree of an external agent. Limits its output and converts its failures to `FermataError`s. */
export class Program {
  private readonly backend: Backend
  readonly cwd: string
  readonly stdin: Writable
  readonly stdout: Readable
  /** Resolves when the process has exited and its output is read, with an error if it failed. */
  readonly ended: Promise<FermataError | undefined>
  /** Set if the process could not start or exceeded `maxOutputChars`. */
  error?: FermataError
  private readonly tree: ProcessTree
  private stderr = ''
  private outputChars = 0

  constructor(backend: Backend, { cwd, abortSignal }: ToolContext) {
    this.backend = backend
    abortSignal.throwIfAborted()
    this.cwd = cwd ?? process.cwd()
    mkdirSync(this.cwd, { recursive: true })
    this.tree = spawnTree(backend.command, backend.args ?? [], { cwd: this.cwd, env: backend.env })
    const { child } = this.tree
    this.stdin = child.stdin
    this.stdout = child.stdout

    child.stderr.setEncoding('utf8').on('data', (chunk: string) => {
      this.stderr = (this.stderr + chunk).slice(-STDERR_KEPT_CHARS)
    })
    child.on('error', (error) => {
      this.error ??= createBackendError('CANNOT_START', `could not start (${error.message})`)
    })
    child.once('exit', () => {
      const timer = setTimeout(() => [child.stdout, child.stderr].map((pipe) => pipe.destroy()), DRAIN_MS)
      child.once('close', () => clearTimeout(timer))
    })
    this.ended = new Promise((resolve) => {
      child.once('close', (code, signal) => {
        // A signal, such as the OOM killer's, terminates the process at an unknown point.
        if (signal) resolve(this.error ?? this.createFailure(`was ended by ${signal}`, 'OUTCOME_UNKNOWN'))
        else resolve(this.error ?? (code === 0 ? undefined : this.createFailure(`exited with code ${code}`)))
      })
    })
  }

  /** Counts `text` toward `maxOutputChars`. Above it, terminates the process and returns false: discard `text`. */
  countOutput(text: string): boolean {
    const { maxOutputChars = DEFAULT_MAX_OUTPUT_CHARS } = this.backend
    this.outputChars += text.length
    if (this.outputChars <= maxOutputChars) return true
    this.error ??= createBackendError(
      'OUTPUT_TOO_LARGE',
      `wrote more than the backend's maxOutputChars of ${maxOutputChars}`,
    )
    void this.end()
    return false
  }

  /** Awaits `work`, which must settle when the process exits. Terminates the process if `signal` aborts first. */
  async terminateOnAbort<Value>(signal: AbortSignal, work: Promise<Value>): Promise<Value> {
    const end = (): void => void this.end()
    if (signal.aborted) end()
    signal.addEventListener('abort', end)
    try {
      const value = await work
      // A process may handle SIGTERM by exiting with code 0, which must not be treated as success.
      signal.throwIfAborted()
      return value
    } finally {
      signal.removeEventListener('abort', end)
    }
  }

  /**
   * Terminates a failed process, and returns an error with `description`, the exit code and stderr. With `isInterrupted`, the
   * outcome is unknown unless the process reported a failure by its exit code.
   */
  async createExitError(description: string, { isInterrupted }: { isInterrupted: boolean }): Promise<FermataError> {
    await Promise.all([this.end(), this.ended])
    const { exitCode } = this.tree.child
    const code = isInterrupted && !exitCode ? 'OUTCOME_UNKNOWN' : 'BACKEND_FAILED'
    return (
      this.error ??
      this.createFailure(exitCode === null ? description : `${description} and exited with code ${exitCode}`, code)
    )
  }

  end(): Promise<void> {
    return this.tree.terminate()
  }

  private createFailure(description: string, code = 'BACKEND_FAILED'): FermataError {
    const stderr = maskSecrets(this.stderr, listSecrets(this.backend)).trim().slice(-STDERR_SHOWN_CHARS)
    return createBackendError(code, description, stderr)
  }
}
