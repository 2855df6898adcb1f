import { checkMessages } from '../conversation/check-messages.ts'
import { getText, type Json, type JsonObject, type LLMMessage } from '../conversation/messages.ts'
import { type BudgetLimits, UNLIMITED } from '../policy/budget.ts'
import { type EgressPolicy, parseEgressPolicy } from '../policy/egress.ts'
import { assertValidGovernance, type Governance } from '../policy/governance.ts'
import type { Mode, RoutingDecision } from '../policy/routing.ts'
import { type Judging, VERIFY_FIELDS } from '../tasks/judging.ts'
import { type Metadata, runMetadata } from '../tasks/metadata.ts'
import { checkTaskSpecs, json, type TaskSpec } from '../tasks/task-spec.ts'
import { checkWrite } from '../team/commands.ts'
import { FermataError } from '../util/errors.ts'
import {
  anyText,
  checkFields,
  either,
  type Field,
  type Fields,
  flag,
  list,
  number,
  objectOf,
  oneOf,
  record,
  required,
  text,
  textList,
} from '../util/fields.ts'
import { toSingleLine } from '../util/text.ts'
import { checkRequireApproval, type RequireApproval } from './approvals.ts'
import type { AgentOutput } from './output-refs.ts'

export const WORKFLOW_TYPE = 'teamRun'
export const APPROVAL_SIGNAL = 'approval'
export const RESUME_SIGNAL = 'resume'
export const PAUSE_SIGNAL = 'pause'
export const MESSAGE_SIGNAL = 'message'
export const WRITE_SIGNAL = 'write'
export const STATUS_QUERY = 'status'
export const DEFAULT_TASK_QUEUE = 'fermata'
/** The task queue name prefix for a `Fermata` instance that specifies no task queue. */
export const PRIVATE_QUEUE_PREFIX = 'fermata-private-'

/** The id of the one task of a goal that goes straight to an agent. */
export const SHORT_CIRCUIT = 'short-circuit'

export interface Reused extends AgentOutput {
  degraded?: boolean
  /** The tools that had side effects in getting it, so that a fork of the fork can warn of them too. */
  effects?: string[]
}

export interface InheritedWrite {
  key: string
  value?: Json
  task?: string
}

/** The workflow's argument. It names a team, and has a `goal`, `tasks`, both of these, or a `prompt`. */
export interface RunInput extends BudgetLimits, Governance {
  team: string
  goal?: string
  /** With `goal` alone. `team` plans it, and `single` assigns it to the best match. Default: a router decides. */
  mode?: Mode
  /** Ends after planning, with every task pending. */
  planOnly?: boolean
  revealCoordinator?: boolean
  /** With `goal`, they replace planning. */
  tasks?: TaskSpec[]
  /** Whether a goal's tasks are followed by a final answer. Default true. */
  synthesis?: boolean
  /** The tasks are a stored plan, which no replanner may change. */
  fixedPlan?: boolean
  /** For tasks that ask for `verify` and name no judges. */
  verifyJudges?: string[]
  /** The run that this one is a fork of, and the results taken from it by task id. */
  forkedFrom?: string
  reused?: Record<string, Reused>
  /** What shared memory holds at the start. */
  memory?: JsonObject
  /** The writes of a fork's reused tasks, in their order. */
  inherited?: InheritedWrite[]
  /** With no synthesis, the task whose answer is the run's. */
  outputFrom?: string
  prompt?: string | LLMMessage[]
  /** The name of the agent that answers `prompt`. */
  agent?: string
  /** For a run that goes straight to one agent: one of the team's `alternateModels`. */
  model?: string
  /** The other agents that answer `prompt`, and how the answers are judged. */
  consensus?: Judging & { coProposers?: string[] }
  requireApproval?: RequireApproval
  egressPolicy?: EgressPolicy
  /** Makes text available to `events()` as it arrives. */
  stream?: boolean
  metadata?: Metadata
}

/** The payload of the `resume` signal. A run moves to `taskQueue` if it is on another. */
export interface Resume {
  taskQueue?: string
}

/** Temporal rejects its reserved names, and a lone surrogate in a task queue name shuts the SDK's worker down. */
export const taskQueueName: Field = {
  accepts: (value) => text(200).accepts(value) && !/^\/_sys\/|^temporal-sys|[\p{Cs}\p{Cc}]/u.test(String(value)),
  expected: 'a name of 1 to 200 printable characters that does not start with "/_sys/" or "temporal-sys"',
}

