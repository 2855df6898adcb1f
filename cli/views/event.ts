import type { RunEvent } from '../../client/index.ts'
import type { ConversationRole } from '../../common/protocol/team-manifest.ts'
import { formatMemoryValue } from '../../common/team/memory-summary.ts'
import { toSingleLine } from '../../common/util/text.ts'
import { color, formatCount, formatMarked, formatSeconds } from '../terminal/text.ts'
import { formatDecision } from './approval.ts'

const ROLE_LABELS: Partial<Record<ConversationRole, string>> = {
  planner: 'Planning',
  profiler: 'Profiling the goal',
  replanner: 'Reconsidering the plan',
  synthesis: 'Writing the answer',
}

/** Formats `event` as one progress line. Returns `undefined` for an event that is not displayed. */
export function formatEvent(event: RunEvent): string | undefined {
  switch (event.type) {
    case 'agent_start': {
      const label = event.role === 'child' ? `${event.agent} starts, for ${event.task}` : ROLE_LABELS[event.role]
      return label && formatMarked(color.cyan('▸'), label)
    }
    case 'routed':
      return event.decision.mode === 'single' ? formatMarked(color.dim('·'), 'One agent takes the goal') : undefined
    case 'plan_revision':
      return formatMarked(color.cyan('↻'), `The plan has changed: ${toSingleLine(event.revision.reason, 300)}`)
    case 'recovery_decision':
      return formatMarked(color.yellow('!'), `The plan is unchanged. ${toSingleLine(event.why, 300)}`)
    case 'verdict':
      return event.accept
        ? formatMarked(color.green('✓'), `${event.judge} accepts ${event.task}`)
        : formatMarked(color.red('✗'), `${event.judge} rejects ${event.task}: ${toSingleLine(event.critique, 300)}`)
    case 'message': {
      const { from, to, payload } = event.message
      return formatMarked(color.dim('✉'), `${from} to ${to}: ${toSingleLine(formatMemoryValue(payload), 200)}`)
    }
    case 'breaker':
      return formatMarked(
        color.yellow('!'),
        `${event.agent} ${event.state === 'open' ? 'keeps failing, and is excluded' : 'has recovered'}`,
      )
    case 'paused':
    case 'resumed':
      return formatMarked(color.yellow('·'), event.type === 'paused' ? 'Paused' : 'Resumed')
    case 'plan':
      return formatMarked(color.green('✓'), `The plan has ${formatCount(event.tasks.length, 'task')}`)
    case 'task_start':
      return formatMarked(color.cyan('▸'), `${event.title} (${event.agent})`)
    case 'task_complete':
      return formatMarked(color.green('✓'), event.title)
    case 'task_skipped':
      return formatMarked(color.dim('-'), `${event.title}: skipped`)
    case 'task_retry':
      return formatMarked(
        color.yellow('↻'),
        `${event.agent} retries in ${formatSeconds(event.delayMs)}: ${toSingleLine(event.error.message, 300)}`,
      )
    case 'error':
      return formatMarked(
        color.red('✗'),
        `${event.title ?? event.agent ?? 'The run'}: ${toSingleLine(event.error.message, 300)}`,
      )
    case 'approval_pending':
      return formatMarked(color.yellow('?'), `${event.request.id} waits for approval`)
    case 'approval_vote':
    case 'approval_decided': {
      const mark = event.decision.decision === 'approve' ? color.green('✓') : color.red('✗')
      return formatMarked(mark, `${event.decision.requestId} ${formatDecision(event.decision)}`)
    }
    case 'approval_withdrawn':
      return formatMarked(color.dim('-'), `${event.requestId} was withdrawn`)
    case 'warning':
      return formatMarked(color.yellow('!'), event.message)
    default:
      return undefined
  }
}
