import { isCancellation, workflowInfo } from '@temporalio/workflow'
import { getEndCode } from '../../common/conversation/agent-result.ts'
import type { NotRegistered } from '../../common/protocol/agent-activity.ts'
import type { RunSnapshot } from '../../common/protocol/run-snapshot.ts'
import type { EndCode, RunEnd } from '../../common/protocol/workflow-events.ts'
import { getBackoffMs } from '../../common/util/async.ts'
import type { ErrorInfo } from '../../common/util/errors.ts'
import { ActivityLimiter } from '../concurrency/activity-limiter.ts'
import { ConditionVariable } from '../concurrency/condition-variable.ts'
import type { EventLog } from './event-log.ts'

type Snapshot = Pick<RunSnapshot, 'paused' | 'halt' | 'error'>

const FAILURE_PRECEDENCE: EndCode[] = ['budget_exhausted', 'timeout', 'rejected', 'error']
const REGISTRATION_BACKOFF = { initialMs: 250, factor: 4, maxMs: 300_000 }

/** Whether the run may continue: its pause, its halt, its failure, and the workers that it waits for. */
export class RunControl {
  readonly limiter = new ActivityLimiter()
  /** Conversations that wait for the end of a backoff. */
  readonly backoffs = new ConditionVariable()
  /** Conversations that wait for the end of a pause. */
  readonly resumed = new ConditionVariable()
  /** What no worker has registered, by the id of the caller that needs it. */
  readonly unregistered = new Map<string, string>()
  onHalt?: () => void
  private readonly events: EventLog
  private readonly state: Snapshot
  private readonly registrationRetries = new ConditionVariable()

  constructor({ paused, halt, error }: Snapshot, events: EventLog) {
    this.state = { paused, halt, error }
    this.events = events
  }

  get isPaused(): boolean {
    return this.state.paused === true
  }

  get isHalted(): boolean {
    return this.state.halt !== undefined
  }

  get isCancelled(): boolean {
    return this.state.halt?.code === 'cancelled'
  }

  /** How the run would end now. */
  getRunEnd(): RunEnd {
    const { halt, error } = this.state
    return halt ?? (error ? { code: getEndCode(error), error } : { code: 'ok' })
  }

  /** Whether only a person or a deploy can make the run continue. */
  isSuspended(pendingApprovalCount: number): boolean {
    const pausedCount = this.resumed.size + (this.isPaused ? this.backoffs.size : 0)
    const isWaiting = pendingApprovalCount + this.unregistered.size + pausedCount > 0
    return isWaiting && !this.limiter.isBusy && (this.backoffs.size === 0 || this.isPaused)
  }

  /** The first failure gives the run its status, unless a later one has a more specific end code. */
  recordFailure(error: ErrorInfo): void {
    const getRank = (each: ErrorInfo): number => FAILURE_PRECEDENCE.indexOf(getEndCode(each))
    if (!this.state.error || getRank(error) < getRank(this.state.error)) this.state.error = error
  }

  /** Starts no more tasks. Those in progress finish, unless they need a person or the run is cancelled. */
  halt(end: RunEnd): void {
    if (!this.state.halt || end.code === 'cancelled') this.state.halt = end
    this.onHalt?.()
    this.registrationRetries.wakeAll()
    if (!this.isCancelled) return
    this.limiter.close()
    this.backoffs.wakeAll()
    this.resumed.wakeAll()
  }

  pause(): void {
    this.state.paused = true
    this.events.record({ type: 'paused' })
  }

  /** Ends a pause, and retries what no worker had. With `taskQueue`, the run migrates to that queue. */
  resume(taskQueue: string | undefined): void {
    if (this.isPaused) this.events.record({ type: 'unpaused' })
    if (taskQueue) this.events.record({ type: 'resumed' })
    this.state.paused = undefined
    this.resumed.wakeAll()
    if (taskQueue && taskQueue !== (this.limiter.nextTaskQueue ?? workflowInfo().taskQueue))
      this.limiter.migrateTo(taskQueue)
    this.unregistered.clear()
    this.registrationRetries.wakeAll()
  }

  /** Runs an activity that has no checkpoint, again if the run migrates. Returns `undefined` if the run halts first. */
  async invokeActivity<Result extends { type: string }>(
    callerId: string,
    inputBytes: number,
    start: () => Promise<Result | NotRegistered>,
    runsAfterHalt = false,
  ): Promise<Result | undefined> {
    while (runsAfterHalt ? !this.isCancelled : !this.isHalted) {
      try {
        return await this.retryUntilRegistered<Result>(callerId, () => this.limiter.run(inputBytes, start))
      } catch (error) {
        if (!isCancellation(error)) throw error
      }
    }
    return undefined
  }

  /** Repeats `attempt` until it reaches a worker that has what it needs. Returns `undefined` if the run halts first. */
  async retryUntilRegistered<Result extends { type: string }>(
    callerId: string,
    attempt: () => Promise<Result | NotRegistered | undefined>,
  ): Promise<Result | undefined> {
    for (let missCount = 0; ; missCount++) {
      const result = await attempt()
      if (!result || !isNotRegistered(result)) return result
      if (this.isHalted) return undefined
      // One miss is usual during a rolling deploy, so only the second is reported.
      if (missCount > 0) this.unregistered.set(callerId, result.what)
      await this.registrationRetries.wait(getBackoffMs(missCount, REGISTRATION_BACKOFF))
      this.unregistered.delete(callerId)
    }
  }

  toSnapshot(): Snapshot {
    return this.state
  }
}

function isNotRegistered(result: { type: string }): result is NotRegistered {
  return result.type === 'missing'
}
