import { FermataError } from '../util/errors.ts'
import { formatNames, normalizeName } from '../util/text.ts'
import type { Task, TaskSpec } from './task-spec.ts'

export interface TaskNode {
  id: string
  index: number
  spec: TaskSpec
  dependencies: TaskNode[]
  dependents: TaskNode[]
}

export function getDefaultTaskId(index: number): string {
  return `task-${index + 1}`
}

/** Returns `count` default task ids that are not in `used`, starting at index `used.length`. */
export function allocateTaskIds(used: string[], count: number): string[] {
  const taken = new Set(used)
  const ids: string[] = []
  for (let index = used.length; ids.length < count; index++)
    if (!taken.has(getDefaultTaskId(index))) ids.push(getDefaultTaskId(index))
  return ids
}

/** Links tasks by id or title. Default ids derive from the index, so they are the same on every replay. */
export function buildGraph(specs: TaskSpec[]): TaskNode[] {
  const nodes = specs.map((spec, index): TaskNode => {
    return { id: spec.id ?? getDefaultTaskId(index), index, spec, dependencies: [], dependents: [] }
  })
  const find = createTaskFinder(nodes)
  for (const node of nodes) {
    for (const reference of node.spec.dependsOn ?? []) {
      const dependency = find(reference)
      if (typeof dependency === 'string')
        throw createDependencyError(`Task "${node.spec.title}" depends on ${formatNames([reference])}, ${dependency}.`)
      if (dependency.dependents.at(-1) === node) continue
      node.dependencies.push(dependency)
      dependency.dependents.push(node)
    }
  }
  assertAcyclic(nodes)
  return nodes
}

/** Returns a lookup by explicit id, then title, then default id. A failed lookup returns an error description. */
export function createTaskFinder(nodes: TaskNode[]): (reference: string) => TaskNode | string {
  const byId = new Map<string, TaskNode>()
  const byTitle = new Map<string, TaskNode | string>()
  for (const node of nodes) {
    if (byId.has(node.id)) throw new FermataError('INVALID_TASK', `Two tasks have the id "${node.id}". Change one.`)
    byId.set(node.id, node)
    const key = normalizeName(node.spec.title)
    byTitle.set(key, byTitle.has(key) ? 'which is the title of several tasks. Give them distinct titles' : node)
  }
  const describeUnknown = (): string =>
    `which is no task's title or id. The titles are ${formatNames(nodes.map(({ spec }) => spec.title))}`
  return (reference) => {
    const node = byId.get(reference)
    return node?.spec.id ? node : (byTitle.get(normalizeName(reference)) ?? node ?? describeUnknown())
  }
}

/** Returns the transitive dependents of `nodes`, traversing only tasks for which `passes` returns true. */
export function listDescendants(nodes: TaskNode[], predicate: (node: TaskNode) => boolean = () => true): TaskNode[] {
  const found = new Set(nodes)
  const roots = found.size
  for (const node of found) for (const dependent of node.dependents) if (predicate(dependent)) found.add(dependent)
  return [...found].slice(roots)
}

export function toTask(node: TaskNode): Task {
  return { ...node.spec, id: node.id, dependsOn: node.dependencies.map((dependency) => dependency.id) }
}

/** Orders each task after its dependencies. Tasks in a cycle, or downstream of one, are omitted. */
export function sortTopologically(nodes: TaskNode[]): TaskNode[] {
  const unmet = nodes.map((node) => node.dependencies.length)
  const ordered = nodes.filter((node) => node.dependencies.length === 0)
  for (const node of ordered) {
    for (const dependent of node.dependents) {
      unmet[dependent.index] = (unmet[dependent.index] ?? 0) - 1
      if (unmet[dependent.index] === 0) ordered.push(dependent)
    }
  }
  return ordered
}

function assertAcyclic(nodes: TaskNode[]): void {
  const ordered = sortTopologically(nodes)
  if (ordered.length === nodes.length) return
  const sorted = new Set(ordered)
  const isUnsorted = (node: TaskNode): boolean => !sorted.has(node)

  // Every unsorted task depends on another unsorted task, so following dependencies must revisit a task.
  const path = new Set<TaskNode>()
  let node = nodes.find(isUnsorted)
  while (node && !path.has(node)) {
    path.add(node)
    node = node.dependencies.find(isUnsorted)
  }
  const pathNodes = [...path]
  const titles = pathNodes.slice(pathNodes.indexOf(node as TaskNode)).map((member) => member.spec.title)
  throw createDependencyError(
    `These tasks depend on each other in a cycle: ${formatNames(titles)}. Remove one dependency.`,
  )
}

function createDependencyError(message: string): FermataError {
  return new FermataError('INVALID_TASK_DEPENDENCIES', message)
}
