import type { ComponentChildren, JSX } from 'preact'
import { useMemo } from 'preact/hooks'
import type { RunView, TaskState } from '../../types.ts'
import {
  formatCompactNumber,
  formatCost,
  formatCount,
  formatDate,
  formatDuration,
  formatNumber,
  getTokenCount,
} from '../format.ts'
import { formatLabel, getTone, Icon, Pill } from '../parts.tsx'
import { escapeForDisplay } from '../visible.tsx'

const ORDER: TaskState[] = ['completed', 'failed', 'in_progress', 'waiting', 'skipped', 'pending', 'blocked']

export function Heading({ view, children }: { view: RunView; children: ComponentChildren }): JSX.Element {
  return (
    <header class="heading">
      <div class="heading-row">
        <Pill state={view.paused ? 'paused' : view.state} />
        <span class="heading-facts muted">
          {view.team} · {formatDate(view.startedAt)} · <code>{escapeForDisplay(view.runId)}</code>
          {view.forkedFrom && ` · a fork of ${view.forkedFrom}`}
        </span>
        {view.webUrl?.startsWith('http') && (
          <a class="button" href={view.webUrl} target="_blank" rel="noreferrer">
            Temporal <Icon name="link" />
          </a>
        )}
        {children}
      </div>
      <h1 title={view.title}>{view.title}</h1>
      {view.message && !view.approvals.some(({ state }) => state === 'pending') && (
        <p class={`callout ${getTone(view.state)}`}>{view.message}</p>
      )}
    </header>
  )
}

export function countStates({ tasks }: RunView): [TaskState, number][] {
  const counts = new Map(ORDER.map((state) => [state, 0]))
  for (const { state } of tasks) counts.set(state, (counts.get(state) ?? 0) + 1)
  return [...counts].filter(([, amount]) => amount > 0)
}

export function Stats({ view }: { view: RunView }): JSX.Element {
  const { states, models, tools } = useMemo(() => {
    const countSpans = (kind: string): number => view.spans.filter((span) => span.kind === kind).length
    return { states: countStates(view), models: countSpans('llm'), tools: countSpans('tool') }
  }, [view])
  const completed = states.find(([state]) => state === 'completed')?.[1] ?? 0
  const { usage, cost, tasks, approvals } = view
  return (
    <dl class="stats card">
      <Stat name="Tasks" value={`${formatNumber(completed)} of ${formatNumber(tasks.length)}`}>
        <span class="progress">
          {states.map(([state, amount]) => (
            <i
              key={state}
              class={getTone(state)}
              style={{ flexGrow: amount }}
              title={`${formatLabel(state)}: ${amount}`}
            />
          ))}
        </span>
      </Stat>
      <Stat name="Duration" value={formatDuration((view.endedAt ?? view.asOf) - view.startedAt)}>
        {formatCount(approvals.length, 'approval')}
      </Stat>
      <Stat name="Model calls" value={formatNumber(models)}>
        {formatCount(tools, 'tool call')}
      </Stat>
      <Stat name="Tokens" value={formatCompactNumber(getTokenCount(usage))}>
        {formatCompactNumber(usage.input_tokens)} in · {formatCompactNumber(usage.output_tokens)} out
      </Stat>
      <Stat name="Cost" value={formatCost(cost)}>
        {cost === undefined ? 'Not priced' : 'Estimated'}
      </Stat>
    </dl>
  )
}

function Stat({ name, value, children }: { name: string; value: string; children: ComponentChildren }): JSX.Element {
  return (
    <div>
      <dt>{name}</dt>
      <dd class="figure">{value}</dd>
      <dd class="muted">{children}</dd>
    </div>
  )
}
