import { CommanderError } from 'commander'
import { FermataError, getErrorMessage } from '../common/util/errors.ts'

export { createFileError } from '../common/util/file-error.ts'

export const EXIT = { ok: 0, failed: 1, usage: 2, unexpected: 3, suspended: 4, SIGINT: 130, SIGTERM: 143 } as const
export type ExitCode = (typeof EXIT)[keyof typeof EXIT]

interface ErrorDetails {
  kind: 'usage' | 'validation' | 'io' | 'runtime' | 'internal'
  code?: string
  message: string
  exitCode: ExitCode
}

export function createUsageError(message: string): FermataError {
  return new FermataError('USAGE', message)
}

export function classifyError(error: unknown): ErrorDetails {
  if (error instanceof CommanderError) {
    return { kind: 'usage', code: 'USAGE', message: error.message.replace(/^error: /, ''), exitCode: EXIT.usage }
  }
  if (!(error instanceof FermataError)) {
    const message = `Unexpected error: ${getErrorMessage(error)}\nSet FERMATA_DEBUG=1 for the stack trace.`
    return { kind: 'internal', message, exitCode: EXIT.unexpected }
  }
  const { code, message, kind } = error.info
  if (code === 'USAGE') return { kind: 'usage', code, message, exitCode: EXIT.usage }
  if (kind === 'validation') return { kind, code, message, exitCode: EXIT.usage }
  if (kind === 'store' || code.startsWith('TEMPORAL_')) return { kind: 'io', code, message, exitCode: EXIT.usage }
  return { kind: 'runtime', code, message, exitCode: EXIT.failed }
}
