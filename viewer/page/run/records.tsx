import type { JSX } from 'preact'
import { redact } from '../../../common/util/redact.ts'
import type { ApprovalView, Draft, NoteView } from '../../types.ts'
import { formatApprovalTitle, formatDate, formatDuration } from '../format.ts'
import { ExpandableList, Pill, Section } from '../parts.tsx'
import { escapeForDisplay } from '../visible.tsx'
import type { Focus } from './filters.tsx'

const DRAFT_CHARS = 4000

export function Approvals(props: { approvals: ApprovalView[]; select: Focus['select'] }): JSX.Element | null {
  if (props.approvals.length === 0) return null
  const renderItem = (approval: ApprovalView): JSX.Element => (
    <button key={approval.id} type="button" class="record" onClick={() => props.select(approval.task)}>
      <span class="spread">
        <strong>{formatApprovalTitle(approval)}</strong>
        <Pill state={approval.state === 'pending' ? 'waiting' : approval.state} />
      </span>
      {approval.decisions.map(({ reviewer, approved, edited, reason, at }) => (
        <span key={`${reviewer}${at}`} class="muted" title={formatDate(at)}>
          {approved ? (edited ? 'Edited and approved' : 'Approved') : 'Rejected'} by {reviewer} after{' '}
          {formatDuration(at - approval.requestedAt)}
          {reason && `: ${reason}`}
        </span>
      ))}
    </button>
  )
  return (
    <Section title="Approvals">
      <ExpandableList of={props.approvals} first={6} each={renderItem} />
    </Section>
  )
}

export function Notes({ notes, select }: { notes: NoteView[]; select: Focus['select'] }): JSX.Element | null {
  if (notes.length === 0) return null
  const renderItem = ({ label, text, tone, at, task }: NoteView): JSX.Element => (
    <button type="button" class="record" title={formatDate(at)} onClick={() => select(task)}>
      <span>
        <span class={`pill ${tone}`}>{label}</span> {text}
      </span>
    </button>
  )
  return (
    <Section title="Decisions and events">
      <ExpandableList of={notes} first={8} each={renderItem} />
    </Section>
  )
}

/** Redacts the concatenated text, because a secret may be split across deltas. */
export function DraftText({ draft }: { draft: Draft }): JSX.Element {
  return (
    <div class="draft">
      <small class="muted">{escapeForDisplay(draft.agent)}</small>
      <div class="prose">
        <span>{escapeForDisplay(redact(draft.text).slice(-DRAFT_CHARS))}</span>
      </div>
    </div>
  )
}
