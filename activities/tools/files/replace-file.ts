import type { Stats } from 'node:fs'
import { access, constants, stat } from 'node:fs/promises'
import { KeyedQueue } from '../../../platform/concurrency.ts'
import { ignoreMissingFile, writeFileAtomically } from '../../../platform/files.ts'
import { assertRegularFile } from './text-file.ts'

const writesByPath = new KeyedQueue()

/**
 * Atomically replaces `path` with the bytes that `createContent` returns, preserving its mode. Calls for the same `path` are
 * serialized within this process, so `createContent` can read the file without causing a lost update.
 */
export function replaceFile(path: string, signal: AbortSignal, createContent: () => Promise<Buffer>): Promise<void> {
  return writesByPath.run(path, async () => {
    await statWritableFile(path)
    const bytes = await createContent()
    signal.throwIfAborted()
    await writeFileAtomically(path, bytes)
  })
}

/** Returns the stats of `path`, or undefined if it does not exist. Throws unless it is a writable regular file. */
export async function statWritableFile(path: string): Promise<Stats | undefined> {
  const existing = await stat(path).catch(ignoreMissingFile)
  if (!existing) return undefined
  assertRegularFile(existing)
  // A rename requires write permission only on the directory, so it would replace a read-only file.
  await access(path, constants.W_OK)
  return existing
}
