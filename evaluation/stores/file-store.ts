import { readdir, readFile, rm } from 'node:fs/promises'
import { join, resolve } from 'node:path'
import pLimit from 'p-limit'
import { z } from 'zod'
import { FermataError, getErrorMessage } from '../../common/util/errors.ts'
import { ignoreMissingPath, writeFileAtomically } from '../../platform/files.ts'
import type { EvalRecord } from '../record.ts'
import { checkInput } from '../schemas.ts'
import { KeyedStore, type RecordFilter, storedSchema } from './store.ts'

const MAX_OPEN_FILES = 32
const RECORD_FILE = /^[\da-f]{32}\.json$/

/**
 * Stores each record in a separate file, `<directory>/<evalRunId>/records/<id>.json`. Writes are atomic, so processes
 * can share the directory without locking, and a crash corrupts no record.
 */
export class FileEvalStore extends KeyedStore {
  readonly folder: string
  private readonly limit = pLimit(MAX_OPEN_FILES)

  constructor(directory: string) {
    super()
    this.folder = resolve(checkInput(z.string().min(1), directory, "The store's directory"))
  }

  protected override async put(records: readonly EvalRecord[]): Promise<void> {
    await this.flatMapConcurrently(records, (record) =>
      // Owner-only permissions for a record with a `payload`, which contains user data.
      writeFileAtomically(this.getPath(record), `${JSON.stringify(record)}\n`, { mode: record.payload && 0o600 }),
    )
  }

  protected override async load({ evalRunId, ids }: RecordFilter): Promise<EvalRecord[]> {
    const evalRunIds = evalRunId ? [evalRunId] : await this.flatMapConcurrently([this.folder], listFileNames)
    const paths = await this.flatMapConcurrently(evalRunIds, async (evalRunId) => {
      if (ids) return [...new Set(ids)].map((id) => this.getPath({ evalRunId, id }))
      const directory = join(this.folder, evalRunId, 'records')
      return (await listFileNames(directory))
        .filter((file) => RECORD_FILE.test(file))
        .map((file) => join(directory, file))
    })
    return this.flatMapConcurrently(paths, readRecords)
  }

  protected override async remove(records: readonly EvalRecord[]): Promise<void> {
    await this.flatMapConcurrently(records, (record) => rm(this.getPath(record), { force: true }))
  }

  private getPath({ evalRunId, id }: Pick<EvalRecord, 'evalRunId' | 'id'>): string {
    return join(this.folder, evalRunId, 'records', `${id}.json`)
  }

  private async flatMapConcurrently<Item, Result>(items: readonly Item[], mapItem: (item: Item) => Promise<Result>) {
    try {
      return (await Promise.all(items.map((item) => this.limit(mapItem, item)))).flat()
    } catch (error) {
      throw new FermataError('STORE_FAILED', `Cannot use the results in ${this.folder}: ${getErrorMessage(error)}`, {
        kind: 'store',
      })
    }
  }
}

/** Another process may delete files concurrently, and the store's directory may contain unrelated files. */
async function listFileNames(directory: string): Promise<string[]> {
  return (await readdir(directory).catch(ignoreMissingPath)) ?? []
}

async function readRecords(path: string): Promise<EvalRecord[]> {
  const text = await readFile(path, 'utf8').catch(ignoreMissingPath)
  if (text === undefined) return []
  try {
    const record = JSON.parse(text)
    storedSchema.parse(record)
    return [record]
  } catch {
    throw new Error(`${path} is not a record. Delete it.`)
  }
}
