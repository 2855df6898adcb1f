import { type Connection, defaultGrpcRetryOptions, isGrpcServiceError } from '@temporalio/client'
import { retryOnError } from '../../platform/concurrency.ts'
import { assertWellFormedRequest } from './temporal-strings.ts'

type Method = (request: unknown) => Promise<unknown>

/**
 * Validates each request and retries it with the SDK's retry policy until `closed` aborts. The SDK's interceptor would
 * retry on the closed channel, which throws an uncatchable error.
 */
export function retryRequests(service: Connection['workflowService'], closed: AbortSignal): void {
  const { retryableDecider, delayFunction } = defaultGrpcRetryOptions()
  const getDelayMs = (error: unknown, attemptCount: number): number | undefined =>
    isGrpcServiceError(error) && retryableDecider(attemptCount, error) ? delayFunction(attemptCount, error) : undefined
  const methods = service as unknown as Record<string, Method>
  for (const [name, send] of Object.entries(methods)) {
    methods[name] = async (request) => {
      assertWellFormedRequest(request)
      return retryOnError(() => send(request), getDelayMs, closed)
    }
  }
}
