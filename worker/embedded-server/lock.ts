import { lock } from 'proper-lockfile'
import { retryOnError } from '../../platform/concurrency.ts'

/** Time after which a killed process's lock is considered stale. A live holder renews the lock periodically. */
const STALE_MS = 4000
const RETRY_MS = 25

/**
 * Runs `work` while holding the lock on `path`. A stalled holder can lose the lock, so concurrent executions of `work`
 * must be safe.
 */
export async function withLock<T>(path: string, work: () => Promise<T>): Promise<T> {
  const release = await retryOnError(
    () => lock(path, { realpath: false, stale: STALE_MS, onCompromised: () => {} }),
    // The library's `retries` option would also retry permanent errors, such as a read-only directory.
    (error) => ((error as NodeJS.ErrnoException).code === 'ELOCKED' ? RETRY_MS : undefined),
  )
  return work().finally(() => release().catch(() => {}))
}
