import { FermataError } from '../../../common/util/errors.ts'

/** The caller prefixes `advice` with the input path, so it must start with a verb phrase and then suggest a fix. */
export function createFileToolError(advice: string): FermataError {
  return new FermataError('FILE_TOOL_REFUSED', advice, { kind: 'tool' })
}

const NO_PERMISSION = 'is closed to this operation by its permissions. Use another path.'
const NOT_A_DIRECTORY = 'treats a file as a directory. Check the path with glob.'
const ERRNO_ADVICE: Record<string, string> = {
  ENOENT: 'does not exist. Use glob to see which files do.',
  ENOTDIR: NOT_A_DIRECTORY,
  EEXIST: NOT_A_DIRECTORY,
  EACCES: NO_PERMISSION,
  EPERM: NO_PERMISSION,
  EROFS: NO_PERMISSION,
  ELOOP: 'goes through a loop of symbolic links. Use another path.',
  ENAMETOOLONG: 'is too long a name. Use a shorter one.',
}

/** Returns the advice for a file tool error or a known system error, and otherwise undefined. */
export function getErrorAdvice(error: unknown): string | undefined {
  return error instanceof FermataError ? error.message : ERRNO_ADVICE[(error as { code: string }).code]
}
