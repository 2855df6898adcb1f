import type { AgentResult, RunHandle, RunStatus, TaskRecord, TeamRunResult } from '../../client/index.ts'
import { escapeInline } from '../../common/util/escape.ts'
import { color, formatCount, formatMarked, formatQuoted, formatSeconds, formatTable } from '../terminal/text.ts'

const STATE_LABELS: Partial<Record<RunStatus['state'] | 'skipped', string>> = {
  ok: color.green('Finished.'),
  running: color.cyan('Running.'),
  suspended: color.yellow('Suspended.'),
  cancelled: color.yellow('Cancelled.'),
  rejected: color.red('Rejected.'),
  timeout: color.red('Timed out.'),
}

export async function formatHeading(handle: RunHandle, team: string | undefined): Promise<string[]> {
  const url = await handle.url()
  const title = formatMarked(color.bold('Run'), team ? `${handle.id} of team ${team}` : handle.id)
  return url ? [title, color.dim(escapeInline(url))] : [title]
}

export function formatRunState(state: keyof typeof STATE_LABELS, message = ''): string {
  return formatMarked(STATE_LABELS[state] ?? color.red('Failed.'), message)
}

export function formatTasks(tasks: TaskRecord[]): string[] {
  if (tasks.length === 0) return []
  const rows = tasks.map(({ id, status, assignee = '', title }) => [id, status, assignee, title])
  const errors = tasks.flatMap(({ id, error }) =>
    error ? formatMarked(color.red('✗'), `${id}: ${error.message}`) : [],
  )
  return ['', ...formatTable([['TASK', 'STATUS', 'AGENT', 'TITLE'], ...rows]), ...errors]
}

/** Formats the run's output and status. Without `result.output`, shows each successful task's output. */
export function formatResult(result: TeamRunResult): string[] {
  const { status, totalTokenUsage, metrics, tasks } = result
  const totals = [
    `${metrics.tasks.completed} of ${formatCount(tasks.length, 'task')}`,
    formatCount(totalTokenUsage.input_tokens + totalTokenUsage.output_tokens, 'token'),
    formatSeconds(metrics.durationMs ?? 0),
  ]
  const outputLines = status.code === 'suspended' ? [] : formatOutput(result)
  return [...outputLines, '', formatRunState(status.code, status.message ?? totals.join(', '))]
}

function formatOutput({ output, tasks, taskResults }: TeamRunResult): string[] {
  if (output !== undefined) return ['', formatQuoted(output)]
  return tasks.flatMap(({ id, title }) => {
    const taskResult = taskResults.get(id)
    return taskResult?.success ? ['', formatMarked(color.bold(id), title), formatQuoted(taskResult.output)] : []
  })
}

export function toResultJson(result: TeamRunResult, includeMessages = false): object {
  const filterMessages = (results: Map<string, AgentResult>): Map<string, object> =>
    new Map([...results].map(([key, entry]) => [key, includeMessages ? entry : { ...entry, messages: undefined }]))
  const { identity, taskResults, agentResults } = result
  return {
    runId: identity.runId,
    ...result,
    taskResults: filterMessages(taskResults),
    agentResults: filterMessages(agentResults),
  }
}

export function hasEnded(state: RunStatus['state']): boolean {
  return state !== 'running' && state !== 'suspended'
}
