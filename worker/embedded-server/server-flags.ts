/** Commits go to a write-ahead log and are synced, so killing the server loses nothing it has acknowledged. */
export const SQLITE_PRAGMAS = { journal_mode: 'WAL', synchronous: 'FULL' }

/** Keep these values in sync with docker-compose.temporal.yml. */
export const DYNAMIC_CONFIG = {
  // Dispatches an activity directly to the worker that scheduled it, bypassing the task queue.
  'system.enableActivityEagerExecution': true,
  // The default rate limits on polling internal tasks delay every step of a busy run.
  'history.transferProcessorMaxPollRPS': 2000,
  'history.timerProcessorMaxPollRPS': 200,
  // Without it, the server records a run's fairness key and ignores it.
  'matching.enableFairness': true,
  // Priority and fairness apply per partition, and the default of 4 partitions has no benefit on one machine.
  'matching.numTaskqueueReadPartitions': 1,
  'matching.numTaskqueueWritePartitions': 1,
  // Disables the server's requests to temporal.io for new releases.
  'frontend.enableServerVersionCheck': false,
}

/**
 * For the embedded server only, which often runs for 1 to 2 s. By default, completed internal tasks are acknowledged
 * every 30 s, so they would accumulate and be reprocessed on every start.
 */
export const SHORT_LIVED_SERVER_CONFIG = {
  'history.transferProcessorUpdateAckInterval': '500ms',
  'history.timerProcessorUpdateAckInterval': '500ms',
  'history.visibilityProcessorUpdateAckInterval': '500ms',
}

/** The retention period of a closed run. Temporal's default is 1 day. */
export const RETENTION_DAYS = 3650
