import type { JSX } from 'preact'
import { useState } from 'preact/hooks'
import { getErrorMessage } from '../../../common/util/errors.ts'
import { getRunPath, postJson } from './api.ts'

export function MessageForm({ runId, task }: { runId: string; task: string }): JSX.Element {
  const [text, setText] = useState('')
  const [outcome, setOutcome] = useState<string>()
  const send = async (event: Event): Promise<void> => {
    event.preventDefault()
    try {
      await postJson(`${getRunPath(runId)}/messages`, { to: task, payload: text })
      setText('')
      setOutcome('Sent. The agent reads it before its next turn.')
    } catch (error) {
      setOutcome(getErrorMessage(error))
    }
  }
  return (
    <form class="section" onSubmit={send}>
      <div class="spread message">
        <input
          aria-label="Message"
          placeholder="Tell the agent something"
          required
          value={text}
          onInput={(event) => setText(event.currentTarget.value)}
        />
        <button type="submit" class="button">
          Send
        </button>
      </div>
      {outcome && <small class="muted">{outcome}</small>}
    </form>
  )
}
