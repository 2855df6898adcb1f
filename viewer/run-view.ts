import type { TaskSpec } from '../common/tasks/task-spec.ts'
import { groupBy } from '../common/util/group-by.ts'
import { redact } from '../common/util/redact.ts'
import { toSingleLine } from '../common/util/text.ts'
import type { ApprovalProjection, ConversationProjection, RunProjection } from '../history/reader/run-projection.ts'
import type { TaskAnnotations } from '../history/reader/task-projection.ts'
import type { RunSource } from '../history/views/run-source.ts'
import { buildStatus, buildTeamResult, sumUsage } from '../history/views/run-views.ts'
import { buildNotes } from './notes.ts'
import { ContentFilter, formatLabel } from './shown-text.ts'
import { buildSpanViews } from './span-views.ts'
import type { ApprovalView, RunView, TaskView, ViewOptions } from './types.ts'

export async function buildRunView(source: RunSource, { includeContent = false }: ViewOptions): Promise<RunView> {
  const { projection } = source
  const content = new ContentFilter(includeContent)
  const conversations = [...projection.conversations.values()]
  const { usage, cost } = sumUsage(conversations)
  // `model` may change at any await, so `cursor` is read first. Later changes arrive as events.
  const recorded = {
    runId: projection.runId,
    team: formatLabel(projection.input?.team),
    title: getTitle(projection),
    paused: projection.paused,
    forkedFrom: projection.input?.forkedFrom,
    startedAt: projection.startedAt,
    endedAt: projection.endedAt,
    asOf: Date.now(),
    cursor: String(projection.timeline.length),
    hasContent: includeContent,
    metadata: Object.entries(redact(projection.input?.metadata ?? {})).map(([key, value]): [string, string] => [
      key,
      String(value),
    ]),
    usage,
    cost,
    tasks: buildTaskViews(projection, conversations, includeContent),
    agents: [...groupBy(conversations, ({ agent }) => agent)].map(([name, own]) => ({
      name: formatLabel(name),
      ...sumUsage(own),
    })),
    approvals: buildApprovalViews(projection),
    notes: buildNotes(projection, content),
  }
  const [{ state, message }, spans, answer] = await Promise.all([
    buildStatus(source),
    buildSpanViews(source, recorded.tasks),
    includeContent ? getAnswer(source) : undefined,
  ])
  return { ...recorded, state, message: formatLabel(message), spans, answer: content.text(answer) }
}

function getTitle({ input, runId }: RunProjection): string {
  if (input?.tasks && !input.goal)
    return `${input.tasks.length.toLocaleString('en-US')} ${input.tasks.length === 1 ? 'task' : 'tasks'} for ${formatLabel(input.team)}`
  return formatLabel(input?.goal ?? (input?.agent ? `A prompt for ${input.agent}` : runId))
}

async function getAnswer(source: RunSource): Promise<string | undefined> {
  const { end, input } = source.projection
  return end && (input?.goal || input?.prompt) ? (await buildTeamResult(source)).output : undefined
}

function buildTaskViews(
  projection: RunProjection,
  conversations: ConversationProjection[],
  includeContent: boolean,
): TaskView[] {
  const positions = new Map([...projection.tasks.keys()].map((id, position) => [id, position]))
  const framesByTask = groupBy(conversations, ({ task }) => task)
  const added = new Set(projection.revisions.flatMap(({ added }) => added.map(({ id }) => id)))
  const held = new Set([...projection.pending].map((approval) => getApprovalTask(projection, approval)))
  return [...projection.tasks.values()].map(({ node: { id, spec, dependencies }, status, error, annotations }) => {
    const own = framesByTask.get(id) ?? []
    const { usage, cost } = sumUsage(own)
    return {
      id,
      title:
        isNamedByPrompt(projection, spec) && !includeContent
          ? `Prompt for ${formatLabel(spec.assignee)}`
          : formatLabel(spec.title),
      state: held.has(id) ? 'waiting' : status,
      agent: formatLabel(own[0]?.agent ?? spec.assignee),
      needs: dependencies.flatMap((dependency) => positions.get(dependency.id) ?? []),
      startedAt: own[0]?.startedAt,
      endedAt: status === 'in_progress' ? undefined : getLatestEnd(own, projection),
      tokens: usage.input_tokens + usage.output_tokens,
      cost,
      retries: own.reduce((sum, conversation) => sum + conversation.retries, 0) || undefined,
      error: formatLabel(error?.message),
      marks: getMarks(annotations, added.has(id)),
    }
  })
}

function isNamedByPrompt({ input }: RunProjection, { title, prompt }: TaskSpec): boolean {
  return Boolean(input?.prompt || (typeof prompt === 'string' && title === toSingleLine(prompt.trimStart(), 80)))
}

function getMarks(marks: TaskAnnotations, wasAdded: boolean): string[] | undefined {
  const { reused, cached, degraded, verification, recoveredByRevision, supersededByRevision } = marks
  const words = [
    wasAdded && 'added',
    reused && 'reused',
    cached && 'cached',
    degraded && 'by fallback',
    verification && `judges ${verification.verdict}`,
    recoveredByRevision && 'recovered',
    supersededByRevision && 'superseded',
  ].filter((word) => typeof word === 'string')
  return words.length > 0 ? words : undefined
}

function getLatestEnd(conversations: ConversationProjection[], { endedAt }: RunProjection): number | undefined {
  return (
    conversations.reduce((latest, conversation) => Math.max(latest, conversation.endedAt ?? endedAt ?? 0), 0) ||
    undefined
  )
}

function getApprovalTask({ conversations }: RunProjection, { frame, request }: ApprovalProjection): string | undefined {
  return conversations.get(frame ?? '')?.task ?? request.taskId
}

function buildApprovalViews(projection: RunProjection): ApprovalView[] {
  const decisions = groupBy(projection.decisions, ({ requestId }) => requestId)
  return [...projection.approvals.values()].map((approval) => {
    const { request, requestedAt } = approval
    return {
      id: request.id,
      scope: request.scope,
      state: getApprovalState(projection, approval),
      task: getApprovalTask(projection, approval),
      toolName: formatLabel(request.toolName),
      requestedAt,
      decisions: (decisions.get(request.id) ?? [])
        .filter(({ expired }) => !expired)
        .map(({ reviewer, decision, edit, reason, decidedAt }) => ({
          reviewer: formatLabel(reviewer.displayName ?? reviewer.id),
          approved: decision === 'approve',
          edited: edit !== undefined,
          reason: formatLabel(reason),
          at: decidedAt.getTime(),
        })),
    }
  })
}

function getApprovalState({ pending }: RunProjection, approval: ApprovalProjection): ApprovalView['state'] {
  const { verdict } = approval
  if (!verdict) return pending.has(approval) ? 'pending' : 'withdrawn'
  if (verdict.expired) return 'expired'
  return verdict.decision === 'approve' ? 'approved' : 'rejected'
}