const answer = objectOf<Reused>({ output: required(anyText), structured: json, degraded: flag, effects: textList })

export const INPUT_FIELDS: Fields<RunInput> = {
  team: required(text(200)),
  goal: text(),
  mode: oneOf('single', 'team'),
  tasks: list,
  planOnly: flag,
  revealCoordinator: flag,
  synthesis: flag,
  fixedPlan: flag,
  verifyJudges: textList,
  governanceIntent: oneOf('required', 'preferred', 'none'),
  requiredRoles: textList,
  requiredOrder: textList,
  preferredUnderBudget: oneOf('attempt', 'degrade'),
  forkedFrom: text(),
  reused: {
    ...record,
    refine: (value, ...about) =>
      Object.fromEntries(Object.entries(value as object).map(([id, each]) => [id, answer.refine?.(each, ...about)])),
  },
  memory: record,
  inherited: list,
  outputFrom: text(),
  prompt: { ...either(text(), list), expected: 'text or an array of messages' },
  consensus: objectOf({ ...VERIFY_FIELDS, coProposers: textList }),
  agent: text(200),
  model: text(200),
  requireApproval: { ...record, expected: 'an object such as { tools: "consequential" } or { plan: true }' },
  maxTokenBudget: number(1, UNLIMITED),
  maxCostBudget: number(0, UNLIMITED),
  egressPolicy: record,
  stream: flag,
  metadata: runMetadata,
}

export function checkRunInput(value: unknown): RunInput {
  const input = checkFields<RunInput>(value, INPUT_FIELDS, 'INVALID_INPUT', 'The run')
  if (!input.prompt === !(input.goal || input.tasks))
    throw createValidationError('The run needs a "goal" or "tasks", or else a "prompt".')
  if (!input.prompt !== !input.agent) throw createValidationError('The run needs "prompt" and "agent" together.')
  const inapplicableKey = (['mode', 'planOnly', 'governanceIntent'] as const).find((key) => input[key])
  if (inapplicableKey && (!input.goal || input.tasks))
    throw createValidationError(`"${inapplicableKey}" applies only to a run that has a "goal" to plan.`)
  if (input.planOnly && input.mode === 'single')
    throw createValidationError('"planOnly" needs a plan, and mode "single" makes none.')
  if (input.consensus && typeof input.prompt !== 'string')
    throw createValidationError('"consensus" needs a "prompt" of text.')
  if (input.reused && !input.tasks) throw createValidationError('"reused" needs the "tasks" that it has results for.')
  assertValidGovernance(input)
  for (const write of input.inherited ?? []) {
    checkWrite({ key: write?.key, value: write?.value })
    checkFields({ task: write.task }, { task: text(200) }, 'INVALID_INPUT', 'An inherited write')
  }
  for (const [key, value] of Object.entries(input.memory ?? {})) checkWrite({ key, value })
  if (input.tasks) input.tasks = checkTaskSpecs(input.tasks)
  if (Array.isArray(input.prompt)) input.prompt = checkMessages(input.prompt)
  if (input.egressPolicy) input.egressPolicy = parseEgressPolicy(input.egressPolicy)
  if (input.requireApproval) input.requireApproval = checkRequireApproval(input.requireApproval)
  return input
}

/** The input of a run that goes straight to one agent, with no planning and no synthesis. */
export function getDirectPrompt(input: RunInput, routed: { mode: Mode } | undefined): RunInput['prompt'] {
  return routed?.mode === 'single' ? input.goal : input.prompt
}

/** Whether the run declares no assignments, so that a consequential tool may run with no second agent involved. */
export function isUndeclared(input: RunInput, routed: RoutingDecision | undefined): boolean {
  return Boolean(input.prompt || (input.goal && !input.fixedPlan)) && routed?.source !== 'declared'
}

/** Returns a one-line description of the run, truncated to `maxChars`. */
export function formatSubject({ goal, prompt, tasks }: RunInput, maxChars: number): string {
  const subject = Array.isArray(prompt) ? getText(prompt.at(-1)?.content ?? []) : (prompt ?? goal)
  return (
    toSingleLine(
      (
        subject ?? (tasks?.length === 1 ? `${tasks[0]?.title}` : `${tasks?.length} tasks, from "${tasks?.[0]?.title}"`)
      ).trimStart(),
      maxChars,
    ) || 'Messages'
  )
}

function createValidationError(message: string): FermataError {
  return new FermataError('INVALID_INPUT', message)
}
