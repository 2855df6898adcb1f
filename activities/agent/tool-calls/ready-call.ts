import type { JsonObject } from '../../../common/conversation/messages.ts'
import type { Call } from '../../../common/conversation/transcript.ts'
import type { ApprovalSummary } from '../../../common/protocol/approvals.ts'
import { hashJson } from '../../../common/util/hash.ts'
import type { EngineToolContext, Tool } from '../../tools/define-tool.ts'
import type { AgentActivityContext } from '../activity-context.ts'
import type { ToolOutcome } from './tool-outcome.ts'
import { findEarlierUnknownOutcome, hasUnknownOutcomeInInitialMessages } from './unknown-outcomes.ts'

export interface ReadyCall {
  type: 'ready'
  call: Call
  /** The call ID, derived from its conversation, turn and index. */
  id: string
  tool: Tool
  /** The arguments as the model, or a reviewer, wrote them. */
  rawInput: JsonObject
  /** The arguments after validation. */
  input: unknown
}

/** The call gets this result without running, and the run continues. */
export type ResolvedCall = { type: 'resolved'; call: Call; outcome: ToolOutcome }
export type AwaitingApproval = { type: 'held'; request: ApprovalSummary }

export function createErrorResult(call: Call, message: string, reason?: string): ResolvedCall {
  return {
    type: 'resolved',
    call,
    outcome: { output: reason ? `${message} Reason: ${reason}` : message, isError: true },
  }
}

/** Creates the result of a call rejected by a gate or a reviewer. The turn's later side effects are then skipped. */
export function rejectCall(call: Call, message: string, reason?: string): ResolvedCall {
  const answered = createErrorResult(call, message, reason)
  answered.outcome.isRejected = true
  return answered
}

export function getCallId({ input }: AgentActivityContext, { turn, index }: Call): string {
  return `${input.frame.id}.${turn}.${index + 1}`
}

export function buildToolContext(
  activity: AgentActivityContext,
  ready: ReadyCall,
  getSignal: () => AbortSignal,
): EngineToolContext {
  const { id, call, rawInput } = ready
  const original = findEarlierUnknownOutcome(activity.transcript, call.use.name, rawInput)
  const { runId, input, team, agent } = activity
  return {
    runId,
    teamName: team.name,
    agentName: input.agent,
    taskId: input.task ?? input.frame.id,
    toolCallId: id,
    isRepeat:
      call.startCount > 1 ||
      (activity.recoveryEpoch ?? call.missingCheckpoint ?? original) !== undefined ||
      hasUnknownOutcomeInInitialMessages(activity.transcript, call.use.name, rawInput),
    cwd: agent.cwd,
    dataDir: team.dataDir,
    credentials: agent.credentials,
    findLastCallId(toolNames) {
      const last = activity.transcript.calls.findLast(
        ({ use, result }) => result && !result.isError && toolNames.includes(use.name),
      )
      return last && getCallId(activity, last)
    },
    // Computed lazily, because each of these getters costs more than most tool calls.
    get idempotencyKey() {
      return hashJson([runId, original ? getCallId(activity, original) : id, call.use.name, rawInput])
    },
    get abortSignal() {
      return getSignal()
    },
  }
}
