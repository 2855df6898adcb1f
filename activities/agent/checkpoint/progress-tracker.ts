import type { Context } from '@temporalio/activity'
import type { Call } from '../../../common/conversation/transcript.ts'
import type { AgentActivityInput, Checkpoint, LocalStreams } from '../../../common/protocol/agent-activity.ts'
import { getHeartbeatByteLimit, getStreamCharLimit } from '../../../common/util/limits.ts'
import type { ActivityCancellation } from '../activity-cancellation.ts'
import { UsageTracker } from '../usage-tracker.ts'
import { CheckpointWriter } from './checkpoint-writer.ts'
import type { StepBuffer } from './step-buffer.ts'
import { StreamBuffer } from './stream-buffer.ts'

/** A heartbeat may exceed its byte limit by this factor before its steps move to the large-value store. */
const HEARTBEAT_SIZE_TOLERANCE = 1.25
/** The stream write interval per concurrent activity, since a run's heartbeats are written serially. */
const STREAM_MS_PER_ACTIVITY = 20

/** Reports an activity's progress to the workflow and to stream subscribers. */
export class ProgressTracker {
  private readonly input: AgentActivityInput
  readonly checkpointWriter: CheckpointWriter
  readonly usageTracker: UsageTracker
  readonly streamBuffer?: StreamBuffer
  readonly startedAt = performance.now()
  /** Undefined until the transcript has been loaded. */
  steps?: StepBuffer
  private readonly stream?: ReturnType<LocalStreams['open']>

  constructor(
    context: Context,
    runId: string,
    input: AgentActivityInput,
    streams: LocalStreams,
    cancellation: ActivityCancellation,
  ) {
    this.input = input
    const byteLimit = getHeartbeatByteLimit(input.width)
    const id = { frame: input.frame.id, stretch: input.stretch }
    const buildHeartbeat = async (): Promise<Checkpoint | undefined> => {
      const checkpoint = await this.buildCheckpoint(byteLimit * HEARTBEAT_SIZE_TOLERANCE)
      return checkpoint && this.streamBuffer
        ? { ...checkpoint, live: { ...id, draft: this.streamBuffer.snapshot(getStreamCharLimit(input.width)) } }
        : checkpoint
    }
    this.usageTracker = new UsageTracker(input.budget)
    this.checkpointWriter = new CheckpointWriter(context, buildHeartbeat, cancellation)
    if (!input.stream) return

    this.stream = streams.open(runId, () => ({
      ...id,
      steps: this.steps?.packed ?? [],
      draft: this.streamBuffer?.snapshot(),
    }))
    this.streamBuffer = new StreamBuffer(() => {
      this.stream?.notify()
      this.checkpointWriter.scheduleWrite(input.width * STREAM_MS_PER_ACTIVITY)
    })
  }

  /** Reads the steps and the usage in one synchronous block, so that they are consistent. */
  async buildCheckpoint(maxBytes: number): Promise<Checkpoint | undefined> {
    const { steps } = this
    if (!steps) return undefined
    while (steps.inlineBytes > maxBytes) await steps.storeInline(maxBytes)
    const { transcript } = steps
    const { length, head } = transcript
    const ms = Math.round(performance.now() - this.startedAt)
    return {
      steps: steps.packed,
      length,
      head,
      turns: transcript.turns,
      ms,
      ...this.usageTracker.totals,
      notices: steps.notices,
      hasEffects: transcript.calls.some((call) => mayHaveHadEffect(call, this.input)) || undefined,
      hasRejection: transcript.calls.some(({ result }) => result?.isRejected) || undefined,
    }
  }

  notifyStepAdded(): void {
    this.stream?.notify()
  }

  close(): void {
    this.checkpointWriter.stop()
    this.stream?.close()
  }
}

/** A tool that failed may have had a partial effect. A code agent's handler that threw counts as having had none. */
function mayHaveHadEffect({ startCount, result }: Call, { code }: AgentActivityInput): boolean {
  return result?.isOutcomeUnknown === true || (startCount > 0 && !(code && result?.isError))
}
