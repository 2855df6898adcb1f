import type { Json } from '../../common/conversation/messages.ts'
import type { Transcript } from '../../common/conversation/transcript.ts'
import type { ActivityExit, AgentActivityInput } from '../../common/protocol/agent-activity.ts'
import type { MemoryView } from '../../common/protocol/history-reader.ts'
import type { AgentManifest, TeamManifest } from '../../common/protocol/team-manifest.ts'
import type { HandlerResult } from '../../common/team/commands.ts'
import type { Awaitable } from '../../common/util/async.ts'
import { getHeartbeatByteLimit } from '../../common/util/limits.ts'
import type { RateLimiter } from '../models/routing.ts'
import type { Agent, Team } from '../team.ts'
import type { ToolContext } from '../tools/define-tool.ts'
import type { ActivityCancellation } from './activity-cancellation.ts'
import type { CheckpointWriter } from './checkpoint/checkpoint-writer.ts'
import type { StepBuffer } from './checkpoint/step-buffer.ts'
import type { StreamBuffer } from './checkpoint/stream-buffer.ts'
import type { ToolOutcome } from './tool-calls/tool-outcome.ts'
import type { UsageTracker } from './usage-tracker.ts'

/** An activity yields after about this duration, so that it never delays continue-as-new for long. */
const MAX_AGE_MS = 30_000

/** The state and dependencies of the agent loop for one activity. */
export interface AgentActivityContext {
  runId: string
  readMemory(version: number): Promise<MemoryView>
  input: AgentActivityInput
  team: Team
  agent: Agent
  driver: AgentDriver
  /** The team and agent manifests that the run recorded. */
  recorded: { team: TeamManifest; agent: AgentManifest }
  transcript: Transcript
  steps: StepBuffer
  checkpointWriter: CheckpointWriter
  usageTracker: UsageTracker
  streamBuffer?: StreamBuffer
  rateLimiter: RateLimiter
  /** The recovery epoch `AgentActivityInput.doubt`, combined with that of any reset of the current execution. */
  recoveryEpoch?: string
  startedAt: number
  /** See `ActivityCancellation` for `yieldSignal` and `abortSignal`. */
  yieldSignal: AbortSignal
  abortSignal: AbortSignal
  cancellation: Pick<ActivityCancellation, 'activeEffectCount' | 'isCancellationRequested'>
}

/** What differs between a model agent, a code agent and an external agent. The loop, gates and recovery are shared. */
export interface AgentDriver {
  /** An answer without text is an error. */
  requiresText: boolean
  /** Adds the next reply to the transcript. Returns an exit if the activity must end without one. */
  runTurn(activity: AgentActivityContext): Awaitable<ActivityExit | undefined>
  /** These two replace the tool's `preview` and `execute`, for a driver whose calls need the transcript. */
  previewCall?(activity: AgentActivityContext): string | undefined
  executeCall?(activity: AgentActivityContext, context: ToolContext): Promise<ToolOutcome>
  /** The structured output of an agent that has no `outputSchema`. */
  getStructuredOutput?(activity: AgentActivityContext): Json | undefined
  /** The writes and messages that the workflow applies once the agent has answered. */
  listHandlerResults?(activity: AgentActivityContext): HandlerResult[]
}

/** The size and age limits apply only after the first step, so that every activity makes progress. */
export function shouldYield({
  yieldSignal,
  checkpointWriter,
  steps,
  input,
  startedAt,
  cancellation,
}: AgentActivityContext): boolean {
  if (yieldSignal.aborted || checkpointWriter.isFailing || cancellation.isCancellationRequested) return true
  if (steps.isEmpty) return false
  return steps.inlineBytes > getHeartbeatByteLimit(input.width) || performance.now() - startedAt > MAX_AGE_MS
}
