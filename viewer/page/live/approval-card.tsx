import type { ComponentChildren, JSX } from 'preact'
import { useMemo, useState } from 'preact/hooks'
import type { JsonObject } from '../../../common/conversation/messages.ts'
import { computeRequestHash, type Decision } from '../../../common/protocol/approvals.ts'
import { getErrorMessage } from '../../../common/util/errors.ts'
import { hashJson } from '../../../common/util/hash.ts'
import type { DecisionOutcome } from '../../../history/views/results.ts'
import { formatApprovalTitle, formatDate, formatRelativeTime } from '../format.ts'
import { Icon, type Tone } from '../parts.tsx'
import { escapeForDisplay } from '../visible.tsx'
import type { Approval } from './api.ts'
import { getRunPath, postJson } from './api.ts'
import { type Choice, DecisionForm } from './decision-form.tsx'
import { HashedContent } from './hashed-content.tsx'

export function getKey({ boundary, requestHash }: Approval): string {
  return `${boundary} ${requestHash}`
}

interface Props {
  approval: Approval
  isPending: boolean
  canDecide: boolean
  canEdit: boolean
  onChange(): void
  /** Identifies the run that `approval` belongs to. */
  children?: ComponentChildren
}

type OutcomeNotice = [tone: Tone, text: string]

export function ApprovalCard({ approval, isPending, canDecide, canEdit, onChange, children }: Props): JSX.Element {
  const { id, runId, scope, boundary, content, requestHash, reason, agentName, requestedAt } = approval
  const [said, setSaid] = useState<OutcomeNotice>()
  const isGenuine = useMemo(() => computeRequestHash(scope, boundary, content) === requestHash, [requestHash])
  const decide = async (choice: Choice): Promise<void> => {
    setSaid(undefined)
    const sent = postJson<DecisionOutcome>(`${getRunPath(runId)}/decisions`, { requestId: id, requestHash, ...choice })
    setSaid(
      await sent.then(
        (outcome) => buildOutcomeNotice(outcome, choice),
        (error): OutcomeNotice => ['bad', getErrorMessage(error)],
      ),
    )
    onChange()
  }
  const isOpen = isPending && said?.[0] !== 'good'
  const obstacle = isPending ? getBlockedReason(approval, isGenuine, canDecide) : 'This request is no longer pending.'
  const isOutdated = !isPending && said?.[0] === 'busy'
  const [tone, text] = said && !isOutdated ? said : ['plain', obstacle]

  return (
    <article
      class={`card approval ${isOpen ? '' : 'settled'}`}
      aria-label={escapeForDisplay(formatApprovalTitle(approval))}
    >
      <header>
        <span class={`state ${isOpen ? 'warning' : 'plain'}`}>
          <Icon name={isOpen ? 'warning' : 'good'} />
        </span>
        <div>
          <h2>{escapeForDisplay(formatApprovalTitle(approval))}</h2>
          <p class="muted">
            {agentName && `${escapeForDisplay(agentName)} · `}asked {formatRelativeTime(requestedAt)}
            {children && ' · '}
            {children}
          </p>
        </div>
        {isOpen && <ApprovalTerms approval={approval} />}
      </header>
      {reason && <p class="callout warning">{escapeForDisplay(reason)}</p>}
      <HashedContent content={content} hash={isGenuine ? requestHash : undefined} />
      {approval.votes?.map((vote) => (
        <Vote key={vote.reviewer.id} vote={vote} onAgree={isOpen && !obstacle && canEdit ? decide : undefined} />
      ))}
      <footer>
        {text && (
          <p class={`callout ${tone}`} role="status">
            {escapeForDisplay(text)}
          </p>
        )}
        {isOpen && !obstacle && <DecisionForm {...{ approval, canEdit, decide }} />}
      </footer>
    </article>
  )
}

function ApprovalTerms({ approval: { quorum, votes = [], expiresAt } }: { approval: Approval }): JSX.Element {
  return (
    <span class="terms">
      {quorum && quorum > 1 && (
        <span class="pill busy" title="Only approvals of the same content count together">
          {countLargestAgreement(votes)} of {quorum} approvals
        </span>
      )}
      {expiresAt && (
        <span class="pill warning" title={`It is rejected at ${formatDate(expiresAt)}`}>
          Expires {formatRelativeTime(expiresAt)}
        </span>
      )}
    </span>
  )
}

function countLargestAgreement(votes: Decision[]): number {
  const edits = votes.map(({ edit }) => hashJson(edit ?? null))
  return Math.max(0, ...edits.map((edit) => edits.filter((other) => other === edit).length))
}

function Vote({
  vote: { reviewer, reason, edit },
  onAgree,
}: {
  vote: Decision
  onAgree?(choice: Choice): void
}): JSX.Element {
  return (
    <div class="vote">
      <p class="spread">
        <span>
          <strong>{escapeForDisplay(reviewer.displayName ?? reviewer.id)}</strong> approved
          {edit && ' this edit instead'}
          {reason && `: ${escapeForDisplay(reason)}`}
        </span>
        {edit && onAgree && (
          <button type="button" class="button" onClick={() => onAgree({ decision: 'approve', edit })}>
            Approve their edit
          </button>
        )}
      </p>
      {edit && <HashedContent content={edit as JsonObject} />}
    </div>
  )
}

function getBlockedReason(
  { queuedDecision, reviewers }: Approval,
  isGenuine: boolean,
  canDecide: boolean,
): string | undefined {
  if (!isGenuine) return 'This content does not match its hash, so it cannot be decided here.'
  if (queuedDecision) return `${formatDecision(queuedDecision)}. A worker has yet to take that up.`
  if (reviewers === 'signed') return 'This request needs a signed decision. Use “fermata approve” with --key.'
  return canDecide ? undefined : 'You can read this request, but you are not a reviewer.'
}

function formatDecision({ decision, reviewer }: Decision): string {
  return `${decision === 'approve' ? 'Approved' : 'Rejected'} by ${reviewer.displayName ?? reviewer.id}`
}

function buildOutcomeNotice({ outcome, why, standing }: DecisionOutcome, { decision }: Choice): OutcomeNotice {
  const outcomes: Record<DecisionOutcome['outcome'], OutcomeNotice> = {
    applied: ['good', decision === 'approve' ? 'You approved this.' : 'You rejected this.'],
    counted: ['busy', 'Your approval is counted. The request needs more.'],
    queued: ['busy', 'Your decision is recorded. A worker has yet to take it up.'],
    conflict: ['bad', `Another decision came first. ${standing && formatDecision(standing)}.`],
    stale: ['bad', 'Nothing was decided, since this request is no longer pending.'],
    expired: ['bad', 'Its time ran out, so it was rejected.'],
    refused: ['bad', `Your decision was refused. ${why}`],
  }
  return outcomes[outcome]
}
