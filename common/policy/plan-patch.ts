import {
  allocateTaskIds,
  buildGraph,
  createTaskFinder,
  listDescendants,
  type TaskNode,
  toTask,
} from '../tasks/graph.ts'
import { TASK_FIELDS, type Task, type TaskSpec, type TaskStatus } from '../tasks/task-spec.ts'
import { FermataError } from '../util/errors.ts'
import { checkFields, type Fields, list, required, text, textList } from '../util/fields.ts'
import { formatNames } from '../util/text.ts'

export interface AddedTask extends Omit<TaskSpec, 'id'> {
  /** The name by which other tasks of the same patch reference this task in `dependsOn`. */
  key?: string
  /** A failed or superseded task, whose dependents then wait for this one. */
  replaces?: string
}

/** A change to the plan of a run in progress. Only tasks that have not started can be changed. */
export interface PlanPatch {
  reason: string
  addTasks?: AddedTask[]
  retargetPending?: { taskId: string; assignee: string }[]
  supersedePending?: string[]
}

/** A patch validated against the plan, with every task reference resolved to an id. */
export interface Revision {
  reason: string
  /** The task whose outcome led to it. */
  trigger: string
  added: (Task & { replaces?: string })[]
  retargeted: { taskId: string; assignee: string }[]
  /** The ids of the superseded tasks, including their dependents. */
  superseded: string[]
}

export interface RecordedRecovery {
  /** `model` is asked after a failure, and the other two after every task. */
  by: 'callback' | 'model' | 'supervisor'
  maxPlanRevisions: number
  maxAddedTasks: number
  hasGate: boolean
}

const CODE = 'INVALID_PLAN_PATCH'
const { id: _, ...SPEC_FIELDS } = TASK_FIELDS
const ADDED_FIELDS: Fields<AddedTask> = { ...SPEC_FIELDS, key: text(200), replaces: text() }

export function checkPatch(value: unknown): PlanPatch {
  const fields = { reason: required(text(4000)), addTasks: list, retargetPending: list, supersedePending: textList }
  const patch = checkFields<PlanPatch>(value, fields, CODE, 'The patch')
  const retarget = { taskId: required(text()), assignee: required(text()) }
  patch.addTasks &&= patch.addTasks.map((task, i) => checkFields(task, ADDED_FIELDS, CODE, `Added task ${i + 1}`))
  patch.retargetPending &&= patch.retargetPending.map((each) =>
    checkFields<typeof each>(each, retarget, CODE, 'A retarget'),
  )
  return patch
}

export function isEmptyPatch({ addTasks, retargetPending, supersedePending }: PlanPatch): boolean {
  return !addTasks?.length && !retargetPending?.length && !supersedePending?.length
}

/** Resolves a patch against `graph`, and throws if it is invalid. `getStatus` must reflect the outcome of `trigger`. */
export function buildRevision(
  { reason, addTasks = [], retargetPending = [], supersedePending = [] }: PlanPatch,
  graph: TaskNode[],
  trigger: string,
  getStatus: (node: TaskNode) => TaskStatus | undefined,
): Revision {
  const find = createTaskFinder(graph)
  const getTask = (reference: string): TaskNode => {
    const node = find(reference)
    if (typeof node === 'string') throw new FermataError(CODE, `The patch names ${formatNames([reference])}, ${node}.`)
    return node
  }
  const isUnstarted = (node: TaskNode): boolean => ['pending', 'blocked'].includes(getStatus(node) ?? '')
  const getUnstartedTask = (reference: string): TaskNode => {
    const node = getTask(reference)
    if (isUnstarted(node)) return node
    throw new FermataError(CODE, `Task "${node.spec.title}" is ${getStatus(node)}, so it cannot be changed.`)
  }

  const ids = allocateTaskIds(
    graph.map(({ id }) => id),
    addTasks.length,
  )
  const keys = new Map(addTasks.map((task, i) => [task.key ?? task.title, ids[i] as string]))
  if (keys.size < addTasks.length) throw new FermataError(CODE, 'Two added tasks have the same key.')
  const added = addTasks.map(({ key: _key, replaces, dependsOn = [], ...spec }, i) => ({
    ...spec,
    id: ids[i] as string,
    dependsOn: dependsOn.map((reference) => keys.get(reference) ?? getTask(reference).id),
    replaces: replaces && getTask(replaces).id,
  }))
  const retargeted = retargetPending.map(({ taskId, assignee }) => ({ taskId: getUnstartedTask(taskId).id, assignee }))
  const replacedWaiting = added.flatMap(({ replaces }) =>
    replaces && getStatus(getTask(replaces)) !== 'failed' ? replaces : [],
  )
  const named = [...supersedePending, ...replacedWaiting].map((reference) => getUnstartedTask(reference).index)

  const revised = buildGraph(applyRevision(graph, { added, retargeted }))
  const roots = [...new Set(named)].map((index) => revised[index] as TaskNode)
  const dropped = new Set([
    ...roots,
    ...listDescendants(roots, (node) => node.index < graph.length && isUnstarted(node)),
  ])
  const willNeverComplete = (node: TaskNode): boolean =>
    dropped.has(node) || ['failed', 'skipped'].includes(getStatus(node) ?? '')
  const unreachable = revised.slice(graph.length).find((node) => node.dependencies.some(willNeverComplete))
  if (unreachable)
    throw new FermataError(CODE, `Added task "${unreachable.spec.title}" depends on a task that will never complete.`)
  return { reason, trigger, added, retargeted, superseded: [...dropped].map((node) => node.id) }
}

/** The plan after a revision. Existing tasks keep their indexes, and `added` tasks are appended. */
export function applyRevision(
  graph: TaskNode[],
  { added, retargeted }: Pick<Revision, 'added' | 'retargeted'>,
): Task[] {
  const replacementIds = new Map(added.map(({ replaces, id }) => [replaces, id]))
  const assignees = new Map(retargeted.map(({ taskId, assignee }) => [taskId, assignee]))
  const kept = graph.map(toTask).map((task) => ({
    ...task,
    ...(assignees.has(task.id) && { assignee: assignees.get(task.id) }),
    dependsOn: task.dependsOn.map((id) => replacementIds.get(id) ?? id),
  }))
  return [...kept, ...added.map(({ replaces: _replaces, ...task }) => task)]
}
