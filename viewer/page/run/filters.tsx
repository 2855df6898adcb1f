import type { JSX } from 'preact'
import { useMemo } from 'preact/hooks'
import type { RunView } from '../../types.ts'
import { formatCount, formatNumber } from '../format.ts'
import { formatLabel } from '../parts.tsx'
import { countStates } from './summary.tsx'

export const NO_FILTER = { text: '', state: '', agent: '' }
type Filter = typeof NO_FILTER

/** Matches `text` against a task's title, id, agent, error and marks, and the models and tools that it called. */
export function getMatches({ tasks, spans }: RunView, { text, state, agent }: Filter): Set<string> | undefined {
  const query = text.trim().toLowerCase()
  if (!query && !state && !agent) return undefined
  const matchesQuery = (field: string | undefined): boolean => field?.toLowerCase().includes(query) ?? false
  const bySpan = new Set(spans.filter(({ name }) => matchesQuery(name)).map(({ subject }) => subject))
  const passing = tasks.filter(
    (task) =>
      (!state || task.state === state) &&
      (!agent || task.agent === agent) &&
      (bySpan.has(task.id) || [task.title, task.id, task.agent, task.error, ...(task.marks ?? [])].some(matchesQuery)),
  )
  return new Set(passing.map(({ id }) => id))
}

interface Props {
  view: RunView
  filter: Filter
  matches?: Set<string>
  onChange(filter: Filter): void
}

export function Filters({ view, filter, matches, onChange }: Props): JSX.Element {
  const states = useMemo(() => countStates(view), [view])
  const agents = useMemo(() => [...new Set(view.tasks.flatMap(({ agent }) => agent ?? []))], [view])
  const createSetter = (field: keyof Filter) => (event: { currentTarget: { value: string } }) =>
    onChange({ ...filter, [field]: event.currentTarget.value })
  return (
    <search class="filters">
      <output class="muted">
        {matches && `${formatNumber(matches.size)} of ${formatCount(view.tasks.length, 'task')}`}
      </output>
      <input type="search" placeholder="Search tasks" aria-label="Search tasks" onInput={createSetter('text')} />
      <select aria-label="Status" value={filter.state} onChange={createSetter('state')}>
        <option value="">Any status</option>
        {filter.state && !states.some(([state]) => state === filter.state) && (
          <option value={filter.state}>{formatLabel(filter.state)} (0)</option>
        )}
        {states.map(([state, amount]) => (
          <option key={state} value={state}>
            {formatLabel(state)} ({formatNumber(amount)})
          </option>
        ))}
      </select>
      <select aria-label="Agent" value={filter.agent} onChange={createSetter('agent')}>
        <option value="">Any agent</option>
        {agents.map((agent) => (
          <option key={agent}>{agent}</option>
        ))}
      </select>
    </search>
  )
}

/** The selection state shared by the graph, the waterfall and the side panel. */
export interface Focus {
  selected?: string
  select(subject: string | undefined): void
  /** The ids of the tasks that pass the filter, if one is set. */
  matches?: Set<string>
}
