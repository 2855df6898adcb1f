import { spawn } from 'node:child_process'
import { once } from 'node:events'
import { createRequire } from 'node:module'
import { truncate } from '../../../common/util/text.ts'
import { createFileToolError } from './errors.ts'

const require = createRequire(import.meta.url)

const TIMEOUT_SECONDS = 60
const MAX_STDERR_CHARS = 1000
const ERROR_EXIT_CODE = 2

interface Invocation {
  args: string[]
  cwd: string
  /** The delimiter that ends each output record. */
  terminator: string
  signal: AbortSignal
}

/** Yields ripgrep's output. It is a child process, so no pattern blocks the worker. Killed when iteration ends. */
export async function* runRipgrep({ args, cwd, terminator, signal }: Invocation): AsyncGenerator<string> {
  // `--no-messages` suppresses errors for unreadable files, so stderr contains only errors in the arguments.
  const child = spawn(getBinaryPath(), ['--no-config', '--no-messages', ...args], {
    cwd,
    env: {},
    stdio: ['ignore', 'pipe', 'pipe'],
    signal,
    timeout: TIMEOUT_SECONDS * 1000,
  })
  const closed = once(child, 'close')
  closed.catch(() => {}) // Awaited below, unless iteration ends early.
  let stderrText = ''
  child.stderr.setEncoding('utf8').on('data', (text) => {
    stderrText = truncate(stderrText + text, MAX_STDERR_CHARS)
  })

  try {
    let partialRecord = ''
    for await (const chunk of child.stdout.setEncoding('utf8')) {
      const records = (partialRecord + chunk).split(terminator)
      partialRecord = records.pop() ?? ''
      yield* records
    }
    const [exitCode] = await closed
    if (exitCode === null)
      throw createFileToolError('took too long to search. Use a narrower path or a simpler pattern.')
    if (exitCode === ERROR_EXIT_CODE && stderrText)
      throw createFileToolError(
        `was not searched. Correct the pattern; look-around and backreferences do not work.\n${stderrText}`,
      )
  } finally {
    child.kill()
  }
}

/** Loaded on first use, because `@vscode/ripgrep` throws as it loads if this platform's binary package is missing. */
function getBinaryPath(): string {
  try {
    return (require('@vscode/ripgrep') as typeof import('@vscode/ripgrep')).rgPath
  } catch {
    const binaryPackage = `@vscode/ripgrep-${process.platform}-${process.arch}`
    throw createFileToolError(
      `cannot be searched: ${binaryPackage} is missing. The operator must install optional dependencies.`,
    )
  }
}
