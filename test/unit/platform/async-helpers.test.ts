import { getEventListeners } from 'node:events'
import { getBackoffMs } from '../../../dist/common/util/async'
import { KeyedQueue, retryOnError } from '../../../dist/platform/concurrency'
import { runWithTimeout, waitWithTimeout } from '../../../dist/platform/timeouts'

const pending = new Promise(() => {})

describe('runWithTimeout', () => {
  test('a timeout rejects and aborts the signal of work that never settles', async () => {
    const error = new Error('timeout')
    let received
    const work = (signal) => {
      received = signal
      return pending
    }
    await expect(runWithTimeout(work, { timeoutMs: 1, createTimeoutError: () => error })).rejects.toBe(error)
    expect(received.reason).toBe(error)
  })

  test('an abort rejects with its reason, even if the work rejects with another error', async () => {
    const controller = new AbortController()
    const work = (signal) => new Promise((_, reject) => signal.addEventListener('abort', () => reject('other')))
    const result = runWithTimeout(work, { signal: controller.signal })
    controller.abort('reason')
    await expect(result).rejects.toBe('reason')
  })

  test('an aborted signal prevents the call', async () => {
    let callCount = 0
    await expect(runWithTimeout(() => callCount++, { signal: AbortSignal.abort('reason') })).rejects.toBe('reason')
    expect(callCount).toBe(0)
  })

  test('a result leaves no listener on the signal', async () => {
    const { signal } = new AbortController()
    expect(await runWithTimeout(() => 1, { signal, timeoutMs: 600_000 })).toBe(1)
    expect(getEventListeners(signal, 'abort')).toEqual([])
  })
})

test('waitWithTimeout resolves on a timeout and propagates a rejection', async () => {
  await expect(waitWithTimeout(pending, 1)).resolves.toBeUndefined()
  await expect(waitWithTimeout(Promise.reject('error'), 600_000)).rejects.toBe('error')
})

test('retryOnError rethrows the first error that gets no delay', async () => {
  let callCount = 0
  const result = retryOnError(
    () => Promise.reject(++callCount),
    (_, attemptCount) => (attemptCount < 3 ? 0 : undefined),
  )
  await expect(result).rejects.toBe(3)
})

test('KeyedQueue serializes calls for each key independently, also after a rejection', async () => {
  const queue = new KeyedQueue()
  const first = Promise.withResolvers()
  const order = []
  const failed = queue.run('a', () => first.promise).catch(() => {})
  const second = queue.run('a', async () => order.push('a'))
  await queue.run('b', async () => order.push('b'))
  first.reject(new Error('failed'))
  await Promise.all([failed, second])
  expect(order).toEqual(['b', 'a'])
})

test('getBackoffMs grows by its factor up to maxMs', () => {
  const backoff = { initialMs: 250, factor: 4, maxMs: 5000 }
  expect([0, 1, 2, 3].map((retryCount) => getBackoffMs(retryCount, backoff))).toEqual([250, 1000, 4000, 5000])
})
