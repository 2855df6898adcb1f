/** The run's concurrency limit. Callers of `acquire`, such as a task whose approval has come, go before new tasks. */
export class Semaphore {
  limit = 1
  /** Called when a permit is free and no caller of `acquire` waits for it. */
  onAvailable?: () => void
  private acquiredCount = 0
  private readonly waiters: (() => void)[] = []

  tryAcquire(): boolean {
    if (this.acquiredCount >= this.limit) return false
    this.acquiredCount++
    return true
  }

  async acquire(): Promise<void> {
    if (!this.tryAcquire()) await new Promise<void>((resolve) => this.waiters.push(resolve))
  }

  release(): void {
    const wakeNext = this.waiters.shift()
    if (wakeNext) {
      wakeNext()
    } else {
      this.acquiredCount--
      this.onAvailable?.()
    }
  }

  /** Releases the caller's permit until `promise` resolves, so that what it waits for cannot deadlock on a permit. */
  async releaseWhile<Result>(promise: Promise<Result>): Promise<Result> {
    this.release()
    const result = await promise
    await this.acquire()
    return result
  }

  /** Runs `job` concurrently for each of `items`, each under its own permit. */
  runEach<Item, Result>(items: Item[], job: (item: Item, index: number) => Promise<Result>): Promise<Result[]> {
    return Promise.all(
      items.map(async (item, index) => {
        await this.acquire()
        return job(item, index).finally(() => this.release())
      }),
    )
  }
}
