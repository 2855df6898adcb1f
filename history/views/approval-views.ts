import { type Decision, formatBoundary, type PendingApproval } from '../../common/protocol/approvals.ts'
import type { SignalledDecision } from '../reader/journal.ts'
import type { ApprovalProjection } from '../reader/run-projection.ts'
import { joinRanges } from '../reader/step-index.ts'
import type { RunSource } from './run-source.ts'

/** Returns the signalled decision that is certain to resolve `request`, or undefined if a worker must validate it. */
export function getQueuedDecision(
  signalled: SignalledDecision[],
  { request, requestedAt }: ApprovalProjection,
): Decision | undefined {
  // A reset reapplies old signals before their requests exist, and the workflow ignores those.
  const first = signalled.find(
    ({ decision, at }) =>
      at > requestedAt && decision.requestId === request.id && decision.requestHash === request.requestHash,
  )
  const isInTime = first && (!request.expiresAt || first.at < Date.parse(request.expiresAt))
  return isInTime && !request.reviewers && !first.decision.edit ? first.decision : undefined
}

export async function buildPendingApproval(
  { projection, payloadStore, signalled }: RunSource,
  approval: ApprovalProjection,
): Promise<PendingApproval> {
  const { request, frame, requestedAt, votes } = approval
  const steps = frame ? await joinRanges(projection.steps.listRanges(frame), payloadStore) : []
  const hold = steps.filter((step) => step.type === 'hold').findLast((step) => step.request.id === request.id)
  const queuedDecision = getQueuedDecision(signalled, approval)
  return {
    ...request,
    runId: projection.runId,
    boundary: formatBoundary(projection.runId, request.id),
    // Cloned, so that one reviewer's mutation does not change the content that this process returns to the next.
    content: structuredClone(approval.content ?? hold?.content ?? {}),
    requestedAt: new Date(requestedAt),
    ...(votes.length > 0 && { votes: [...votes] }),
    ...(queuedDecision && { queuedDecision }),
  }
}

export function buildPendingApprovals(source: RunSource): Promise<PendingApproval[]> {
  return Promise.all([...source.projection.pending].map((approval) => buildPendingApproval(source, approval)))
}
