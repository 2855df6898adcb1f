import fc from 'fast-check'
import { KeyedMutex } from '../../../workflows/concurrency/keyed-mutex'
import { Semaphore } from '../../../workflows/concurrency/semaphore'

const flushMicrotasks = () => new Promise(setImmediate)
const createSemaphore = (limit) => Object.assign(new Semaphore(), { limit })

test('every job runs within the concurrency limit', async () => {
  const property = fc.asyncProperty(
    fc.scheduler(),
    fc.integer({ min: 1, max: 4 }),
    fc.nat(12),
    async (scheduler, limit, jobCount) => {
      let runningCount = 0
      let peakCount = 0
      const items = Array.from({ length: jobCount }, (_, index) => index)
      const results = createSemaphore(limit).runEach(items, async (item) => {
        peakCount = Math.max(peakCount, ++runningCount)
        await scheduler.schedule(Promise.resolve())
        runningCount--
        return item
      })
      expect(await scheduler.waitFor(results)).toEqual(items)
      expect(peakCount).toBe(Math.min(limit, jobCount))
    },
  )
  await fc.assert(property, { seed: 1, numRuns: 50 })
})

test('a released permit goes to a waiter before onAvailable is called', async () => {
  const semaphore = createSemaphore(1)
  semaphore.onAvailable = jest.fn()
  await semaphore.acquire()
  const waiter = semaphore.acquire()
  semaphore.release()
  await waiter
  expect(semaphore.onAvailable).not.toHaveBeenCalled()
  expect(semaphore.tryAcquire()).toBe(false)
  semaphore.release()
  expect(semaphore.onAvailable).toHaveBeenCalledTimes(1)
})

test('a parent that waits for its children does not deadlock on the only permit', async () => {
  const semaphore = createSemaphore(1)
  await semaphore.acquire()
  const startChildren = Promise.resolve().then(() => semaphore.runEach([1, 2], async (item) => item * 2))
  expect(await semaphore.releaseWhile(startChildren)).toEqual([2, 4])
  expect(semaphore.tryAcquire()).toBe(false)
})

test('a job that fails releases its permit', async () => {
  const semaphore = createSemaphore(1)
  await expect(semaphore.runEach([1], () => Promise.reject(new Error('Failed.')))).rejects.toThrow('Failed.')
  expect(semaphore.tryAcquire()).toBe(true)
})

test('a keyed mutex keeps the order of its snapshot, whichever owner acquires first', async () => {
  const semaphore = createSemaphore(3)
  const mutex = new KeyedMutex({ turns: [['key', ['a', 'b', 'c']]] }, semaphore)
  const owners: string[] = []
  for (const id of ['c', 'b', 'a']) semaphore.tryAcquire() && void mutex.acquire('key', id).then(() => owners.push(id))
  for (const expected of [['a'], ['a', 'b'], ['a', 'b', 'c']]) {
    await flushMicrotasks()
    expect(owners).toEqual(expected)
    mutex.release('key', owners.at(-1)!)
  }
})
