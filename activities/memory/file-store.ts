import { readdir, readFile, rm } from 'node:fs/promises'
import { join, resolve } from 'node:path'
import pLimit from 'p-limit'
import type { Json } from '../../common/conversation/messages.ts'
import { FermataError, getErrorMessage } from '../../common/util/errors.ts'
import { hashText } from '../../common/util/hash.ts'
import { ignoreMissingFile, writeFileAtomically } from '../../platform/files.ts'
import type { MemoryStore } from './memory-store.ts'

type Entry = { key: string; value: Json }

const ENTRY_FILE = /^[0-9a-f]{64}\.json$/

/** Stores one file per key in a directory. Writes are atomic, so any number of processes can share it. */
export class FileStore implements MemoryStore {
  private readonly directory: string
  private readonly limitConcurrency = pLimit(16)

  constructor(directory: string) {
    this.directory = resolve(directory)
  }

  async get(key: string): Promise<Json | undefined> {
    return (await this.readEntry(this.getPath(key)))?.value
  }

  set(key: string, value: Json): Promise<void> {
    const modes = { mode: 0o600, directoryMode: 0o700 }
    return this.limitConcurrency(() => writeFileAtomically(this.getPath(key), JSON.stringify({ key, value }), modes))
  }

  async list(): Promise<Entry[]> {
    const entries = await Promise.all(
      (await this.listPaths()).map((path) => this.limitConcurrency(() => this.readEntry(path))),
    )
    return entries.filter((entry) => entry !== undefined).sort((a, b) => (a.key < b.key ? -1 : 1))
  }

  delete(key: string): Promise<void> {
    return rm(this.getPath(key), { force: true })
  }

  async clear(): Promise<void> {
    for (const path of await this.listPaths()) await rm(path, { force: true })
  }

  private getPath(key: string): string {
    return join(this.directory, `${hashText(key)}.json`)
  }

  private async listPaths(): Promise<string[]> {
    const names = (await readdir(this.directory).catch(ignoreMissingFile)) ?? []
    return names.filter((name) => ENTRY_FILE.test(name)).map((name) => join(this.directory, name))
  }

  private async readEntry(path: string): Promise<Entry | undefined> {
    const text = await readFile(path, 'utf8').catch(ignoreMissingFile)
    if (text === undefined) return undefined
    try {
      const entry = JSON.parse(text)
      if (typeof entry?.key === 'string' && 'value' in entry) return entry
      throw new Error('it is not { key, value }')
    } catch (error) {
      throw new FermataError(
        'STORE_DAMAGED',
        `${path} is damaged: ${getErrorMessage(error)}. Repair it or delete it.`,
        {
          kind: 'store',
        },
      )
    }
  }
}
