import { CancellationScope, isCancellation, workflowInfo } from '@temporalio/workflow'
import { LARGE_PAYLOAD_BYTES } from '../../common/util/limits.ts'
import { ConditionVariable, runAfterDelay } from './condition-variable.ts'

/** Temporal requires a timeout of every activity. Heartbeats bound the ones that have this. */
export const YEAR_MS = 365 * 24 * 3_600_000

const MiB = 1024 * 1024
/** All commands of one workflow task travel in one request, which Temporal caps at 4 MiB. */
const MAX_COMMAND_BYTES_PER_TASK = 2 * MiB
/** How long continue-as-new waits for the activities in flight before it lets other activities start beside them. */
const DRAIN_TIMEOUT_MS = 3000
/** Past these, no activity starts until continue-as-new. Temporal terminates a run at 51,200 events or 50 MiB. */
const MAX_HISTORY_EVENTS = 15_000
const MAX_HISTORY_BYTES = 20 * MiB

/** Every activity starts here, so that a run stays within Temporal's limits and can drain for continue-as-new. */
export class ActivityLimiter {
  inFlightCount = 0
  /** Continues as new sooner than the server suggests. */
  maxHistoryEvents = Infinity
  /** The task queue of the next execution, while the run migrates. */
  nextTaskQueue?: string
  onStart?: () => void
  private readonly scope = new CancellationScope()
  private lastActivityScope?: CancellationScope
  private readonly capacity = new ConditionVariable()
  private isClosed = false
  /** Without this, a low `maxHistoryEvents` would continue as new for ever without running an activity. */
  private hasRunActivity = false
  private drainState: 'not started' | 'waiting' | 'timed out' = 'not started'
  /** The commands of the current workflow task, which `historyLength` identifies. */
  private batch = { historyLength: 0, bytes: 0, hasTimer: false }

  get isBusy(): boolean {
    return this.inFlightCount > 0 || this.capacity.size > 0 || this.isContinueAsNewDue
  }

  get isContinueAsNewDue(): boolean {
    const { continueAsNewSuggested, historyLength } = workflowInfo()
    const isFull = continueAsNewSuggested || (this.hasRunActivity && historyLength >= this.maxHistoryEvents)
    return !this.isClosed && (isFull || this.nextTaskQueue !== undefined)
  }

  /** Calls `start` once the run has capacity for `inputBytes`. Returns `undefined` if the run is cancelled first. */
  async run<Result>(inputBytes: number, start: () => Promise<Result>): Promise<Result | undefined> {
    while (!this.isClosed && !(this.hasHistoryCapacity() && this.reserveCommandBytes(inputBytes)))
      await this.capacity.wait()
    if (this.isClosed) return undefined
    this.inFlightCount++
    this.onStart?.()
    try {
      return await this.scope.run(start)
    } finally {
      this.inFlightCount--
      this.hasRunActivity = true
    }
  }

  /** Runs the activity that ends an execution. Returns `undefined` if the run migrates or is cancelled meanwhile. */
  async runLast<Result>(start: () => Promise<Result>): Promise<Result | undefined> {
    this.lastActivityScope = new CancellationScope()
    try {
      return await this.lastActivityScope.run(start)
    } catch (error) {
      if (isCancellation(error)) return undefined
      throw error
    }
  }

  /** Cancels the activities in flight, because the old task queue may have no worker left to run them. */
  migrateTo(taskQueue: string): void {
    this.nextTaskQueue = taskQueue
    this.scope.cancel()
    this.lastActivityScope?.cancel()
  }

  close(): void {
    this.isClosed = true
    this.scope.cancel()
    this.lastActivityScope?.cancel()
    this.capacity.wakeAll()
  }

  private hasHistoryCapacity(): boolean {
    if (!this.isContinueAsNewDue) return true
    const { historyLength, historySize } = workflowInfo()
    const isAtHardLimit = historyLength > MAX_HISTORY_EVENTS || historySize > MAX_HISTORY_BYTES
    if (this.inFlightCount === 0 || this.nextTaskQueue || isAtHardLimit) return false
    if (this.drainState === 'not started') {
      this.drainState = 'waiting'
      runAfterDelay(DRAIN_TIMEOUT_MS, () => {
        this.drainState = 'timed out'
        this.capacity.wakeAll()
      })
    }
    return this.drainState === 'timed out'
  }

  private reserveCommandBytes(bytes: number): boolean {
    const { historyLength } = workflowInfo()
    if (this.batch.historyLength !== historyLength) this.batch = { historyLength, bytes: 0, hasTimer: false }
    if (this.batch.bytes + bytes <= MAX_COMMAND_BYTES_PER_TASK) {
      this.batch.bytes += bytes
      return true
    }
    // The timer causes another workflow task, which has a new allowance.
    if (!this.batch.hasTimer) runAfterDelay(1, () => this.capacity.wakeAll())
    this.batch.hasTimer = true
    return false
  }
}

/** Returns an upper bound: a UTF-16 unit takes at most 3 bytes, and a large input travels as a reference. */
export function estimateCommandBytes(input: unknown): number {
  return Math.min(JSON.stringify(input).length * 3, LARGE_PAYLOAD_BYTES)
}
