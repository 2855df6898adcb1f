import * as fs from 'node:fs'
import { join } from 'node:path'
import writeFileAtomic from 'write-file-atomic'
import { FermataError, getErrorMessage } from '../../common/util/errors.ts'
import type { Ports } from './ports.ts'

export const DEFAULT_DATA_DIR = '.fermata'

const GITIGNORE_PATTERNS = '/temporal.db*\n/server.log*\n/server.json*\n/last-server.json*\n'

/** Connection details of the data directory's supervisor. Written by the process that launched it. */
export interface SupervisorRecord {
  pid: number
  port: number
  token: string
}

/** The current or most recent server process. Written by its supervisor. */
export interface ServerRecord extends Ports {
  pid: number
}

export type DataDirectory = ReturnType<typeof openDataDirectory>

export function openDataDirectory(path: string) {
  return {
    path,
    database: join(path, 'temporal.db'),
    /** Exists from before the database is created until its initialization is complete. */
    unfinishedMarker: join(path, 'temporal.db-unfinished'),
    log: join(path, 'server.log'),
    supervisor: openRecordFile<SupervisorRecord>(join(path, 'server.json')),
    lastServer: openRecordFile<ServerRecord>(join(path, 'last-server.json')),
  }
}

/** Creates the directory if needed. Histories contain prompts and tool output, so it is private and ignored by git. */
export function prepareDataDirectory(path: string): DataDirectory {
  try {
    fs.mkdirSync(path, { recursive: true, mode: 0o700 })
    fs.accessSync(path, fs.constants.W_OK)
    // A non-empty directory, such as a project root, keeps its permissions, and only Fermata's files are ignored.
    const isEmpty = fs.readdirSync(path).length === 0
    if (isEmpty) fs.chmodSync(path, 0o700)
    const gitignore = join(path, '.gitignore')
    if (!fs.existsSync(gitignore)) fs.writeFileSync(gitignore, isEmpty ? '*\n' : GITIGNORE_PATTERNS)
    return openDataDirectory(fs.realpathSync(path))
  } catch (error) {
    throw new FermataError(
      'DATA_DIR_UNUSABLE',
      `Cannot keep data in ${path}: ${getErrorMessage(error)}. Set dataDir to a writable directory.`,
      { kind: 'store' },
    )
  }
}

function openRecordFile<T>(path: string) {
  return {
    path,
    /** Returns undefined for a missing or corrupt record, which is safe because it only describes processes. */
    read(): T | undefined {
      try {
        return JSON.parse(fs.readFileSync(path, 'utf8')) ?? undefined
      } catch {
        return undefined
      }
    },
    write(record: T): void {
      writeFileAtomic.sync(path, JSON.stringify(record), { mode: 0o600, fsync: false })
    },
  }
}
