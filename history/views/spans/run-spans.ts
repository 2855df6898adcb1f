import { setImmediate as nextTurn } from 'node:timers/promises'
import { getEndCode } from '../../../common/conversation/agent-result.ts'
import type { RunLogEntry } from '../../../common/protocol/run-log.ts'
import { redact } from '../../../common/util/redact.ts'
import type { ApprovalProjection, RunProjection, TaskProjection } from '../../reader/run-projection.ts'
import { readTranscripts } from '../../reader/transcripts.ts'
import type { RunSource } from '../run-source.ts'
import { sumUsage } from '../run-views.ts'
import { type Capture, Capturer } from './capture.ts'
import { buildConversationSpans, buildTotals, getEnclosingSpanId, type Tracing } from './conversation-spans.ts'
import {
  createSpan,
  createSpanEvent,
  getRootSpanId,
  getSpanId,
  getUnfinishedStatus,
  redactMessage,
  type Span,
  type SpanEvent,
  type SpanOptions,
} from './span.ts'

export interface TraceOptions {
  /** Selects the content to include. `true` includes all kinds. Default: none. */
  capture?: Capture | boolean
}

interface Period {
  from: number
  to: number
}

const ITEMS_PER_TURN = 200

/** Builds a run's spans so far, each after its parent. The result depends only on the run's record. */
export async function buildSpans(
  source: Pick<RunSource, 'projection' | 'payloadStore'>,
  { capture }: TraceOptions = {},
): Promise<Span[]> {
  const { projection } = source
  const tracing = { projection, transcripts: await readTranscripts(source), capturer: new Capturer(capture) }
  const periods = getTaskPeriods(projection)
  const closings = getApprovalCloseTimes(projection)
  // Copy the collections, because the projection of an open run may change between batches.
  const [tasks, conversations, approvals] = [
    [...projection.tasks.values()],
    [...projection.conversations.values()],
    [...projection.approvals.values()],
  ]
  const spans = [
    buildRunSpan(tracing),
    ...(await flatMapInBatches(tasks, (task) => buildTaskSpan(tracing, task, periods.get(task.node.id)) ?? [])),
    ...(await flatMapInBatches(conversations, (conversation) => buildConversationSpans(tracing, conversation))),
    ...(await flatMapInBatches(approvals, (each) =>
      buildApprovalSpan(projection, each, closings.get(each.request.id)),
    )),
  ]

  const byId = new Map(spans.map((span) => [span.spanId, span]))
  for (const entry of projection.entries) {
    const [spanId, event] = buildEvent(projection, entry) ?? []
    if (spanId && event) byId.get(spanId)?.events.push(event)
  }
  return spans
}

function buildRunSpan({ projection, capturer }: Tracing): Span {
  const { runId, input, end, startedAt, endedAt } = projection
  const metadata = Object.entries(redact(input?.metadata ?? {}))
  return createSpan(projection, {
    kind: 'run',
    key: '',
    name: `invoke_workflow ${input?.team ?? ''}`.trimEnd(),
    startedAt,
    ...(end ? { ...end, endedAt } : getUnfinishedStatus(projection)),
    attributes: {
      'gen_ai.operation.name': 'invoke_workflow',
      'gen_ai.workflow.name': input?.team,
      'gen_ai.conversation.id': runId,
      'fermata.run.id': runId,
      'fermata.run.attempt': projection.attempt,
      'fermata.run.forked_from': input?.forkedFrom,
      'fermata.routing.mode': projection.routing?.mode,
      'fermata.routing.source': projection.routing?.source,
      ...buildTotals(sumUsage([...projection.conversations.values()])),
      ...Object.fromEntries(metadata.map(([name, value]) => [`fermata.metadata.${name}`, value])),
    },
    content: { 'fermata.run.goal': capturer.capturePrompt(input?.goal) },
  })
}

/** Returns `undefined` for a task that has no events and is neither completed nor failed. */
function buildTaskSpan(
  { projection, capturer }: Tracing,
  task: TaskProjection,
  period: Period | undefined,
): Span | undefined {
  const { node, status, error, annotations } = task
  if (!period && status !== 'completed' && status !== 'failed') return undefined
  const { from, to } = period ?? { from: projection.startedAt, to: projection.startedAt }
  const endings: Partial<Record<TaskProjection['status'], Pick<SpanOptions, 'code' | 'endedAt'>>> = {
    completed: { code: 'ok', endedAt: to },
    failed: { code: error ? getEndCode(error) : 'error', endedAt: to },
    skipped: projection.conversations.has(node.id) ? undefined : { code: 'skipped', endedAt: to },
  }
  return createSpan(projection, {
    kind: 'task',
    key: node.id,
    name: `task ${node.id}`,
    parentSpanId: getRootSpanId(projection),
    startedAt: from,
    ...(endings[status] ?? getUnfinishedStatus(projection)),
    error,
    attributes: {
      'fermata.task.id': node.id,
      'fermata.task.role': node.spec.role,
      'fermata.task.reused': annotations.reused,
      'fermata.task.cached': annotations.cached,
      'fermata.task.degraded': annotations.degraded,
      'gen_ai.agent.name': projection.conversations.get(node.id)?.agent ?? node.spec.assignee,
    },
    // A title counts as prompt content, because a single-agent run derives it from the prompt.
    content: { 'fermata.task.title': capturer.capturePrompt(node.spec.title) },
    links: node.dependencies.map(({ id }) => ({ type: 'depends_on', spanId: getSpanId(projection, 'task', id) })),
  })
}

