import type { RunSnapshot } from '../../common/protocol/run-snapshot.ts'
import type { Semaphore } from './semaphore.ts'

type Snapshot = Pick<RunSnapshot, 'turns'>

/** One FIFO mutex for each key. The queues are part of the snapshot, so continue-as-new keeps their order. */
export class KeyedMutex {
  private readonly queues: Map<string, string[]>
  private readonly semaphore: Semaphore
  private readonly waiters = new Map<string, () => void>()

  constructor({ turns }: Snapshot, semaphore: Semaphore) {
    this.queues = new Map(turns)
    this.semaphore = semaphore
  }

  /** Resolves when `ownerId` is first in the queue of `key`. The caller's permit is released while it waits. */
  async acquire(key: string, ownerId: string): Promise<void> {
    const queue = this.queues.getOrInsert(key, [])
    if (!queue.includes(ownerId)) queue.push(ownerId)
    if (queue[0] !== ownerId)
      await this.semaphore.releaseWhile(new Promise<void>((wake) => this.waiters.set(ownerId, wake)))
  }

  release(key: string, ownerId: string): void {
    const queue = this.queues.get(key) ?? []
    if (queue.includes(ownerId)) queue.splice(queue.indexOf(ownerId), 1)
    const [nextId = ''] = queue
    this.waiters.get(nextId)?.()
    this.waiters.delete(nextId)
  }

  toSnapshot(): Snapshot {
    return { turns: [...this.queues] }
  }
}
