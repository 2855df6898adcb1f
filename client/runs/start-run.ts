import { randomUUID } from 'node:crypto'
import { type Client, WorkflowExecutionAlreadyStartedError, type WorkflowStartOptions } from '@temporalio/client'
import stableStringify from 'fast-json-stable-stringify'
import type { InputMessage } from '../../common/conversation/check-messages.ts'
import type { JsonObject } from '../../common/conversation/messages.ts'
import type { BudgetLimits } from '../../common/policy/budget.ts'
import type { EgressPolicy } from '../../common/policy/egress.ts'
import type { Governance } from '../../common/policy/governance.ts'
import type { Mode } from '../../common/policy/routing.ts'
import type { RequireApproval } from '../../common/protocol/approvals.ts'
import { checkPlanArtifact, type PlanArtifact } from '../../common/protocol/plan-artifact.ts'
import {
  checkRunInput,
  formatSubject,
  INPUT_FIELDS,
  type RunInput,
  WORKFLOW_TYPE,
} from '../../common/protocol/run-input.ts'
import type { RunMemo } from '../../common/protocol/workflow-events.ts'
import { buildGraph } from '../../common/tasks/graph.ts'
import type { Judging } from '../../common/tasks/judging.ts'
import type { Metadata } from '../../common/tasks/metadata.ts'
import type { TaskInput } from '../../common/tasks/task-spec.ts'
import { FermataError } from '../../common/util/errors.ts'
import {
  checkFields,
  type Field,
  type Fields,
  number,
  objectOf,
  record,
  wholeNumber,
} from '../../common/util/fields.ts'
import { LIMITS } from '../../common/util/limits.ts'
import { escapeMarkdownLine } from '../../common/util/text.ts'
import type { TemporalConnection } from '../../history/connection/temporal-connection.ts'
import { fairnessKeyField, runIdField } from '../../history/connection/temporal-strings.ts'
import { RunReader } from '../../history/reader/run-reader.ts'

/** The specification of a run, before validation. */
export interface RunSpec<Member = string>
  extends Omit<RunInput, 'team' | 'prompt' | 'tasks' | 'agent' | 'consensus' | 'verifyJudges'> {
  prompt?: string | InputMessage[]
  tasks?: TaskInput<Member>[]
  agent?: Member
  consensus?: Judging<Member> & { coProposers?: Member[] }
  verifyJudges?: Member[]
}

/** The lower of the run's budget and the orchestrator's budget applies. */
export interface RunOptions extends BudgetLimits {
  /** An existing id with the same input joins that run. With different input, throws `RUN_ID_CONFLICT`. */
  runId?: string
  /** Cancels the run. */
  abortSignal?: AbortSignal
  /** Approval gates in addition to the team's. */
  requireApproval?: RequireApproval
  /** Further restricts the destinations of this run's model requests. */
  egressPolicy?: EgressPolicy
  /** Adds text and tool calls to `events()` as they arrive, in any process. */
  stream?: boolean
  metadata?: Metadata
  /** Initial contents of shared memory. */
  memory?: JsonObject
  /** The priority of this run's tasks when the task queue has a backlog. */
  priority?: RunPriority
}

export interface RunPriority {
  /** From 1 (highest priority) to 5. Default 3. */
  priorityKey?: number
  /** Groups runs, for example by tenant. Worker capacity is shared evenly between keys. */
  fairnessKey?: string
  /** Relative weight of `fairnessKey`. Default 1. */
  fairnessWeight?: number
}

export interface GraphOptions<Member = string> extends RunOptions {
  /** Default judges for tasks that set `verify` without judges. Also lets the planner set `verify`. */
  verifyJudges?: Member[]
}

export interface TeamRunOptions<Member = string> extends GraphOptions<Member>, Governance {
  /** `team` plans the goal, and `single` assigns it to the best-matching agent. By default a router decides. */
  mode?: Mode
  /** Ends after planning, with every task pending. */
  planOnly?: boolean
  revealCoordinator?: boolean
}

export interface PlanRunOptions<Member = string> extends GraphOptions<Member> {
  /** Writes a final answer to the plan's goal. */
  synthesis?: boolean
  revealCoordinator?: boolean
}

export interface ConsensusOptions<Member = string> extends RunOptions, Omit<Judging<Member>, 'judgePrompt'> {
  /** With several proposers, the judges receive every answer. */
  proposer: Member | Member[]
  judges: Member[]
  judgePrompt?: Judging['judgePrompt'] | ((judge: string) => string)
}

export interface RunRequest {
  runId: string
  input: RunInput
  abortSignal?: AbortSignal
  priority?: RunPriority
}

/** A worker crash during a workflow task delays the run by this timeout. */
const WORKFLOW_TASK_TIMEOUT_MS = 8000

