import type { Json } from '../../common/conversation/messages.ts'
import type { BudgetLimits } from '../../common/policy/budget.ts'
import type { InheritedWrite, RunInput } from '../../common/protocol/run-input.ts'
import { buildGraph, createTaskFinder, listDescendants, type TaskNode } from '../../common/tasks/graph.ts'
import { json, TASK_FIELDS, type TaskSpec } from '../../common/tasks/task-spec.ts'
import { FermataError } from '../../common/util/errors.ts'
import { anyText, checkFields, type Fields, text } from '../../common/util/fields.ts'
import { formatNames } from '../../common/util/text.ts'
import { type Effect, listEffects } from '../../history/views/run-effects.ts'
import type { RunSource } from '../../history/views/run-source.ts'
import { buildTaskRecords, readTaskResults } from '../../history/views/run-views.ts'
import { listActiveTasks } from './plan-artifact.ts'
import type { RunOptions, RunSpec } from './start-run.ts'

/** If `output` or `structured` is set, it becomes the task's result and the task does not run. */
export interface TaskEdit extends Partial<Omit<TaskSpec, 'id'>> {
  output?: string
  structured?: Json
}

export interface ForkEdits extends BudgetLimits {
  /** Keyed by task id or title. */
  tasks?: Record<string, TaskEdit>
}

export interface ForkOptions extends Pick<RunOptions, 'runId' | 'abortSignal' | 'priority'> {
  /** Ids or titles of tasks to rerun, in addition to edited and incomplete tasks. */
  from?: string | string[]
  edits?: ForkEdits
  /** Allows the side effects that `previewFork` lists to be repeated. */
  redoEffects?: boolean
}

export interface ForkPreview {
  /** Task ids. */
  rerun: string[]
  reused: string[]
  /** Side effects that the tasks in `rerun` have performed, or may have performed. */
  effects: Effect[]
}

const CODE = 'INVALID_FORK'
const { id: _, title: __, ...SPEC_FIELDS } = TASK_FIELDS
const EDIT_FIELDS: Fields<TaskEdit> = { ...SPEC_FIELDS, title: text(500), output: anyText, structured: json }

interface Fork {
  preview: ForkPreview
  work: RunSpec
}

/** Returns the spec of the fork. Throws if it could repeat a side effect and `redoEffects` is not set. */
export async function prepareFork(source: RunSource, options: ForkOptions): Promise<RunSpec> {
  const { preview, work } = await planFork(source, options)
  if (preview.effects.length > 0 && !options.redoEffects) {
    const calls = [...new Set(preview.effects.map(({ task, toolName }) => `${toolName} in ${task}`))]
    throw new FermataError(
      'FORK_REDOES_EFFECTS',
      `This fork would run tasks again that have had side effects, or may have: ${formatNames(calls)}. Set redoEffects, or set an output for those tasks.`,
    )
  }
  return work
}

