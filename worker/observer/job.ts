import type { TemporalConnection } from '../../history/connection/temporal-connection.ts'
import type { RunSource } from '../../history/views/run-source.ts'

export interface JobContext {
  /** The run, which has ended. */
  source: RunSource
  connection: TemporalConnection
  /** Aborted when this attempt times out or the worker shuts down. */
  signal: AbortSignal
}

/**
 * Executes after a run ends. It is retried for 1 day if it throws or its worker is lost, so it must be idempotent.
 * Throw `ApplicationFailure.nonRetryable` to prevent retries.
 */
export interface Job {
  /** Unique, and the same on every worker of a queue. */
  name: string
  run(context: JobContext): Promise<void>
}
