import stableStringify from 'fast-json-stable-stringify'
import type { JsonObject } from '../../common/conversation/messages.ts'
import {
  type ApprovalSummary,
  computeRequestHash,
  type Decision,
  formatBoundary,
  type Verdict,
} from '../../common/protocol/approvals.ts'
import type { RunLogEntry } from '../../common/protocol/run-log.ts'
import type { SignalledDecision } from '../../history/reader/journal.ts'
import type { RunProjection } from '../../history/reader/run-projection.ts'

interface PendingRequest {
  request: ApprovalSummary
  at: number
  votes: Decision[]
}

export function matchesHash(runId: string, { id, scope, requestHash }: ApprovalSummary, content: JsonObject): boolean {
  return requestHash === computeRequestHash(scope, formatBoundary(runId, id), content)
}

/** Revalidates the workflow's approval decisions against the signals. Entries must be passed in order. */
export class DecisionAudit {
  private readonly projection: RunProjection
  private readonly knownFrom: number
  private readonly open = new Map<string, PendingRequest>()
  private readonly sentAt = new Map<string, number>()
  /** The record index at which each valid verdict was reached. */
  private readonly resolvedAt = new Map<string, number>()

  /** Signals sent before `knownFrom` are unavailable, because their executions have expired. */
  constructor(projection: RunProjection, signalled: SignalledDecision[], knownFrom: number) {
    this.projection = projection
    this.knownFrom = knownFrom
    for (const { decision, at } of signalled.toReversed()) this.sentAt.set(stableStringify(decision), at)
  }

  wasResolvedBefore(verdict: Verdict, order: number): boolean {
    return (this.resolvedAt.get(stableStringify(verdict)) ?? Infinity) < order
  }

  checkEntry(entry: RunLogEntry, order: number): string | undefined {
    if (entry.type === 'approval_withdrawn') this.open.delete(entry.requestId)
    if (entry.type === 'approval_pending') {
      const { request, content, at } = entry
      this.open.set(request.id, { request, at, votes: [] })
      return content && !matchesHash(this.projection.runId, request, content) ? 'does not match its hash' : undefined
    }
    if (entry.type !== 'approval_vote' && entry.type !== 'approval_decided') return undefined

    const open = this.open.get(entry.decision.requestId)
    if (!open) return 'answers no pending request'
    const violation = this.checkVerdict(open, entry.decision, entry.at)
    if (violation) return violation
    open.votes.push(entry.decision)
    return entry.type === 'approval_decided' ? this.resolveRequest(open, entry.decision, order) : undefined
  }

  private checkVerdict(
    { request, at: requestedAt }: PendingRequest,
    decision: Verdict,
    at: number,
  ): string | undefined {
    if (decision.requestHash !== request.requestHash) return 'is for other content than the request showed'
    if (decision.expired) return decision.decision === 'reject' ? undefined : 'approves by expiry'
    const sentAt = this.sentAt.get(stableStringify(decision))
    if (sentAt === undefined && requestedAt <= this.knownFrom) return undefined
    if (sentAt === undefined || sentAt > at) return 'holds a decision that no signal had sent'
    return sentAt >= Date.parse(request.expiresAt ?? '') ? 'holds a decision sent after the request expired' : undefined
  }

  private resolveRequest({ request, votes }: PendingRequest, verdict: Verdict, order: number): string | undefined {
    this.open.delete(request.id)
    const quorum = Math.max(request.quorum ?? 1, this.projection.manifest?.policy?.quorum ?? 1)
    const edit = stableStringify(verdict.edit)
    const matchingVotes = votes.filter((vote) => vote.decision === 'approve' && stableStringify(vote.edit) === edit)
    const { size } = new Set(matchingVotes.map(({ reviewer }) => reviewer.id))
    if (verdict.decision === 'approve' && size < quorum) return `has ${size} of the ${quorum} approvals it needs`
    const key = stableStringify(verdict)
    this.resolvedAt.set(key, this.resolvedAt.get(key) ?? order)
    return undefined
  }
}
