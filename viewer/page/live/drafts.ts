import type { RunEvent } from '../../../history/views/run-event.ts'
import type { Draft } from '../../types.ts'

/** Returns `drafts` with `event` applied. */
export function applyDraftEvent(drafts: Draft[], event: RunEvent): Draft[] {
  switch (event.type) {
    case 'text': {
      const { frame, task: subject = frame, agent, turn, text } = event
      const existing = drafts.find((draft) => draft.frame === frame && draft.turn === turn)
      if (!existing) return [...drafts, { frame, subject, agent, turn, text }]
      return drafts.map((draft) => (draft === existing ? { ...draft, text: draft.text + text } : draft))
    }
    case 'reset':
      return drafts.filter(({ frame, turn }) => frame !== event.frame || turn < event.turn)
    case 'agent_complete':
      return drafts.filter(({ frame }) => frame !== event.frame)
    case 'error':
    case 'task_complete':
      return drafts.filter(({ subject }) => subject !== event.task)
    case 'run_end':
      return []
    default:
      return drafts
  }
}
