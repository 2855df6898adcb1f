import { CancellationScope, sleep } from '@temporalio/workflow'

/**
 * Lets functions wait until another wakes them. The SDK's `condition` evaluates every waiter on every activation, and
 * would wake them during continue-as-new.
 */
export class ConditionVariable {
  private readonly waiters = new Set<() => void>()

  get size(): number {
    return this.waiters.size
  }

  wait(timeoutMs?: number): Promise<void> {
    return new Promise((resolve) => {
      const wake = (): void => {
        this.waiters.delete(wake)
        resolve()
      }
      this.waiters.add(wake)
      if (timeoutMs !== undefined) runAfterDelay(timeoutMs, wake)
    })
  }

  wakeAll(): void {
    for (const wake of this.waiters) wake()
  }
}

export function runAfterDelay(delayMs: number, action: () => void): void {
  void CancellationScope.nonCancellable(() => sleep(Math.max(1, Math.ceil(delayMs)))).then(action)
}
