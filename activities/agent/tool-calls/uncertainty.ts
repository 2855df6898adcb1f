import { TAKEOVER_EPOCH } from '../../../common/protocol/agent-activity.ts'
import { tryCallback } from '../../callbacks/invoke-callback.ts'
import type { Reconciliation } from '../../tools/define-tool.ts'
import type { AgentActivityContext } from '../activity-context.ts'
import { type AwaitingApproval, buildToolContext, type ReadyCall, type ResolvedCall, rejectCall } from './ready-call.ts'
import { requestReview } from './review.ts'
import { CONTENT_CHANGED_MESSAGE } from './tool-gates.ts'
import { buildToolOutcome } from './tool-outcome.ts'
import { findEarlierUnknownOutcome, hasUnknownOutcomeInInitialMessages } from './unknown-outcomes.ts'

/** A call that has started more times than this goes to a reviewer, and `reconcile` is skipped. */
const MAX_RECONCILED_STARTS = 3

export const NOT_REPEATED_MESSAGE =
  'The outcome of this call is unknown: it may or may not have taken effect. It was not run again.'
const DECISION_HINT = 'Approve to run it, or reject to tell the model that its outcome is unknown.'
const STARTED_REASON =
  'This call began and its outcome is unknown. Approve to run it again, or reject to tell the model so.'
const REPEATED_REASON = `The model repeats a call whose outcome is unknown. ${DECISION_HINT}`
const LOST_HISTORY_REASON = `Part of this run's record was discarded, so this call may have run already. ${DECISION_HINT}`
const TAKEOVER_REASON = `An agent that failed this work had side effects, which this call may repeat. ${DECISION_HINT}`

/** A call that may have had its effect runs again only if it is idempotent, or `reconcile` or a reviewer allows it. */
export async function resolveUncertainty(
  activity: AgentActivityContext,
  ready: ReadyCall,
): Promise<ReadyCall | AwaitingApproval | ResolvedCall> {
  const { call, tool } = ready
  // Each start and each lost checkpoint produces a new id, so that one approval permits one more attempt.
  const id = [`${ready.id}.again`, call.startCount, activity.recoveryEpoch, call.missingCheckpoint]
    .filter((part) => part !== undefined)
    .join('-')
  const hasRequest = call.approvalRequests.some((hold) => hold.step.request.id === id)
  const reason = explainUncertainty(activity, ready)
  if (!(reason || hasRequest) || call.reconciledRequestId === id) return ready

  const reconciliation =
    hasRequest || call.startCount > MAX_RECONCILED_STARTS ? undefined : await runReconcile(activity, ready)
  if (reconciliation?.happened === true)
    return {
      type: 'resolved',
      call,
      outcome: await buildToolOutcome(tool, reconciliation.result, activity.team.secrets),
    }
  if (reconciliation?.happened === false) {
    activity.steps.add({ type: 'cleared', call: call.index, doubt: id })
    return ready
  }

  const answer = await requestReview(activity, ready, { id, scope: 'uncertain_effect', reason })
  if (answer.type === 'held') return answer
  if (answer.type === 'approved') return ready
  const rejected = rejectCall(
    call,
    NOT_REPEATED_MESSAGE,
    answer.type === 'changed' ? CONTENT_CHANGED_MESSAGE : answer.verdict.reason,
  )
  rejected.outcome.isOutcomeUnknown = true
  return rejected
}

/** Returns why the call may repeat a side effect, or `undefined` if it cannot. */
function explainUncertainty(activity: AgentActivityContext, ready: ReadyCall): string | undefined {
  const { call, tool, rawInput } = ready
  // An idempotent call is safe to retry with its own key. A `recoveryEpoch` covers calls that may have had other keys.
  if (tool.readOnly || (tool.idempotent && call.startCount > 0)) return undefined
  if (call.startCount > 0) return STARTED_REASON
  if (activity.recoveryEpoch) return activity.recoveryEpoch === TAKEOVER_EPOCH ? TAKEOVER_REASON : LOST_HISTORY_REASON
  if (hasUnknownOutcomeInInitialMessages(activity.transcript, tool.name, rawInput)) return REPEATED_REASON
  if (tool.idempotent) return undefined
  if (call.missingCheckpoint) return LOST_HISTORY_REASON
  return findEarlierUnknownOutcome(activity.transcript, tool.name, rawInput) && REPEATED_REASON
}

/** Returns undefined if `tool.reconcile` is missing, throws or times out. */
async function runReconcile(activity: AgentActivityContext, ready: ReadyCall): Promise<Reconciliation | undefined> {
  const { tool, input } = ready
  if (!tool.reconcile) return undefined
  const timeoutMs = tool.timeoutMs ?? activity.team.callbackTimeoutMs
  const signal = AbortSignal.any([activity.yieldSignal, AbortSignal.timeout(timeoutMs)])
  const context = buildToolContext(activity, ready, () => signal)
  const outcome = await tryCallback(activity.team, () => tool.reconcile?.(input, context), timeoutMs)
  return outcome.type === 'returned' ? outcome.value : undefined
}
