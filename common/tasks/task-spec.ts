import type { Json, LLMMessage } from '../conversation/messages.ts'
import { FermataError } from '../util/errors.ts'
import {
  anyText,
  anything,
  checkFields,
  either,
  type Field,
  type Fields,
  flag,
  isRecord,
  nestsDeeperThan,
  number,
  objectOf,
  oneOf,
  required,
  text,
  textList,
} from '../util/fields.ts'
import { LIMITS } from '../util/limits.ts'
import { formatNames, formatSuggestion, normalizeName } from '../util/text.ts'
import { type Judging, VERIFY_FIELDS } from './judging.ts'
import { type Metadata, taskMetadata } from './metadata.ts'

export const PRIORITIES = ['low', 'normal', 'high', 'critical'] as const

/** What an agent must have in order to take a task. */
export interface Requirements {
  requiredTools?: string[]
  requiredCapabilities?: string[]
  requiredBackend?: 'llm' | 'process' | 'acp' | 'code'
  requiredProvider?: string
}

export interface TaskSpec<Member = string> {
  /** Default: `task-` and its 1-based index. */
  id?: string
  title: string
  description?: string
  /** Sent verbatim, instead of `title` and `description`. */
  prompt?: string
  /** An agent's name. The team's `schedulingStrategy` assigns a task that has none. */
  assignee?: string
  /** Ids or titles of the tasks whose output this one needs. */
  dependsOn?: string[]
  /** Routes the task to the first agent that has this capability. A code agent gets it with `payload`. */
  type?: string
  payload?: Json
  /** A label that gates and `modelRouting` can read. */
  role?: string
  /** Of the tasks that are ready, the highest starts first. */
  priority?: (typeof PRIORITIES)[number]
  metadata?: Metadata
  requires?: Requirements
  /** Has the answer judged before the task completes. */
  verify?: boolean | Judging<Member>
  /** `all` shows the task a summary of shared memory instead of its dependencies' results. */
  memoryScope?: 'dependencies' | 'all'
  /** Which part of each dependency's result the task is shown. Default `output`. */
  dependencyPayload?: 'output' | 'structured' | 'both'
  /** Another model at the agent's endpoint. The team must list it in `alternateModels`. */
  model?: string
  /** Maximum retries after a retryable failure. Each resumes from the task's last recorded step. Default 0. */
  maxRetries?: number
  retryDelayMs?: number
  retryBackoff?: number
}

/** As a caller writes it: a task that has an `id` needs no `title`. */
export type TaskInput<Member = string> = Omit<TaskSpec<Member>, 'title'> & ({ title: string } | { id: string })

export type TaskStatus = 'pending' | 'blocked' | 'in_progress' | 'completed' | 'failed' | 'skipped'

/** A task as gates and results show it: `dependsOn` holds ids. */
export interface Task extends TaskSpec {
  id: string
  dependsOn: string[]
  /** In a gate, the input of a run that was given messages. */
  messages?: LLMMessage[]
}

/** Conversations and gates use these ids, and records keyed by id would find an object's own methods. */
const isReserved = (id: string): boolean =>
  /^(plan|planner|synthesis|profiler|(round|message)-\d+)$/.test(id) || id in Object.prototype
const ID_PATTERN = '^[A-Za-z0-9][A-Za-z0-9_-]{0,63}$'
const ID = new RegExp(ID_PATTERN)

const taskId: Field = {
  accepts: (value) => typeof value === 'string' && ID.test(value) && !isReserved(value),
  expected: 'up to 64 letters, digits, "_" or "-", and not a name of the engine\'s own such as "plan"',
  schema: { type: 'string', pattern: ID_PATTERN },
}

export const json: Field = {
  ...anything,
  accepts: (value) => !nestsDeeperThan(value, LIMITS.nesting),
  expected: `JSON of at most ${LIMITS.nesting} levels`,
  refine(value, code, subject) {
    const nonJsonValue = findNonJson(value)
    if (nonJsonValue)
      throw new FermataError(code, `${subject} holds ${nonJsonValue}, which JSON cannot store. Convert it first.`)
    return value
  },
}

/** Names the first part of a caller's value that `JSON.stringify` would empty, turn into null, or throw on. */
function findNonJson(value: unknown): string | undefined {
  if (typeof value === 'bigint') return 'a BigInt'
  if (typeof value === 'number') return Number.isFinite(value) ? undefined : String(value)
  if (typeof value !== 'object' || value === null || 'toJSON' in value) return undefined
  const [, collection] = /^\[object (Map|Set)\]$/.exec(Object.prototype.toString.call(value)) ?? []
  return collection ? `a ${collection}` : Object.values(value).values().map(findNonJson).find(Boolean)
}

export const TASK_FIELDS: Fields<TaskSpec> = {
  id: taskId,
  title: required(text(LIMITS.titleChars)),
  description: anyText,
  prompt: text(),
  assignee: text(),
  dependsOn: textList,
  type: text(200),
  payload: json,
  role: text(200),
  priority: oneOf(...PRIORITIES),
  metadata: taskMetadata,
  requires: objectOf<Requirements>({
    requiredTools: textList,
    requiredCapabilities: textList,
    requiredBackend: oneOf('llm', 'process', 'acp', 'code'),
    requiredProvider: text(200),
  }),
  verify: either(flag, objectOf(VERIFY_FIELDS)),
  memoryScope: oneOf('dependencies', 'all'),
  dependencyPayload: oneOf('output', 'structured', 'both'),
  model: text(200),
  maxRetries: number(0, 100),
  retryDelayMs: number(0, 3_600_000),
  retryBackoff: number(1, 100),
}

export function checkTaskSpecs(tasks: unknown[]): TaskSpec[] {
  if (tasks.length === 0) throw new FermataError('INVALID_TASK', 'There are no tasks. Give at least one.')
  if (tasks.length > LIMITS.tasks) {
    throw new FermataError('TOO_MANY_TASKS', `${tasks.length} tasks pass the limit of ${LIMITS.tasks}. Split the run.`)
  }
  const specs = Array.from(tasks, (task, i) =>
    checkFields<TaskSpec>(applyDefaultTitle(task), TASK_FIELDS, 'INVALID_TASK', `Task ${i + 1}`),
  )
  const edges = specs.reduce((sum, spec) => sum + (spec.dependsOn?.length ?? 0), 0)
  if (edges > LIMITS.dependencies) {
    throw new FermataError(
      'TOO_MANY_DEPENDENCIES',
      `${edges} dependencies pass the limit of ${LIMITS.dependencies}. Join layers through one task.`,
    )
  }
  return specs
}

/** A task for a code agent often has only an id and a type. */
function applyDefaultTitle(task: unknown): unknown {
  return isRecord(task) && task.id && task.title === undefined ? { ...task, title: task.id } : task
}

/** Normalizes each `assignee` to its name in `roster`. Throws `INVALID_ASSIGNEE` for an unknown one. */
export function resolveAssignees<Spec extends TaskSpec>(specs: Spec[], roster: string[]): Spec[] {
  const names = new Map(roster.map((name) => [normalizeName(name), name]))
  return specs.map((spec) => {
    if (spec.assignee === undefined) return spec
    const assignee = names.get(normalizeName(spec.assignee))
    if (assignee !== undefined) return { ...spec, assignee }
    throw new FermataError(
      'INVALID_ASSIGNEE',
      `Task "${spec.title}" is assigned to ${formatNames([spec.assignee])}, who is not on the team.${formatSuggestion(spec.assignee, roster)} The agents are ${formatNames(roster)}.`,
    )
  })
}
