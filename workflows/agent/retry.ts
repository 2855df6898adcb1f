import type { ConversationState } from '../../common/protocol/run-snapshot.ts'
import type { TaskSpec } from '../../common/tasks/task-spec.ts'
import { getBackoffMs } from '../../common/util/async.ts'
import type { ErrorInfo } from '../../common/util/errors.ts'

const MAX_BACKOFF_MS = 30_000
/** How long transient errors are retried for an agent without `maxModelAttempts`. Pauses and outages do not count. */
const RETRY_WINDOW_MS = 15 * 60_000
/** A server that asks for a longer wait has run out of quota, which is reported as an error. */
const MAX_RETRY_AFTER_MS = 3_600_000

export type TaskRetry = Pick<TaskSpec, 'maxRetries' | 'retryDelayMs' | 'retryBackoff'>

/**
 * Counts `error` against `conversation`. Returns the delay before the next attempt, or `undefined` if none is left.
 * The agent's attempts at one model call are used first, then the task's retries.
 */
export function consumeRetry(
  conversation: Pick<ConversationState, 'failures' | 'failingSince' | 'retries' | 'workedMs'>,
  error: ErrorInfo,
  maxAttempts: number | undefined,
  task: TaskRetry = {},
): number | undefined {
  const retryAfterMs = error.retryAfterMs ?? 0
  if (!error.retryable || retryAfterMs > MAX_RETRY_AFTER_MS) return undefined

  let maxDelayMs = getBackoffMs(conversation.failures++, { initialMs: 500 })
  if (maxAttempts === undefined) conversation.failingSince ??= conversation.workedMs
  const isExhausted =
    maxAttempts === undefined
      ? conversation.workedMs - (conversation.failingSince ?? 0) >= RETRY_WINDOW_MS
      : conversation.failures >= maxAttempts
  // A handler is the user's code, so only its task's `maxRetries` lets it run again.
  if (isExhausted || error.code === 'HANDLER_FAILED') {
    if (conversation.retries >= (task.maxRetries ?? 0)) return undefined
    conversation.failures = 0
    conversation.failingSince = undefined
    maxDelayMs = getBackoffMs(conversation.retries++, {
      initialMs: task.retryDelayMs ?? 1000,
      factor: task.retryBackoff,
    })
  }
  return Math.max(retryAfterMs, Math.round(Math.min(maxDelayMs, MAX_BACKOFF_MS) * (0.5 + Math.random() / 2)))
}
