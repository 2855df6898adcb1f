import type { Revision } from '../common/policy/plan-patch.ts'
import type { RoutingDecision } from '../common/policy/routing.ts'
import type { RunProjection, TimelineItem } from '../history/reader/run-projection.ts'
import { type ContentFilter, formatLabel } from './shown-text.ts'
import type { NoteView } from './types.ts'

type Note = Omit<NoteView, 'at'>

/** A judge's critique and a replanner's reason are model output, so they are filtered through `content`. */
export function buildNotes({ timeline }: RunProjection, content: ContentFilter): NoteView[] {
  return timeline.flatMap((item) => {
    const note = buildNote(item, content)
    return note ? { ...note, text: formatLabel(note.text), at: item.at } : []
  })
}

function buildNote(item: TimelineItem, content: ContentFilter): Note | undefined {
  switch (item.type) {
    case 'routed':
      return buildRoutingNote(item.decision)
    case 'plan_revision':
      return buildRevisionNote(item.number, item.revision, content)
    case 'recovery_decision':
      return { label: 'Plan kept', tone: 'warning', task: item.task, text: item.why }
    case 'verdict': {
      const { accept, judge, round, task } = item
      const critique = content.text(item.critique)
      const text = `By ${judge}, in round ${round}${critique ? `: ${critique}` : '.'}`
      return { label: accept ? 'Accepted' : 'Rejected', tone: accept ? 'good' : 'bad', task, text }
    }
    case 'breaker':
      return item.state === 'open'
        ? { label: 'Breaker', tone: 'bad', text: `${item.agent} keeps failing, and is left out.` }
        : { label: 'Breaker', tone: 'good', text: `${item.agent} works again.` }
    case 'paused':
    case 'resumed':
      return { label: item.type === 'paused' ? 'Paused' : 'Resumed', tone: 'plain', text: '' }
    case 'task_retry':
      return { label: 'Retry', tone: 'warning', task: item.task, text: item.error.message }
    case 'budget_exceeded':
      return { label: 'Budget', tone: 'bad', task: item.task, text: `${item.agent} ran out of budget.` }
    case 'warning':
      return { label: 'Warning', tone: 'warning', task: item.task, text: item.message }
    default:
      return undefined
  }
}

function buildRoutingNote({ mode, routerVersion, reasons, status, fallbackCode }: RoutingDecision): Note {
  const chosen = `To ${mode === 'team' ? 'the team' : 'one agent'}${routerVersion ? `, by ${routerVersion}` : ''}.`
  const fallback = status === 'fallback' ? [`This is the built-in verdict, after ${fallbackCode}.`] : []
  return { label: 'Routed', tone: fallback[0] ? 'warning' : 'plain', text: [chosen, ...fallback, ...reasons].join(' ') }
}

function buildRevisionNote(number: number, revision: Revision, content: ContentFilter): Note {
  const { added, retargeted, superseded, trigger, reason } = revision
  const changes = Object.entries({ added, reassigned: retargeted, superseded })
    .filter(([, tasks]) => tasks.length > 0)
    .map(([verb, tasks]) => `${tasks.length} ${verb}`)
  const text = `Tasks: ${changes.join(', ') || 'no change'}. ${content.text(reason) ?? ''}`.trim()
  return { label: `Revision ${number}`, tone: 'warning', task: trigger, text }
}
