import { consumeRetry } from '../../../dist/workflows/agent/retry'

const TRANSIENT = { kind: 'provider', code: 'PROVIDER_ERROR', message: '', retryable: true } as const

/** Retries until the attempts are exhausted. */
function retryUntilExhausted(maxAttempts) {
  const conversation: any = { failures: 0, retries: 0, workedMs: 0 }
  let attemptCount = 0
  for (
    let delayMs: number | undefined = 0;
    delayMs !== undefined;
    delayMs = consumeRetry(conversation, TRANSIENT, maxAttempts)
  ) {
    conversation.workedMs += delayMs
    attemptCount++
  }
  return { attemptCount, minutes: Math.floor(conversation.workedMs / 60_000) }
}

test('a transient error is retried for 15 minutes by default', () => {
  expect(retryUntilExhausted(undefined).minutes).toBe(15)
})

test('maxModelAttempts overrides the 15-minute default', () => {
  expect(retryUntilExhausted(3)).toEqual({ attemptCount: 3, minutes: 0 })
  expect(retryUntilExhausted(100).attemptCount).toBe(100)
})
