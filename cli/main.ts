#!/usr/bin/env node
import { CommanderError } from 'commander'
import { classifyError, EXIT, type ExitCode } from './errors.ts'
import { createProgram } from './program.ts'
import { exitAfterOutput, printNotice, printReport, setUpOutput } from './terminal/output.ts'
import { formatPlain } from './terminal/text.ts'

function reportError(error: unknown): ExitCode {
  // Commander has printed the help or the version already.
  if (error instanceof CommanderError && /help|version/.test(error.code)) return error.exitCode ? EXIT.usage : EXIT.ok
  const { exitCode, ...details } = classifyError(error)
  printNotice(formatPlain(`Error: ${details.message}`))
  if (process.env.FERMATA_DEBUG && error instanceof Error) printNotice(formatPlain(error.stack ?? ''))
  printReport({ json: { error: details }, lines: [] })
  return exitCode
}

// Detect `--json` before parsing, so that usage errors are also printed as JSON.
setUpOutput({ json: process.argv.includes('--json') })
process.on('uncaughtException', (error) => exitAfterOutput(reportError(error)))

createProgram()
  .parseAsync()
  .catch((error) => exitAfterOutput(reportError(error)))
