import { statfsSync } from 'node:fs'
import { FermataError } from '../../common/util/errors.ts'

const MIN_FREE_BYTES = 1024 * 1024

/** The data directory of each embedded server that this process uses, by address. */
const dataDirectories = new Map<string, string>()

export function registerDataDirectory(address: string, dataDir: string): void {
  dataDirectories.set(address, dataDir)
}

export function getDataDirectory(address: string): string | undefined {
  return dataDirectories.get(address)
}

/** On a full disk, server requests time out and no log is written, so only the file system shows the cause. */
export function findDiskFullError(dataDir: string | undefined): FermataError | undefined {
  if (dataDir === undefined || getFreeBytes(dataDir) >= MIN_FREE_BYTES) return undefined
  return new FermataError(
    'DISK_FULL',
    `The disk that holds ${dataDir} is full, so the embedded server cannot write. Free some space. Open runs then continue.`,
    { kind: 'store', retryable: true },
  )
}

function getFreeBytes(directory: string): number {
  try {
    const { bavail, bfree, bsize } = statfsSync(directory)
    // Only root may use the reserved blocks.
    return (process.getuid?.() === 0 ? bfree : bavail) * bsize
  } catch {
    return Infinity
  }
}
