import { groupBy } from '../common/util/group-by.ts'
import type { RunSource } from '../history/views/run-source.ts'
import { buildSpans } from '../history/views/spans/run-spans.ts'
import type { Span } from '../history/views/spans/span.ts'
import type { SpanView, TaskView } from './types.ts'

const ROLE_NAMES: Record<string, string> = {
  planner: 'Plan the work',
  replanner: 'Revise the plan',
  profiler: 'Route the goal',
  synthesis: 'Write the answer',
}
const SCOPE_NAMES: Record<string, string> = {
  plan: 'the plan',
  plan_patch: 'a revision',
  task_round: 'a round',
  task_dispatch: 'the start',
}
const FAILURES = ['error', 'timeout', 'budget_exhausted', 'rejected']

/** Returns the run's spans in waterfall order. A task's span and its own agent's span are merged into one row. */
export async function buildSpanViews(source: RunSource, tasks: TaskView[]): Promise<SpanView[]> {
  const [root, ...spans] = await buildSpans(source)
  const children = groupBy(spans, ({ parentSpanId }) => parentSpanId)
  const tasksById = new Map(tasks.map((task) => [task.id, task]))
  const listChildren = (span: Span): Span[] =>
    (children.get(span.spanId) ?? []).flatMap((child) =>
      span.kind === 'task' && getText(child, 'fermata.frame.id') === getText(span, 'fermata.task.id')
        ? listChildren(child)
        : child,
    )

  const views: SpanView[] = []
  const addDescendants = (parent: Span, depth: number, inherited?: string): void => {
    for (const span of listChildren(parent).sort(compareByTime)) {
      const subject = getText(span, 'fermata.task.id') ?? getText(span, 'fermata.frame.id') ?? inherited
      const task = span.kind === 'task' ? tasksById.get(subject ?? '') : undefined
      views.push({
        kind: span.kind,
        name: task?.title ?? getName(span),
        depth,
        start: span.startedAt,
        end: span.endedAt,
        failed: FAILURES.includes(span.status.code) || undefined,
        tokens: task?.tokens ?? getTokens(span),
        subject,
      })
      addDescendants(span, depth + 1, subject)
    }
  }
  if (root) addDescendants(root, 0)
  return views
}

/** Breaks ties by end time, since a fast tool call may start in the same millisecond as the next model call. */
function compareByTime(a: Span, b: Span): number {
  return a.startedAt - b.startedAt || (a.endedAt ?? Number.MAX_VALUE) - (b.endedAt ?? Number.MAX_VALUE)
}

function getText({ attributes }: Span, name: string): string | undefined {
  return attributes[name]?.toString()
}

function getName(span: Span): string {
  // A span's name is its operation followed by its target.
  const target = span.name.slice(span.name.indexOf(' ') + 1)
  const role = getText(span, 'fermata.frame.role')
  if (role) return ROLE_NAMES[role] ?? (role === 'judge' ? `Judge: ${target}` : target)
  return span.kind === 'approval' ? `Approval of ${SCOPE_NAMES[target] ?? target}` : target
}

function getTokens({ kind, attributes }: Span): number | undefined {
  const prefix = kind === 'llm' ? 'gen_ai' : 'fermata'
  return (
    Number(attributes[`${prefix}.usage.input_tokens`]) + Number(attributes[`${prefix}.usage.output_tokens`]) ||
    undefined
  )
}