const OPTION_FIELDS: Fields<TeamRunOptions> = {
  runId: runIdField,
  abortSignal: record,
  priority: objectOf<RunPriority>({
    priorityKey: wholeNumber(1, 5),
    fairnessKey: fairnessKeyField,
    fairnessWeight: number(0.001, 1000),
  }),
  ...pickInputFields(
    'requireApproval',
    'metadata',
    'maxTokenBudget',
    'maxCostBudget',
    'egressPolicy',
    'stream',
    'memory',
  ),
  ...pickInputFields('mode', 'planOnly', 'revealCoordinator', 'verifyJudges'),
  ...pickInputFields('governanceIntent', 'requiredRoles', 'requiredOrder', 'preferredUnderBudget'),
}

function pickInputFields<Key extends keyof RunInput>(...keys: Key[]): Record<Key, Field> {
  return Object.fromEntries(keys.map((key) => [key, INPUT_FIELDS[key]])) as Record<Key, Field>
}

export function buildPlanSpec<Member>(plan: PlanArtifact, synthesis = false): RunSpec<Member> {
  const { goal, tasks } = checkPlanArtifact(plan)
  if (synthesis && !goal) throw new FermataError('INVALID_INPUT', 'A synthesis needs a plan that has a goal.')
  return { goal, tasks: tasks as TaskInput<Member>[], synthesis, fixedPlan: true }
}

/** Validates `spec` and `options` before any request is sent. */
export function checkRun(spec: RunSpec & { team: string }, options: TeamRunOptions = {}): RunRequest {
  const { runId, abortSignal, priority, ...rest } = checkFields<TeamRunOptions>(
    options,
    OPTION_FIELDS,
    'INVALID_INPUT',
    'The options object',
  )
  if (/^fermata-(chunk|observer)\//.test(runId ?? ''))
    throw new FermataError(
      'INVALID_INPUT',
      `The id "${runId}" has the form of Fermata's own workflows. Choose another.`,
    )
  const input = checkRunInput({ ...spec, ...rest })
  const json = JSON.stringify(input)
  const bytes = Buffer.byteLength(json)
  if (bytes > LIMITS.inputBytes) {
    throw new FermataError(
      'INPUT_TOO_LARGE',
      `The input of ${bytes} bytes exceeds the limit of ${LIMITS.inputBytes}. Let a tool read it instead.`,
    )
  }
  if (input.tasks) buildGraph(input.tasks)
  // Deep copy, so that the caller may mutate its objects while the run starts.
  return { runId: runId ?? `run-${randomUUID()}`, input: JSON.parse(json), abortSignal, priority }
}

/** Like `checkRun`, and throws `RUN_CANCELLED` if `options.abortSignal` is already aborted. */
export function buildRunRequest(spec: RunSpec & { team: string }, options: TeamRunOptions | undefined): RunRequest {
  const request = checkRun(spec, options)
  if (!request.abortSignal?.aborted) return request
  throw new FermataError('RUN_CANCELLED', 'abortSignal was already aborted, so the run was not started.', {
    kind: 'cancellation',
  })
}

/** Builds the workflow start options, for both direct and scheduled runs. */
export function buildStartOptions({ runId, input, priority }: RunRequest, taskQueue: string): WorkflowStartOptions {
  const about = formatSubject(input, 200)
  return {
    workflowId: runId,
    taskQueue,
    args: [input],
    priority,
    workflowTaskTimeout: WORKFLOW_TASK_TIMEOUT_MS,
    memo: { team: input.team, about, ...(input.metadata && { metadata: input.metadata }) } satisfies RunMemo,
    staticSummary: `${escapeMarkdownLine(input.team, 30)}: ${escapeMarkdownLine(about, 95)}`,
  }
}

/** Starts the run, or joins it if it exists with the same input. */
export async function startRun(
  connection: TemporalConnection,
  request: RunRequest,
  taskQueue: string,
  eagerClient?: Client,
): Promise<{ reader: RunReader; joined: boolean }> {
  const { runId, input } = request
  try {
    const client = eagerClient ?? connection.client
    const options: WorkflowStartOptions = {
      ...buildStartOptions(request, taskQueue),
      workflowIdReusePolicy: 'REJECT_DUPLICATE',
      requestEagerStart: eagerClient !== undefined,
    }
    const handle = await connection.call(undefined, (signal) =>
      client.withAbortSignal(signal, () => client.workflow.start(WORKFLOW_TYPE, options)),
    )
    return { reader: new RunReader(connection, runId, handle.firstExecutionRunId), joined: false }
  } catch (error) {
    if (!(error instanceof WorkflowExecutionAlreadyStartedError)) throw error
  }
  const reader = new RunReader(connection, runId)
  const [existing, given] = [(await reader.sync()).input, input].map((each) =>
    stableStringify({ ...each, stream: undefined }),
  )
  if (existing === given) return { reader, joined: true }
  throw new FermataError(
    'RUN_ID_CONFLICT',
    `The run "${runId}" exists with other input. Use a new runId, or the same input to join it.`,
  )
}
