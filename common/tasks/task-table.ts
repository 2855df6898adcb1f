import type { TaskNode } from './graph.ts'
import type { TaskStatus } from './task-spec.ts'

/**
 * The status of each task of a plan, and the transitions between statuses. The workflow applies them as it decides,
 * and a reader applies the same ones from history.
 */
export class TaskTable {
  graph: TaskNode[] = []
  /** By task index. */
  statuses: TaskStatus[]
  private unmetDependencyCounts: number[] = []

  constructor(statuses: TaskStatus[] = []) {
    this.statuses = statuses
  }

  getStatus({ index }: Pick<TaskNode, 'index'>): TaskStatus | undefined {
    return this.statuses[index]
  }

  /** Replaces the plan. The tasks that `isReused` selects are complete from the start. */
  setPlan(graph: TaskNode[], isReused: (node: TaskNode) => boolean): void {
    this.statuses = graph.map((node) => {
      if (isReused(node)) return 'completed'
      return node.dependencies.every(isReused) ? 'pending' : 'blocked'
    })
    this.setGraph(graph)
  }

  /** Replaces the graph and keeps each task's status. A task that `graph` adds is blocked until `release`. */
  setGraph(graph: TaskNode[], supersededIds: string[] = []): void {
    const superseded = new Set(supersededIds)
    this.graph = graph
    for (const { id, index } of graph)
      this.statuses[index] = superseded.has(id) ? 'skipped' : (this.statuses[index] ?? 'blocked')
    this.unmetDependencyCounts = graph.map(
      ({ dependencies }) => dependencies.filter((node) => this.getStatus(node) !== 'completed').length,
    )
  }

  /** Whether `node` is still blocked although all of its dependencies are complete. */
  isReleasable(node: TaskNode): boolean {
    return this.getStatus(node) === 'blocked' && this.unmetDependencyCounts[node.index] === 0
  }

  release(node: TaskNode): void {
    this.statuses[node.index] = 'pending'
  }

  /** A completed task starts again if a person's message arrived with its answer. That blocks its dependents again. */
  start(node: TaskNode): void {
    for (const dependent of this.getStatus(node) === 'completed' ? node.dependents : []) {
      this.addUnmetDependencies(dependent, 1)
      if (this.getStatus(dependent) === 'pending') this.statuses[dependent.index] = 'blocked'
    }
    this.statuses[node.index] = 'in_progress'
  }

  /** Returns the dependents that have become releasable. */
  complete(node: TaskNode): TaskNode[] {
    this.statuses[node.index] = 'completed'
    for (const dependent of node.dependents) this.addUnmetDependencies(dependent, -1)
    return node.dependents.filter((dependent) => this.isReleasable(dependent))
  }

  fail(node: TaskNode): void {
    this.statuses[node.index] = 'failed'
  }

  skip(node: TaskNode): void {
    this.statuses[node.index] = 'skipped'
  }

  private addUnmetDependencies({ index }: TaskNode, count: number): void {
    this.unmetDependencyCounts[index] = (this.unmetDependencyCounts[index] ?? 0) + count
  }
}
