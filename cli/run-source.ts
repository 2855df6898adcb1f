import { constants } from 'node:buffer'
import { statSync } from 'node:fs'
import type { Awaitable } from '../common/util/async.ts'
import { FermataError } from '../common/util/errors.ts'
import type { RunSource } from '../history/views/run-source.ts'
import { withClient } from './connection.ts'
import type { ServerFlags } from './flags.ts'

/** Calls `use` with the run that `runOrFile` names. Large payloads are readable only until `use` settles. */
export async function withRunSource<Result>(
  runOrFile: string,
  flags: ServerFlags,
  use: (source: RunSource) => Awaitable<Result>,
): Promise<Result> {
  if (isFilePath(runOrFile)) return use(await readExportSource(runOrFile))
  return withClient(flags, async (client) => use(await client.getRun(runOrFile).source()))
}

export function isFilePath(runOrFile: string): boolean {
  return runOrFile.endsWith('.json') || statSync(runOrFile, { throwIfNoEntry: false })?.isDirectory() === false
}

export async function readExportSource(path: string): Promise<RunSource> {
  const { buildExportSource } = await import('../history/reader/export-reader.ts')
  return withExportFile(path, buildExportSource)
}

export async function withExportFile<Result>(
  path: string,
  use: (exported: unknown) => Promise<Result>,
): Promise<Result> {
  if ((statSync(path, { throwIfNoEntry: false })?.size ?? 0) > constants.MAX_STRING_LENGTH)
    throw createFileTooLargeError(path)
  const { createInvalidFileError, readText, withFileContext } = await import('../worker/config/read-file.ts')
  const text = await readText(path)
  let exported: unknown
  try {
    exported = JSON.parse(text)
  } catch {
    throw createInvalidFileError(`${path} is not JSON, or is truncated. Export the run again with the history command.`)
  }
  return withFileContext(path, () => use(exported))
}

export function createFileTooLargeError(subject: string): FermataError {
  return new FermataError(
    'INVALID_FILE',
    `${subject} exceeds 512 MiB, Node's maximum string length. Give commands the run's id instead of a file.`,
  )
}
