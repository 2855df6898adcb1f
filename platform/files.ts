import { mkdir } from 'node:fs/promises'
import { dirname } from 'node:path'
import writeFileAtomic from 'write-file-atomic'

interface FileModes {
  /** Defaults to the mode of the file that is replaced. */
  mode?: number
  /** Applies to the parent directories that are created. */
  directoryMode?: number
}

/** Creates the parent directories of `path`, and replaces the file by a rename, so no reader sees a partial write. */
export async function writeFileAtomically(
  path: string,
  content: string | Buffer,
  { mode, directoryMode }: FileModes = {},
): Promise<void> {
  await mkdir(dirname(path), { recursive: true, mode: directoryMode })
  await writeFileAtomic(path, content, { mode })
}

/** A `.catch` handler that returns undefined for ENOENT, and rethrows any other `error`. */
export function ignoreMissingFile(error: NodeJS.ErrnoException): undefined {
  if (error.code !== 'ENOENT') throw error
}

/** Like `ignoreMissingFile`, but also ignores ENOTDIR, which means that an ancestor of the path is a file. */
export function ignoreMissingPath(error: NodeJS.ErrnoException): undefined {
  if (error.code !== 'ENOTDIR') ignoreMissingFile(error)
}