/** The fork inherits the source run's gates, limits, labels and results, but not its approval decisions. */
export async function planFork(source: RunSource, options: ForkOptions): Promise<Fork> {
  const { checkForkOptions } = await import('../option-schemas.ts')
  const { from = [], edits = {} } = checkForkOptions(options)
  const { projection } = source
  if (!projection.end)
    throw new FermataError(CODE, `The run "${projection.runId}" has not ended. Wait for it, or cancel it first.`)
  if (!projection.input)
    throw new FermataError(CODE, `The run "${projection.runId}" had input that was not valid. Start a new one.`)

  const { tasks: taskEdits = {}, ...budget } = edits
  const records = buildTaskRecords(projection)
  const activeTasks = listActiveTasks(records)
  const find = createTaskFinder(buildGraph(activeTasks.map(({ dependsOn: _d, ...task }) => task)))
  const resolveTaskId = (reference: string): string => {
    const node = find(reference)
    if (typeof node === 'string') throw new FermataError(CODE, `The fork names ${formatNames([reference])}, ${node}.`)
    return node.id
  }
  const changes = new Map(
    Object.entries(taskEdits).map(([name, edit]) => [
      resolveTaskId(name),
      checkFields<TaskEdit>(edit, EDIT_FIELDS, CODE, `The edit of "${name}"`),
    ]),
  )
  if (changes.size < Object.keys(taskEdits).length)
    throw new FermataError(CODE, 'Two edits name the same task, by its id and by its title. Join them.')
  const rerunRoots = new Set([from].flat().map(resolveTaskId))
  const { team: _team, ...input } = { ...projection.input, ...budget, forkedFrom: projection.runId }
  const effects = await listEffects(source)
  const effectsByTask = Map.groupBy(effects, ({ task }) => task)
  // A replacement task may repeat the side effects of the failed task that it replaces.
  for (const { id, replaces = '' } of projection.revisions.flatMap(({ added }) => added))
    if (effectsByTask.has(replaces))
      effectsByTask.set(id, [...(effectsByTask.get(replaces) ?? []), ...(effectsByTask.get(id) ?? [])])
  const listTaskEffects = (ids: Iterable<string>): Effect[] => [...ids].flatMap((id) => effectsByTask.get(id) ?? [])
  if (projection.directPrompt || activeTasks.length === 0) {
    const ids = activeTasks.map(({ id }) => id)
    const work = buildSingleAgentSpec(input, projection.routing?.mode, changes.get(ids[0] ?? ''))
    return { work, preview: { rerun: ids, reused: [], effects } }
  }

  const tasks = activeTasks.map((task): TaskSpec => {
    const { output: _o, structured: _s, ...spec } = changes.get(task.id) ?? {}
    return { ...task, ...spec }
  })
  const graph = buildGraph(tasks)
  const hasProvidedOutput = ({ id }: TaskNode): boolean =>
    (changes.get(id)?.output ?? changes.get(id)?.structured) !== undefined
  const changed = graph.filter(
    ({ id }) =>
      changes.has(id) ||
      rerunRoots.has(id) ||
      projection.taskIdsWithFailedHandlers.has(id) ||
      projection.tasks.get(id)?.status !== 'completed',
  )
  const rerun = new Set(
    [...changed, ...listDescendants(changed)].filter((node) => !hasProvidedOutput(node)).map(({ id }) => id),
  )
  const reusedNodes = graph.filter(({ id }) => !rerun.has(id))
  const results = await readTaskResults(
    source,
    reusedNodes.map(({ id }) => id),
  )
  const reused = reusedNodes.map((node) => {
    const { structured, output = JSON.stringify(structured) } =
      (hasProvidedOutput(node) ? changes : results).get(node.id) ?? {}
    const degraded = hasProvidedOutput(node) ? undefined : projection.tasks.get(node.id)?.annotations.degraded
    const tools = effectsByTask.get(node.id)?.map(({ toolName }) => toolName)
    return [node.id, { output, structured, degraded, effects: tools && [...new Set(tools)] }]
  })

  const { mode: _m, planOnly: _p, governanceIntent: _g, requiredRoles: _r, requiredOrder: _q, ...rest } = input
  const isDeclared = projection.routing?.source === 'declared'
  const synthesis = isDeclared ? false : rest.synthesis
  const outputFrom = isDeclared && input.requiredOrder ? activeTasks.at(-1)?.id : rest.outputFrom
  return {
    work: {
      ...rest,
      synthesis,
      tasks,
      reused: Object.fromEntries(reused),
      outputFrom,
      memory: undefined,
      inherited: listInheritedWrites(source, rerun),
    },
    preview: {
      rerun: [...rerun],
      reused: reusedNodes.map(({ id }) => id),
      effects: listTaskEffects([...rerun, ...(synthesis === false ? [] : ['synthesis'])]),
    },
  }
}

function buildSingleAgentSpec(
  input: Omit<RunInput, 'team'>,
  routedMode: RunInput['mode'],
  edit: TaskEdit = {},
): RunSpec {
  const { prompt, model = input.model, ...others } = edit
  if (Object.keys(others).length > 0)
    throw new FermataError(CODE, 'This run went straight to one agent, so only its "prompt" and "model" can be edited.')
  const promptFields = prompt && (input.goal ? { goal: prompt } : { prompt })
  return { ...input, ...promptFields, model, mode: routedMode === 'single' ? routedMode : input.mode }
}

/** Returns each task's last write per key, excluding tasks in `rerun`. The fork writes task results itself. */
function listInheritedWrites({ projection }: RunSource, rerun: Set<string>): InheritedWrite[] | undefined {
  const writes = new Map<string, InheritedWrite>()
  for (const { change, task } of projection.team.changes) {
    if (change.type !== 'write' || change.entry?.quote || rerun.has(task ?? '')) continue
    const { key, entry } = change
    const writeKey = JSON.stringify([key, task])
    writes.delete(writeKey)
    writes.set(writeKey, { key, value: entry?.expiresAt ? undefined : entry?.value, task })
  }
  return writes.size > 0 ? [...writes.values()] : undefined
}
