import type { SchedulingStrategy } from '../protocol/team-manifest.ts'
import { sortTopologically, type TaskNode } from '../tasks/graph.ts'
import { PRIORITIES } from '../tasks/task-spec.ts'

/** Bounds the cost of `computeCriticality`, which runs in one workflow task. */
const MAX_WORD_OPERATIONS = 4_000_000

/**
 * Returns the number of transitive dependents of each task. An exact count takes O(tasks * edges) time, so a very
 * large graph counts an even sample of its tasks.
 */
export function computeCriticality(graph: TaskNode[]): number[] {
  const edges = graph.reduce((sum, node) => sum + node.dependents.length, 0)
  const counts = graph.map(() => 0)
  if (edges === 0) return counts
  const words = Math.min(Math.ceil(graph.length / 32), Math.ceil(MAX_WORD_OPERATIONS / (graph.length + edges)))
  const stride = Math.ceil(graph.length / (words * 32))
  const reach = new Int32Array(graph.length * words)
  const { imul } = Math
  for (const { index, dependents } of sortTopologically(graph).reverse()) {
    const row = index * words
    for (const dependent of dependents) {
      const from = dependent.index * words
      for (let i = 0; i < words; i++) reach[row + i] = (reach[row + i] as number) | (reach[from + i] as number)
    }
    let count = 0
    for (let i = 0; i < words && dependents.length > 0; i++) {
      let bits = reach[row + i] as number
      bits -= (bits >>> 1) & 0x55555555
      bits = (bits & 0x33333333) + ((bits >>> 2) & 0x33333333)
      count += imul((bits + (bits >>> 4)) & 0x0f0f0f0f, 0x01010101) >>> 24
    }
    counts[index] = Math.max(count * stride, dependents.length)
    if (index % stride !== 0) continue
    const own = row + ((index / stride) >>> 5)
    reach[own] = (reach[own] as number) | (1 << ((index / stride) & 31))
  }
  return counts
}

/** Of the tasks that are ready, the one of highest rank starts first. Equal ranks keep the order of the queue. */
export function computeRanks(graph: TaskNode[], strategy: SchedulingStrategy): number[] {
  const followsCriticalPath = strategy === 'dependency-first' || strategy === 'composite'
  const criticality = followsCriticalPath ? computeCriticality(graph) : []
  return graph.map(
    ({ spec, index }) => PRIORITIES.indexOf(spec.priority ?? 'normal') * 2 ** 32 + (criticality[index] ?? 0),
  )
}
