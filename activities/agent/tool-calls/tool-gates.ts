import { type Call, getReviewerEdit } from '../../../common/conversation/transcript.ts'
import { type GateVerdict, isToolGated } from '../../../common/protocol/approvals.ts'
import { FermataError } from '../../../common/util/errors.ts'
import { invokeGate } from '../../callbacks/invoke-callback.ts'
import type { Tool } from '../../tools/define-tool.ts'
import type { AgentActivityContext } from '../activity-context.ts'
import { type AwaitingApproval, getCallId, type ReadyCall, type ResolvedCall, rejectCall } from './ready-call.ts'
import { getCallIdentity, requestReview } from './review.ts'

export const CONTENT_CHANGED_MESSAGE =
  'This call did not run, because what it would do has changed since it was approved. Call it again if it is still needed.'

/** Returns the state of a call that awaits a reviewer or that one has rejected. Neither depends on its arguments. */
export function getPendingOrRejectedCall(
  activity: AgentActivityContext,
  call: Call,
  tool: Tool,
): AwaitingApproval | ResolvedCall | undefined {
  const hold = call.approvalRequests.find(({ step }) => step.request.id === getCallId(activity, call))
  if (hold && !hold.verdict) return { type: 'held', request: hold.step.request }
  if (hold?.verdict?.decision !== 'reject') return undefined
  const message = hold.verdict.expired
    ? 'Nobody approved this call in time, so it did not run.'
    : 'A reviewer rejected this call, so it did not run.'
  return denyCall(activity, { call, tool }, message, hold.verdict.reason)
}

/** Evaluates `onToolCall`, and requests a review if one is required. Returns a `ReadyCall` if the call may run. */
export async function evaluateToolGates(
  activity: AgentActivityContext,
  ready: ReadyCall,
): Promise<ReadyCall | AwaitingApproval | ResolvedCall> {
  const { agent, team, recorded, input } = activity
  const { call, tool, id } = ready
  if (getReviewerEdit(call)) return checkEdit(activity, ready)
  let reason: string | undefined
  if (!call.approvalRequests.some((hold) => hold.step.request.id === id)) {
    // The call has started or has an uncertain-effect review, so it has already passed the gates.
    if (call.startCount > 0 || call.approvalRequests.length > 0) return ready

    const rules = [input.approveTools, ...recorded.team.approveTools, ...team.manifest.approveTools]
    const isDeclared = tool.requireApproval || rules.some((rule) => isToolGated(rule, tool))
    const verdict = await invokeToolGate(activity, ready)
    if (verdict?.action === 'deny') return denyCall(activity, ready, 'This call was denied.', verdict.reason)
    if (!isDeclared && verdict?.action !== 'suspend') {
      if (verdict) activity.steps.add({ type: 'allowed', call: call.index })
      if (tool.consequential && input.confirmation === 'needed' && !agent.onToolCall)
        throw createConfirmationError(ready)
      return ready
    }
    reason = verdict?.reason
  }

  const answer = await requestReview(activity, ready, { id, scope: 'tool_call', reason })
  if (answer.type === 'held') return answer
  return answer.type === 'approved' ? ready : rejectCall(call, CONTENT_CHANGED_MESSAGE)
}

/** Evaluates `onToolCall` on a reviewer's edited arguments, as on the model's. */
async function checkEdit(activity: AgentActivityContext, edited: ReadyCall): Promise<ReadyCall | ResolvedCall> {
  const verdict = await invokeToolGate(activity, edited)
  if (verdict?.action === 'deny')
    return denyCall(activity, edited, 'A reviewer changed the arguments, and the call was then denied.', verdict.reason)
  if (verdict) activity.steps.add({ type: 'allowed', call: edited.call.index })
  return edited
}

/** Returns undefined if the agent has no `onToolCall`, or if it has already allowed the call. */
async function invokeToolGate(activity: AgentActivityContext, ready: ReadyCall): Promise<GateVerdict | undefined> {
  const { agent, team, runId } = activity
  if (!agent.onToolCall || ready.call.allowed) return undefined
  const info = { ...getCallIdentity(activity, ready), input: ready.input, runId, toolCallId: ready.id }
  return invokeGate(team, () => agent.onToolCall?.(info))
}

function denyCall(
  { input }: AgentActivityContext,
  { call, tool }: Pick<ReadyCall, 'call' | 'tool'>,
  message: string,
  reason: string | undefined,
): ResolvedCall {
  const answer = rejectCall(call, message, reason)
  if (!input.confirmation || !tool.consequential) return answer
  throw new FermataError('CONFIRMATION_DENIED', `"${tool.name}" needs confirmation. ${answer.outcome.output}`, {
    kind: 'framework',
  })
}

function createConfirmationError({ tool }: ReadyCall): FermataError {
  return new FermataError(
    'CONFIRMATION_REQUIRED',
    `"${tool.name}" is consequential, and nothing confirmed the call. Set requireApproval, onToolCall or onPlanReady.`,
    { kind: 'framework' },
  )
}
