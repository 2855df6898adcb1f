import { existsSync, rmSync, writeFileSync } from 'node:fs'
import { setTimeout as sleep } from 'node:timers/promises'
import type { DataDirectory } from './data-directory.ts'
import { LOOPBACK } from './ports.ts'
import { RETENTION_DAYS } from './server-flags.ts'

const CACHE_REFRESH_MS = 100

/** Extra dynamic config for the server that creates the database: see `finishDatabase`. */
export const FIRST_START_CONFIG = { 'system.namespaceCacheRefreshInterval': `${CACHE_REFRESH_MS}ms` }

/**
 * Returns whether the next server must create the database. Temporal never repairs a partially created database, so one
 * is deleted here. No client has used it yet.
 */
export function beginDatabase(directory: DataDirectory): boolean {
  if (existsSync(directory.database) && !existsSync(directory.unfinishedMarker)) return false
  writeFileSync(directory.unfinishedMarker, '')
  for (const suffix of ['', '-wal', '-shm', '-journal']) rmSync(directory.database + suffix, { force: true })
  return true
}

export async function finishDatabase(directory: DataDirectory, httpPort: number, signal: AbortSignal): Promise<void> {
  const response = await fetch(`http://${LOOPBACK}:${httpPort}/api/v1/namespaces/default/update`, {
    method: 'POST',
    body: JSON.stringify({ config: { workflowExecutionRetentionTtl: `${RETENTION_DAYS * 86_400}s` } }),
    signal,
  })
  if (!response.ok) throw new Error(`it rejected the retention update: ${await response.text()}`)
  // A run's deletion is scheduled when it closes, using the cached retention period, so wait for the cache to refresh.
  await sleep(CACHE_REFRESH_MS * 1.5)
  rmSync(directory.unfinishedMarker)
}
