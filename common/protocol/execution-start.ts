/** Temporal's start attributes of an execution. The workflow and the history reader both have these fields. */
export interface ExecutionStart {
  continuedFromExecutionRunId?: string | null
  attempt?: number | null
  cronSchedule?: string | null
}

/**
 * Whether the execution comes from a continue-as-new, so that its second argument is the run's own state snapshot.
 * A retry and a cron iteration also name a previous execution, but they repeat the caller's arguments. A
 * continue-as-new resets `attempt` to 1 and drops `cronSchedule`.
 */
export function isContinuation(start: ExecutionStart): boolean {
  return Boolean(start.continuedFromExecutionRunId) && !isRetry(start) && !start.cronSchedule
}

/** Whether a workflow retry policy started the execution, after an attempt whose side effects it has no record of. */
export function isRetry({ attempt }: ExecutionStart): boolean {
  return (attempt ?? 1) > 1
}
