import type { JSX } from 'preact'
import { useState } from 'preact/hooks'
import { getErrorMessage } from '../../../common/util/errors.ts'
import { getRunPath, postJson } from './api.ts'

export function NewRun({ teams, onStart }: { teams: string[]; onStart(): void }): JSX.Element {
  const [errorMessage, setErrorMessage] = useState<string>()
  const [isSending, setSending] = useState(false)
  const start = async (form: FormData): Promise<void> => {
    setSending(true)
    try {
      const { runId } = await postJson<{ runId: string }>('/runs', {
        team: form.get('team'),
        goal: form.get('goal'),
        stream: true,
        ...(form.has('plan') && { mode: 'team', requireApproval: { plan: true } }),
      })
      location.hash = getRunPath(runId)
      onStart()
    } catch (error) {
      setErrorMessage(getErrorMessage(error))
      setSending(false)
    }
  }
  return (
    <main class="sheet">
      <div>
        <h1>New run</h1>
        <p class="muted">Describe a goal, and the team works through it.</p>
        <form
          class="card form"
          onSubmit={(event) => {
            event.preventDefault()
            void start(new FormData(event.currentTarget))
          }}
        >
          <label>
            Team
            <select name="team">
              {teams.map((team) => (
                <option key={team} value={team}>
                  {team}
                </option>
              ))}
            </select>
          </label>
          <label>
            Goal
            <textarea name="goal" rows={5} required />
          </label>
          {errorMessage && <p class="callout bad">{errorMessage}</p>}
          <div class="spread">
            <label class="check">
              <input type="checkbox" name="plan" /> Let me approve the plan first
            </label>
            <button type="submit" class="button primary" disabled={isSending}>
              Start
            </button>
          </div>
        </form>
      </div>
    </main>
  )
}
