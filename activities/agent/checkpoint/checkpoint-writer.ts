import type { Context } from '@temporalio/activity'
import { ActivityCancelledError, ActivityNotFoundError } from '@temporalio/client'
import type { Checkpoint } from '../../../common/protocol/agent-activity.ts'
import type { ActivityCancellation } from '../activity-cancellation.ts'

const TICKS_PER_TIMEOUT = 5
/** The SDK cancels an activity that has not called `Context.heartbeat` within the heartbeat timeout. */
const SDK_HEARTBEATS_FROM_TICK = 3
const WRITE_DELAY_MS = 100

/**
 * Writes an activity's checkpoint to its heartbeat details, which the workflow receives on a timeout.
 *
 * The SDK's heartbeats are throttled and unacknowledged, so writes go directly to the server, serially. The server
 * keeps whichever heartbeat it receives last, and a retry by the SDK, a proxy or the server itself can deliver a copy of
 * any request late. So every heartbeat must be safe to recover from, and is one of two kinds:
 *
 * - A non-burst heartbeat. No side effect starts in this activity unless its intent is in that heartbeat.
 * - A burst heartbeat, which has `effectsMayFollow` and makes the workflow treat all later side effects as uncertain.
 */
export class CheckpointWriter {
  private readonly context: Context
  private readonly snapshot: () => Promise<Checkpoint | undefined>
  private readonly cancellation: Pick<ActivityCancellation, 'requestCancellation' | 'abort'>
  /** The last write failed, so the activity should return its steps to the workflow. */
  isFailing = false
  private queue: Promise<boolean> = Promise.resolve(true)
  private isQueued = false
  private lastSent?: Checkpoint
  private acknowledgedLength = 0
  private writeTimer?: NodeJS.Timeout
  private tickCount = 0
  private isStopped = false
  private isTicking = false
  private effectsMayFollow = false
  /** The transcript length in the first non-burst heartbeat, beyond which no intent is safe. */
  private maxIntentLength = Infinity
  private readonly timer: NodeJS.Timeout

  constructor(
    context: Context,
    snapshot: () => Promise<Checkpoint | undefined>,
    cancellation: Pick<ActivityCancellation, 'requestCancellation' | 'abort'>,
  ) {
    this.context = context
    this.snapshot = snapshot
    this.cancellation = cancellation
    this.timer = setInterval(() => this.tick(), (context.info.heartbeatTimeoutMs ?? 0) / TICKS_PER_TIMEOUT)
  }

  /** The activity has sent only heartbeats with `effectsMayFollow`. */
  get isInBurst(): boolean {
    return this.lastSent?.effectsMayFollow === true
  }

  /** Resolves to true once the server has stored every step added so far. */
  writeCheckpoint({ effectsMayFollow = false } = {}): Promise<boolean> {
    this.effectsMayFollow = effectsMayFollow && (this.effectsMayFollow || !this.isQueued)
    if (!this.isQueued) {
      this.isQueued = true
      this.queue = this.queue.then(() => this.send())
    }
    return this.queue
  }

  /** Resolves to true once the server has the first `length` steps. Sends nothing if a pending write includes them. */
  async flushUpTo(length: number): Promise<boolean> {
    if (this.acknowledgedLength < length) await this.queue
    return this.acknowledgedLength >= length || this.writeCheckpoint()
  }

  /** Schedules a background write. If the model replies before the delay elapses, one write covers two turns. */
  scheduleWrite(minDelayMs = 0): void {
    this.writeTimer ??= setTimeout(() => void this.writeCheckpoint(), Math.max(minDelayMs, WRITE_DELAY_MS))
  }

  /** Whether no heartbeat that was sent can erase an intent within the first `length` steps. */
  canRecordIntent(length: number): boolean {
    return length <= this.maxIntentLength
  }

  /**
   * Called when a model call or a tool starts. Until then the activity may be preparing a side effect, which a non-burst
   * heartbeat would postpone, so periodic heartbeats wait as long as the timeout allows.
   */
  startTicking(): void {
    this.isTicking = true
    if (this.isInBurst) this.scheduleWrite()
  }

  stop(): void {
    this.isStopped = true
    clearInterval(this.timer)
    clearTimeout(this.writeTimer)
  }

  private tick(): void {
    if (++this.tickCount < SDK_HEARTBEATS_FROM_TICK && !this.isTicking) return
    // A blocked write must not let the SDK's heartbeat timer expire.
    this.heartbeatSdk()
    void this.writeCheckpoint()
  }

  private heartbeatSdk(): void {
    if (this.tickCount < SDK_HEARTBEATS_FROM_TICK) return
    this.limitIntentLength()
    this.context.heartbeat(this.lastSent)
  }

  private limitIntentLength(): void {
    this.maxIntentLength = Math.min(this.maxIntentLength, this.lastSent?.length ?? 0)
  }

  private async send(): Promise<boolean> {
    this.isQueued = false
    clearTimeout(this.writeTimer)
    this.writeTimer = undefined
    if (this.isStopped) return false
    const { info, client } = this.context
    const { effectsMayFollow } = this
    try {
      const checkpoint = await this.snapshot()
      const continuesBurst = checkpoint && effectsMayFollow && this.maxIntentLength === Infinity
      this.lastSent = continuesBurst ? { ...checkpoint, effectsMayFollow } : checkpoint
      if (!continuesBurst) this.limitIntentLength()
      this.heartbeatSdk()
      await client.activity.heartbeat(info.taskToken, this.lastSent, {
        serializationContext: {
          type: 'activity',
          namespace: info.namespace,
          activityId: info.activityId,
          workflowId: info.workflowExecution?.workflowId,
          isLocal: false,
        },
      })
      this.acknowledgedLength = this.lastSent?.length ?? 0
      this.isFailing = false
    } catch (error) {
      this.isFailing = true
      // Once the SDK has delivered a cancellation request, it aborts every request of `client` before it is sent.
      if (error instanceof ActivityCancelledError || this.context.cancellationDetails?.cancelRequested)
        this.cancellation.requestCancellation()
      // The workflow has continued without this attempt.
      if (error instanceof ActivityNotFoundError) this.cancellation.abort()
    }
    return !this.isFailing
  }
}
