import type { JSX } from 'preact'
import { useState } from 'preact/hooks'
import type { Decision } from '../../../common/protocol/approvals.ts'
import { getErrorMessage } from '../../../common/util/errors.ts'
import { escapeForDisplay } from '../visible.tsx'
import type { Approval } from './api.ts'

export type Choice = Pick<Decision, 'decision' | 'reason' | 'edit'>

const EDITABLE: Record<string, 'input' | 'tasks' | undefined> = { tool_call: 'input', plan: 'tasks' }

export function DecisionForm(props: {
  approval: Approval
  canEdit: boolean
  decide(choice: Choice): Promise<void>
}): JSX.Element {
  const { scope, content } = props.approval
  const field = props.canEdit ? EDITABLE[scope] : undefined
  const [reason, setReason] = useState('')
  const [edited, setEdited] = useState<string>()
  const [isSending, setSending] = useState(false)
  // An edit is parsed by the tool's schema again, so its initial value is the model's raw input.
  const formatOriginal = (): string =>
    escapeForDisplay(JSON.stringify(content.rawInput ?? content[field ?? ''], null, 2))
  const parsed = edited === undefined ? undefined : parseEdit(edited)
  const send = async (decision: Choice['decision']): Promise<void> => {
    const edit =
      decision === 'approve' && field && parsed ? { [content.rawInput ? 'rawInput' : field]: parsed.value } : undefined
    setSending(true)
    await props.decide({ decision, reason: reason.trim() || undefined, edit })
    setSending(false)
  }

  return (
    <fieldset class="decision" disabled={isSending}>
      {edited !== undefined && (
        <label>
          <span class="muted">{field === 'input' ? 'Arguments' : 'Tasks'} to use instead, as JSON</span>
          <textarea
            rows={Math.min(edited.split('\n').length + 1, 18)}
            spellcheck={false}
            value={edited}
            onInput={(event) => setEdited(event.currentTarget.value)}
          />
        </label>
      )}
      {parsed?.error && <p class="callout bad">This is not JSON: {parsed.error}</p>}
      <div class="spread">
        <input
          placeholder="Reason (optional)"
          aria-label="Reason"
          maxLength={4000}
          value={reason}
          onInput={(event) => setReason(event.currentTarget.value)}
        />
        <button type="button" class="button danger" onClick={() => send('reject')}>
          Reject
        </button>
        {field && (
          <button type="button" class="button" onClick={() => setEdited(parsed ? undefined : formatOriginal())}>
            {parsed ? 'Discard edit' : 'Edit'}
          </button>
        )}
        <button type="button" class="button primary" disabled={!!parsed?.error} onClick={() => send('approve')}>
          {parsed ? 'Approve edit' : 'Approve'}
        </button>
      </div>
    </fieldset>
  )
}

function parseEdit(text: string): { value?: unknown; error?: string } {
  try {
    return { value: JSON.parse(text) }
  } catch (error) {
    return { error: getErrorMessage(error) }
  }
}
