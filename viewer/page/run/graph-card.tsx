import type { ComponentChildren, JSX } from 'preact'
import { useMemo } from 'preact/hooks'
import type { TaskView } from '../../types.ts'
import { Empty } from '../parts.tsx'
import type { Focus } from './filters.tsx'
import { Graph } from './graph.tsx'
import { canLayOut, layOut } from './layout.ts'
import { getNeighbourhood } from './shape.ts'
import { TaskMap } from './task-map.tsx'

const NEIGHBOURS = 4

/** Renders the full graph if it is small enough to read, or else a task map and the selected task's subgraph. */
export function GraphCard(props: { tasks: TaskView[]; focus: Focus; children: ComponentChildren }): JSX.Element {
  const { tasks, focus } = props
  // A live run's tasks are new objects in every view, and their edges seldom change.
  const edges = useMemo(() => JSON.stringify(tasks.map(({ needs }) => needs)), [tasks])
  const needs = useMemo((): number[][] => JSON.parse(edges), [edges])
  const isSmall = useMemo(() => canLayOut(needs), [needs])
  const centre = isSmall ? -1 : tasks.findIndex(({ id }) => id === focus.selected)
  const layout = useMemo(() => {
    if (centre >= 0) return layOut(needs, getNeighbourhood(needs, centre, NEIGHBOURS))
    return isSmall && needs.length > 0 ? layOut(needs, [...needs.keys()]) : undefined
  }, [needs, isSmall, centre])

  return (
    <section class="card">
      <header>
        <h2>Tasks</h2>
        {props.children}
      </header>
      {tasks.length === 0 && <Empty title="No tasks">They appear here once the goal is planned.</Empty>}
      {!isSmall && <TaskMap tasks={tasks} needs={needs} focus={focus} />}
      {layout && <Graph key={centre} layout={layout} tasks={tasks} focus={focus} />}
    </section>
  )
}
