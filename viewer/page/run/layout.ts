import { Graph, layout } from '@dagrejs/dagre'
import { computeStages, type Needs } from './shape.ts'

export const NODE = { width: 188, height: 68 }
const GAP = 14
const GRID_COLUMNS = 4
/** Layout time is superlinear in graph size. An edge counts once for each stage that it crosses. */
const MAX_TASKS = 60
const MAX_EDGE_STAGES = 300

interface Point {
  x: number
  y: number
}

export interface Layout {
  width: number
  height: number
  nodes: ({ task: number } & Point)[]
  edges: { from: number; to: number; path: string }[]
}

export function canLayOut(needs: Needs): boolean {
  if (needs.length > MAX_TASKS) return false
  const depths = new Map(computeStages(needs).flatMap((stage, depth) => stage.map((task) => [task, depth])))
  const lengths = needs.flatMap((own, task) => own.map((need) => (depths.get(task) ?? 0) - (depths.get(need) ?? 0)))
  return lengths.reduce((sum, length) => sum + length, 0) <= MAX_EDGE_STAGES
}

/** Computes the coordinates of the `shown` tasks and the edges between them. */
export function layOut(needs: Needs, shown: number[]): Layout {
  const graph = new Graph().setGraph({ rankdir: 'LR', nodesep: GAP, ranksep: 38, edgesep: 10 })
  for (const task of shown) graph.setNode(String(task), { ...NODE })
  const links = shown.flatMap((to) =>
    (needs[to] ?? []).filter((from) => graph.hasNode(String(from))).map((from) => ({ from, to })),
  )
  if (links.length === 0) return buildGrid(shown)
  for (const { from, to } of links) graph.setEdge(String(from), String(to), {})
  layout(graph)

  const getCentre = (task: number): Point => graph.node(String(task))
  const getEdgePoint = (task: number, side: 1 | -1): Point => ({
    x: getCentre(task).x + (side * NODE.width) / 2,
    y: getCentre(task).y,
  })
  return {
    width: graph.graph().width,
    height: graph.graph().height,
    nodes: shown.map((task) => ({ task, x: getEdgePoint(task, -1).x, y: getCentre(task).y - NODE.height / 2 })),
    edges: links.map(({ from, to }) => {
      // Dagre's points alternate between gaps and stages. The edge is horizontal within each stage that it crosses.
      const points: Point[] = graph.edge(String(from), String(to)).points.slice(1, -1)
      const passes = points
        .filter((_, index) => index % 2 === 1)
        .flatMap(({ x, y }) => [-1, 1].map((side) => ({ x: x + (side * NODE.width) / 2, y })))
      return { from, to, path: buildCurvePath([getEdgePoint(from, 1), ...passes, getEdgePoint(to, -1)]) }
    }),
  }
}

/** Arranges independent tasks in a grid, since Dagre would put them in one tall column. */
function buildGrid(shown: number[]): Layout {
  const [across, down] = [NODE.width + GAP, NODE.height + GAP]
  return {
    width: Math.min(shown.length, GRID_COLUMNS) * across - GAP,
    height: Math.ceil(shown.length / GRID_COLUMNS) * down - GAP,
    nodes: shown.map((task, index) => ({
      task,
      x: (index % GRID_COLUMNS) * across,
      y: Math.floor(index / GRID_COLUMNS) * down,
    })),
    edges: [],
  }
}

function buildCurvePath(points: Point[]): string {
  const segments = points.map(({ x, y }, index) => {
    const before = points[index - 1]
    if (!before) return `M${x} ${y}`
    const middle = (before.x + x) / 2
    return `C${middle} ${before.y} ${middle} ${y} ${x} ${y}`
  })
  return segments.join('')
}
