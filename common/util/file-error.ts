import { FermataError, getErrorMessage } from './errors.ts'

/** Creates a `FILE_UNUSABLE` error whose message omits Node's error code and system call. */
export function createFileError(verb: 'read' | 'write', path: string, error: unknown): FermataError {
  const cause = /^E[A-Z]+: ([^,]+)/.exec(getErrorMessage(error))?.[1] ?? getErrorMessage(error)
  return new FermataError('FILE_UNUSABLE', `Cannot ${verb} ${path}: ${cause}.`, { kind: 'store' })
}