/** Returns the interval from each task's first event to its last. */
function getTaskPeriods({ timeline, conversations, approvals }: RunProjection): Map<string, Period> {
  const periods = new Map<string, Period>()
  const extendPeriod = (task: unknown, at: number): void => {
    if (typeof task !== 'string') return
    const { from, to } = periods.get(task) ?? { from: at, to: at }
    periods.set(task, { from: Math.min(from, at), to: Math.max(to, at) })
  }
  for (const item of timeline) if ('task' in item) extendPeriod(item.task, item.at)
  for (const { task, startedAt, endedAt } of conversations.values()) extendPeriod(task, endedAt ?? startedAt)
  for (const { request, requestedAt } of approvals.values()) extendPeriod(request.taskId, requestedAt)
  return periods
}

function getApprovalCloseTimes({ entries }: RunProjection): Map<string, number> {
  const closings = new Map<string, number>()
  for (const entry of entries) {
    if (entry.type === 'approval_pending') closings.delete(entry.request.id)
    if (entry.type === 'approval_decided') closings.set(entry.decision.requestId, entry.at)
    if (entry.type === 'approval_withdrawn') closings.set(entry.requestId, entry.at)
  }
  return closings
}

function buildApprovalSpan(
  projection: RunProjection,
  approval: ApprovalProjection,
  closedAt: number | undefined,
): Span {
  const { request, frame, requestedAt, verdict } = approval
  const endedAt = closedAt ?? projection.endedAt
  const unsettled = endedAt === undefined ? 'suspended' : 'cancelled'
  return createSpan(projection, {
    kind: 'approval',
    key: request.id,
    name: `approval ${request.toolName ?? request.scope}`,
    parentSpanId: getEnclosingSpanId(projection, frame, request.taskId),
    startedAt: requestedAt,
    endedAt,
    code: verdict ? (verdict.decision === 'approve' ? 'ok' : 'rejected') : unsettled,
    attributes: {
      'fermata.approval.id': request.id,
      'fermata.approval.scope': request.scope,
      'fermata.approval.hash': request.requestHash,
      'fermata.approval.decision': verdict?.decision,
      'fermata.approval.reviewer': verdict?.reviewer.id,
      'fermata.approval.edited': verdict?.edit && true,
      'fermata.approval.expired': verdict?.expired,
      'fermata.task.id': request.taskId,
      'gen_ai.agent.name': request.agentName,
      'gen_ai.tool.name': request.toolName,
    },
  })
}

function buildEvent(projection: RunProjection, entry: RunLogEntry): [spanId: string, event: SpanEvent] | undefined {
  const { at } = entry
  switch (entry.type) {
    case 'retry': {
      const { code, message } = entry.error
      const attributes = {
        'error.type': code,
        'fermata.message': redactMessage(message),
        'fermata.delay_ms': entry.delayMs,
      }
      return [getSpanId(projection, 'agent', entry.frame), createSpanEvent('retry', at, attributes)]
    }
    case 'stretch_ended':
      return entry.stop ? undefined : [getSpanId(projection, 'agent', entry.frame), createSpanEvent('worker_lost', at)]
    case 'approval_vote': {
      const { requestId, reviewer } = entry.decision
      const attributes = { 'fermata.approval.reviewer': reviewer.id }
      return [getSpanId(projection, 'approval', requestId), createSpanEvent('vote', at, attributes)]
    }
    case 'warning':
      return [
        getRootSpanId(projection),
        createSpanEvent('warning', at, { 'fermata.message': redactMessage(entry.message) }),
      ]
    case 'verdict': {
      const attributes = {
        'gen_ai.agent.name': entry.judge,
        'fermata.round': entry.round,
        'fermata.accepted': entry.accept,
      }
      return [getSpanId(projection, 'task', entry.task), createSpanEvent('verdict', at, attributes)]
    }
    case 'plan_revision':
      return [getRootSpanId(projection), createSpanEvent(entry.type, at, { 'fermata.task.id': entry.revision.trigger })]
    case 'paused':
    case 'unpaused':
      return [getRootSpanId(projection), createSpanEvent(entry.type, at)]
    case 'resumed':
      return [getRootSpanId(projection), createSpanEvent('restored', at)]
    default:
      return undefined
  }
}

/** `flatMap` that yields to the event loop between batches, so that a large trace does not delay worker heartbeats. */
export async function flatMapInBatches<Item, Result>(
  items: Item[],
  map: (item: Item) => Result | Result[],
): Promise<Result[]> {
  const parts: Result[][] = []
  for (let from = 0; from < items.length; from += ITEMS_PER_TURN) {
    if (from > 0) await nextTurn()
    parts.push(items.slice(from, from + ITEMS_PER_TURN).flatMap(map))
  }
  return parts.flat()
}
