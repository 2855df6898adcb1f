import type { JSX } from 'preact'
import { useEffect, useState } from 'preact/hooks'
import type { TaskView } from '../../types.ts'
import { formatCompactNumber, formatDuration } from '../format.ts'
import { getTone, IconButton, StateIcon } from '../parts.tsx'
import { useSize } from '../use-size.ts'
import type { Focus } from './filters.tsx'
import { type Layout, NODE } from './layout.ts'

const MARGIN = 20
const MAX_HEIGHT = 380
/** Below this scale, titles are illegible, so the graph scrolls instead. */
const MIN_FIT = 0.68

export function Graph({ layout, tasks, focus }: { layout: Layout; tasks: TaskView[]; focus: Focus }): JSX.Element {
  const [box, { width }] = useSize<HTMLDivElement>()
  const [zoom, setZoom] = useState<number>()
  const whole = Math.min(1, (width - 2 * MARGIN) / layout.width, (MAX_HEIGHT - 2 * MARGIN) / layout.height)
  const scale = zoom ?? Math.max(whole, MIN_FIT)
  const isSelected = (task: number): boolean => tasks[task]?.id === focus.selected
  useEffect(() => {
    const node = layout.nodes.find(({ task }) => isSelected(task))
    const { clientWidth = 0, clientHeight = 0 } = box.current ?? {}
    if (node)
      box.current?.scrollTo((node.x + NODE.width / 2) * scale - clientWidth / 2, node.y * scale - clientHeight / 2)
  }, [focus.selected])

  return (
    <div class="graph">
      <div class="graph-scroll" ref={box} onPointerMove={handleDrag} style={{ maxHeight: `${MAX_HEIGHT}px` }}>
        <div
          class="graph-plane"
          style={{
            width: `${layout.width}px`,
            height: `${layout.height}px`,
            zoom: scale,
            margin: `${MARGIN / scale}px auto`,
          }}
        >
          <svg width={layout.width} height={layout.height} aria-hidden="true">
            {layout.edges.map(({ from, to, path }) => (
              <path key={`${from}-${to}`} d={path} class={isSelected(from) || isSelected(to) ? 'selected' : ''} />
            ))}
          </svg>
          {layout.nodes.map(({ task, x, y }) => (
            <Node key={task} task={tasks[task] as TaskView} x={x} y={y} focus={focus} />
          ))}
        </div>
      </div>
      {whole < MIN_FIT && (
        <div class="graph-zoom">
          <IconButton icon="minus" label="Zoom out" onClick={() => setZoom(Math.max(scale / 1.25, whole))} />
          <IconButton icon="plus" label="Zoom in" onClick={() => setZoom(Math.min(scale * 1.25, 1.5))} />
          <IconButton icon="fit" label="Show the whole graph" onClick={() => setZoom(whole)} />
        </div>
      )}
    </div>
  )
}

function handleDrag({ buttons, pointerType, currentTarget, movementX, movementY }: PointerEvent): void {
  const box = currentTarget as HTMLElement
  if (buttons === 1 && pointerType === 'mouse') box.scrollBy(-movementX, -movementY)
}

function Node({ task, x, y, focus }: { task: TaskView; x: number; y: number; focus: Focus }): JSX.Element {
  const { id, title, state, agent, startedAt, endedAt, tokens, marks = [] } = task
  const isSelected = id === focus.selected
  const took = startedAt && endedAt && formatDuration(endedAt - startedAt)
  return (
    <button
      type="button"
      class={`node ${getTone(state)} ${focus.matches?.has(id) === false ? 'dimmed' : ''}`}
      style={{ left: `${x}px`, top: `${y}px`, width: `${NODE.width}px`, height: `${NODE.height}px` }}
      title={`${title}\n${formatCompactNumber(tokens)} tokens`}
      aria-pressed={isSelected}
      onClick={() => focus.select(isSelected ? undefined : id)}
    >
      <StateIcon state={state} />
      <strong>{title}</strong>
      <small class="muted">{[...marks, agent, took].filter(Boolean).join(' · ')}</small>
    </button>
  )
}
