import { escapeHidden } from '../../common/util/escape.ts'
import type { ExitCode } from '../errors.ts'

/** A command's result, as JSON and as text. Untrusted text in `lines` must already be escaped for a terminal. */
export interface Report {
  json?: unknown
  /** Text output. If it is undefined, `json` is printed in text mode too. */
  lines?: string[]
  /** Suggested next steps, written to stderr in both output modes. */
  advice?: string[]
  exitCode?: ExitCode
}

const { stdin, stdout, stderr } = process
const writeStdout = stdout.write.bind(stdout)
let isTextMode = false
let hasPrintedJson = false

export function setUpOutput({ json }: { json: boolean }): void {
  isTextMode = stdout.isTTY === true && !json
  // Ignore write errors: a reader such as `head` may close the pipe early, and the terminal may disconnect.
  for (const stream of [stdout, stderr]) stream.on('error', () => undefined)
}

/** Call before importing a user module, whose logging to stdout would corrupt the JSON document. */
export function reserveStdout(): void {
  if (!isTextMode) stdout.write = stderr.write.bind(stderr)
}

export function isTextOutput(): boolean {
  return isTextMode
}

export function canPrompt(): boolean {
  return isTextMode && stdin.isTTY === true
}

export function printLine(...lines: string[]): void {
  if (isTextMode && lines.length > 0) writeStdout(`${lines.join('\n')}\n`)
}

export function printNotice(...lines: string[]): void {
  if (lines.length > 0) stderr.write(`${lines.join('\n')}\n`)
}

export function toJson(value: unknown): string {
  const text = JSON.stringify(value, (_, nested) => (nested instanceof Map ? Object.fromEntries(nested) : nested), 2)
  return `${escapeHidden(text)}\n`
}

export function printReport({ json, lines, advice = [] }: Report): void {
  if (isTextMode && lines) printLine(...lines)
  else if (json !== undefined && !hasPrintedJson) {
    hasPrintedJson = true
    writeStdout(toJson(json))
  }
  printNotice(...advice)
}

/** Flushes stdout and stderr, then exits with `code`, even if a team module has open handles. */
export function exitAfterOutput(code: ExitCode): void {
  writeStdout('', () => stderr.write('', () => process.exit(code)))
}
