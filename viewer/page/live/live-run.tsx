import type { JSX } from 'preact'
import { useEffect, useState } from 'preact/hooks'
import { getErrorMessage } from '../../../common/util/errors.ts'
import type { RunEvent } from '../../../history/views/run-event.ts'
import type { ConversationEvidence, Draft, Evidence, RunView } from '../../types.ts'
import { formatApprovalTitle, formatCount } from '../format.ts'
import { Empty } from '../parts.tsx'
import { RunPage } from '../run/run-page.tsx'
import { escapeForDisplay, parseEscapedJson } from '../visible.tsx'
import type { Approval } from './api.ts'
import { getJson, getRunPath, postJson, streamEvents } from './api.ts'
import { ApprovalCard, getKey } from './approval-card.tsx'
import { applyDraftEvent } from './drafts.ts'
import { useStableOrder } from './inbox.tsx'
import { MessageForm } from './message-form.tsx'
import { useRemote } from './use-remote.ts'

/** Events trigger most reloads. Polling covers steps that emit no event, and updates the elapsed time. */
const POLL_MS = 3000
const MAX_CARDS = 20
const DELTAS: RunEvent['type'][] = ['text', 'reasoning', 'reset', 'tool_use', 'tool_result']

interface Props {
  runId: string
  canDecide: boolean
  canEdit: boolean
  onChange(): void
}

function createLoader(runId: string): () => Promise<{ view: RunView; approvals: Approval[] }> {
  let ended: RunView | undefined
  return async () => {
    const view = ended ?? (await getJson(`${getRunPath(runId)}/view`, parseEscapedJson<RunView>))
    if (view.endedAt) ended = view
    const isHeld = view.approvals.some(({ state }) => state === 'pending')
    return { view, approvals: [], ...(isHeld && (await getJson<object>(`${getRunPath(runId)}/approvals`))) }
  }
}

export function LiveRun({ runId, canDecide, canEdit, onChange }: Props): JSX.Element {
  const { value, error, refresh } = useRemote(createLoader(runId), POLL_MS)
  const [drafts, setDrafts] = useState<Draft[]>([])
  const [errorMessage, setErrorMessage] = useState<string>()
  useEffect(() => {
    if (!value || value.view.endedAt) return
    const left = new AbortController()
    void streamEvents(runId, value.view.cursor, left.signal, (event) => {
      setDrafts((before) => applyDraftEvent(before, event))
      if (!DELTAS.includes(event.type)) refresh()
      if (/^approval|^run_end/.test(event.type)) onChange()
    })
    return () => left.abort()
  }, [value === undefined])
  if (!value) return <Empty title={error?.message ?? 'Loading…'} />

  const { view, approvals } = value
  const loadEvidence = async (subject: string): Promise<ConversationEvidence[]> =>
    (await getJson(`${getRunPath(runId)}/evidence?of=${encodeURIComponent(subject)}`, parseEscapedJson<Evidence>))[
      subject
    ] ?? []
  const postAction = (action: string): void => {
    setErrorMessage(undefined)
    postJson(`${getRunPath(runId)}/${action}`).then(refresh, (refusal) => setErrorMessage(getErrorMessage(refusal)))
  }
  const actions = !view.endedAt && (
    <>
      <button type="button" class="button" onClick={() => postAction(view.paused ? 'resume' : 'pause')}>
        {view.paused ? 'Resume' : 'Pause'}
      </button>
      <button type="button" class="button danger" onClick={() => confirm('Cancel this run?') && postAction('cancel')}>
        Cancel run
      </button>
    </>
  )
  const banner = (
    <>
      {(errorMessage ?? error) && <p class="callout bad">{errorMessage ?? error?.message}</p>}
      {approvals.length > 0 && <PendingApprovals {...{ approvals, canDecide, canEdit }} onChange={refresh} />}
    </>
  )
  const renderMessageForm = (task: string): JSX.Element => <MessageForm runId={runId} task={task} />
  return <RunPage {...{ view, drafts, loadEvidence, actions, banner, steer: renderMessageForm }} />
}

function PendingApprovals({ approvals, ...rest }: { approvals: Approval[] } & Omit<Props, 'runId'>): JSX.Element {
  const cards = useStableOrder(approvals.slice(0, MAX_CARDS))
  return (
    <details class="held">
      <summary class="callout warning spread">
        <span>
          <strong>{formatCount(approvals.length, 'request')} to decide:</strong>{' '}
          {escapeForDisplay([...new Set(approvals.map(formatApprovalTitle))].slice(0, 3).join(', '))}
        </span>
        <span class="button primary">Review</span>
      </summary>
      {cards.map((card) => (
        <ApprovalCard key={getKey(card.approval)} {...card} {...rest} />
      ))}
    </details>
  )
}
