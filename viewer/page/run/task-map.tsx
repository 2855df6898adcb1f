import type { JSX } from 'preact'
import { useMemo, useState } from 'preact/hooks'
import type { TaskView } from '../../types.ts'
import { formatCount } from '../format.ts'
import { formatLabel, getTone, type Tone } from '../parts.tsx'
import { useSize } from '../use-size.ts'
import type { Focus } from './filters.tsx'
import { computeStages, type Needs } from './shape.ts'

const HEIGHT = 180
const TONES: Tone[] = ['plain', 'good', 'busy', 'warning', 'bad']
/** With more stages than this, the gaps between them would use too much of the width. */
const MAX_SEPARATE_STAGES = 40

interface Grid {
  pitch: number
  rows: number
  /** Task indexes in column-major order. An empty cell is undefined. */
  cells: (number | undefined)[]
}

/** Returns the grid with the largest cells that fits every task in `width`. Stages run from left to right. */
function buildGrid(stages: number[][], width: number): Grid {
  const groups = stages.length > MAX_SEPARATE_STAGES ? [stages.flat()] : stages
  const countColumns = (rows: number): number =>
    groups.reduce((sum, group) => sum + Math.ceil(group.length / rows) + 1, -1)
  let pitch = 22
  while (pitch > 2 && countColumns(Math.floor(HEIGHT / pitch)) * pitch > width) pitch--
  let rows = Math.floor(HEIGHT / pitch)
  while (rows > 1 && countColumns(rows - 1) * pitch <= width) rows--
  const cells = groups.flatMap((group) =>
    Array.from({ length: (Math.ceil(group.length / rows) + 1) * rows }, (_, index) => group[index]),
  )
  return { pitch, rows, cells }
}

/** Renders each task as a square, with one SVG path per colour so that 10,000 tasks render quickly. */
export function TaskMap({ tasks, needs, focus }: { tasks: TaskView[]; needs: Needs; focus: Focus }): JSX.Element {
  const [box, { width }] = useSize<HTMLDivElement>()
  const [hovered, setHovered] = useState<TaskView>()
  const stages = useMemo(() => computeStages(needs), [needs])
  const { pitch, rows, cells } = useMemo(() => buildGrid(width ? stages : [], width), [stages, width])
  const side = pitch - (pitch > 9 ? 3 : pitch > 2 ? 1 : 0)
  const buildSquaresPath = (test: (task: TaskView) => boolean): string => {
    const buildSquarePath = (cell: number): string =>
      `M${Math.floor(cell / rows) * pitch} ${(cell % rows) * pitch}h${side}v${side}h-${side}z`
    return cells
      .map((task, cell) => (task !== undefined && test(tasks[task] as TaskView) ? buildSquarePath(cell) : ''))
      .join('')
  }
  const layers = useMemo(() => {
    const matchesFilter = ({ id }: TaskView): boolean => focus.matches?.has(id) ?? true
    return [
      <path key="dimmed" class="dimmed" d={buildSquaresPath((task) => !matchesFilter(task))} />,
      ...TONES.map((tone) => (
        <path
          key={tone}
          class={tone}
          d={buildSquaresPath((task) => matchesFilter(task) && getTone(task.state) === tone)}
        />
      )),
    ]
  }, [tasks, cells, focus.matches])
  const selection = useMemo(() => buildSquaresPath(({ id }) => id === focus.selected), [cells, focus.selected])
  const findTaskAt = ({ offsetX, offsetY }: PointerEvent): TaskView | undefined =>
    tasks[cells[Math.floor(offsetX / pitch) * rows + Math.floor(offsetY / pitch)] ?? -1]

  return (
    <div class="map">
      <div ref={box}>
        <svg
          width={width}
          height={rows * pitch}
          role="img"
          aria-label="A map of all tasks. The timeline lists them too."
          onPointerMove={(event) => setHovered(findTaskAt(event))}
          onPointerLeave={() => setHovered(undefined)}
          onPointerUp={(event) => focus.select(findTaskAt(event)?.id)}
        >
          {layers}
          <path class="selected" d={selection} />
        </svg>
      </div>
      <p class="muted">
        {hovered
          ? `${hovered.title} · ${formatLabel(hovered.state)}`
          : `${formatCount(tasks.length, 'task')} in ${formatCount(stages.length, 'stage')}, from left to right. Select one to see the graph around it.`}
      </p>
    </div>
  )
}
