import type { ApprovalSummary } from '../../common/protocol/approvals.ts'
import type { TaskNode } from '../../common/tasks/graph.ts'
import type { TaskStatus } from '../../common/tasks/task-spec.ts'
import { escapeMarkdownLine } from '../../common/util/text.ts'
import type { Plan } from '../tasks/plan.ts'
import type { Run } from './run.ts'

const MAX_TASK_ROWS = 30
const MAX_APPROVAL_ROWS = 10
const STATUS_LABELS: Record<TaskStatus, string> = {
  pending: 'ready',
  blocked: 'not yet',
  in_progress: 'running',
  completed: 'done',
  failed: 'failed',
  skipped: 'skipped',
}

/** Returns the Markdown that the Web UI shows for a run: what it waits for, and which agent has which task. */
export function formatRunDetails({ control, approvals, conversations, plan }: Run): string {
  const requests = approvals.listRequests(MAX_APPROVAL_ROWS)
  const lines = [...new Set(control.unregistered.values())].map(
    (description) => `**Waiting for a worker that has ${escapeMarkdownLine(description, 300)}.**\n`,
  )
  if (control.isPaused) lines.push('**Paused.** The `resume` signal continues the run.\n')
  if (requests.length > 0)
    lines.push(`### Waiting for approval (${approvals.pending.size})\n`, ...requests.map(formatApprovalLine), '')
  if (plan.graph.length === 0)
    return [...lines, conversations.find('planner') ? 'The coordinator is planning.' : ''].join('\n')

  const visibleTasks = selectVisibleTasks(plan)
  const gatedTaskIds = new Set(requests.map((request) => request.taskId))
  lines.push('### Tasks\n')
  for (const node of visibleTasks) {
    const agent = plan.executions[node.id]?.agent ?? node.spec.assignee ?? 'the next agent'
    const label = gatedTaskIds.has(node.id)
      ? '**waits for approval**'
      : STATUS_LABELS[plan.table.getStatus(node) ?? 'pending']
    lines.push(`- **${formatTitle(node)}**, by ${escapeMarkdownLine(agent, 40)}: ${label}${formatDependencies(node)}`)
  }
  if (visibleTasks.length < plan.graph.length)
    lines.push(`\nShowing ${visibleTasks.length} of ${plan.graph.length} tasks.`)
  if (conversations.find('synthesis')) lines.push('\nThe coordinator is writing the final answer.')
  return lines.join('\n')
}

function formatApprovalLine({ id, requestHash, agentName, preview }: ApprovalSummary): string {
  const prefix = agentName ? `${escapeMarkdownLine(agentName, 40)}: ` : ''
  return `- ${prefix}${escapeMarkdownLine(preview, 200)}\n  - requestId \`${id}\`, requestHash \`${requestHash}\``
}

/** A large graph shows only the tasks in progress. */
function selectVisibleTasks({ graph, executions }: Plan): TaskNode[] {
  if (graph.length <= MAX_TASK_ROWS) return graph
  return Object.values(executions)
    .slice(0, MAX_TASK_ROWS)
    .flatMap(({ index }) => graph[index] ?? [])
}

function formatDependencies({ dependencies }: TaskNode): string {
  if (dependencies.length === 0) return ''
  return ` (after ${dependencies.length > 3 ? `${dependencies.length} tasks` : dependencies.map(formatTitle).join(', ')})`
}

function formatTitle(node: TaskNode): string {
  return escapeMarkdownLine(node.spec.title, 60)
}
