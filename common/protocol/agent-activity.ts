import type { TokenUsage } from '../conversation/messages.ts'
import type { Allowance, Amount, BudgetRequest } from '../policy/budget.ts'
import type { EgressPolicy } from '../policy/egress.ts'
import type { PlanPatch } from '../policy/plan-patch.ts'
import type { TaskProfile } from '../policy/routing.ts'
import type { JudgeVerdict } from '../tasks/judging.ts'
import type { TaskSpec } from '../tasks/task-spec.ts'
import type { HandlerResult, TeamCommand } from '../team/commands.ts'
import type { ErrorInfo } from '../util/errors.ts'
import { isRecord } from '../util/fields.ts'
import { hashText } from '../util/hash.ts'
import type { ApprovalSummary, RequireApproval } from './approvals.ts'
import type { Versioned } from './format.ts'
import type { ConversationRef } from './output-refs.ts'
import type { PackedStep, Step, StepOf } from './steps.ts'
import type { CallTraits, ConversationRole } from './team-manifest.ts'

/** The worker lacks something the run names. `what` completes "No worker has …". */
export interface NotRegistered {
  type: 'missing'
  what: string
}

export interface AgentActivityInput extends Versioned {
  team: string
  agent: string
  role: ConversationRole
  phase: CallTraits['phase']
  frame: ConversationRef
  /** The id of the conversation's task, if it differs from `frame.id`. */
  task?: string
  parent?: string
  /** The end of the conversation does not finish its task: judges or a fallback may follow. */
  provisional?: true
  judged?: true
  /** The index of this agent activity within its conversation, from 0. */
  stretch: number
  /** Steps that the workflow appends to the conversation: prompts, messages, decisions and tool results. */
  add: Step[]
  /** The hash of the run's `TeamManifest`. */
  setup: string
  /** The concurrency: how many agent activities of this run may run at once. They share its byte limits. */
  width: number
  /** The id this execution started with. A reset assigns a new one. */
  execution: string
  /** The recovery epoch, set if history may lack side effects. Each is then confirmed first, once per epoch. */
  doubt?: string
  /** The activity may start side effects of several turns. Otherwise it starts only calls that are open already. */
  burst?: true
  /** Tool gates that the run adds to its team's. */
  approveTools?: RequireApproval['tools']
  /** Set when consequential calls need confirmation. An approved plan confirms them for an agent with no tool gate. */
  confirmation?: 'needed' | 'by plan'
  egressPolicy?: EgressPolicy
  /** Present when the team routes models. */
  traits?: CallTraits
  /** The conversation's current position in its route's fallback chain. */
  fallback?: number
  /** From the task: its own model, and the provider that it must stay with. */
  model?: string
  requiredProvider?: string
  /** The planner may ask for tasks to be judged. */
  hasJudges?: true
  /** For a code agent: the version of the team's state that it sees, and how many retries its task has had. */
  code?: { version: number; retries: number }
  /** Present when the run or the agent has a budget. */
  budget?: Allowance
  timeLeftMs?: number
  /** Enables streaming of the reply text. */
  stream?: true
  /** The answer is the run's own, so the workflow needs its text. */
  final?: true
}

/** What an agent activity has appended to its conversation. It is both the heartbeat and the result. */
export interface Checkpoint {
  /** New steps, after those in `add`. */
  steps: PackedStep[]
  length: number
  head: string
  turns: number
  /** The elapsed time of the activity, in milliseconds. */
  ms: number
  usage: TokenUsage
  /** Present when calls are priced. */
  cost?: number
  /** What counts against the budget. That includes calls whose usage is unknown, as reserved. */
  spent?: Amount
  notices?: Notice[]
  /** A call of the conversation may have had a side effect. */
  hasEffects?: true
  /** A gate or a reviewer has stopped one of the conversation's calls. */
  hasRejection?: true
  /** In the heartbeats of a burst: the activity may start side effects that `steps` does not show. */
  effectsMayFollow?: true
  /** In the heartbeats of a run that streams. */
  live?: Omit<LiveActivity, 'steps'>
}

export type Notice = StepOf<'warning' | 'loop'>

/** The reply in progress. Each `tail` is its text starting at offset `from`. */
export interface PartialReply {
  turn: number
  text: { from: number; tail: string }
  reasoning: { from: number; tail: string }
}

/** The state of a running agent activity, as exposed to subscribers. */
export interface LiveActivity {
  frame: string
  stretch: number
  steps: PackedStep[]
  draft?: PartialReply
}

/** Publishes a running agent activity to subscribers in the same process. */
export interface LocalStreams {
  open(runId: string, read: () => LiveActivity): { notify(): void; close(): void }
}

/** What the workflow needs of an answer, by the conversation's role. */
export interface ParsedOutput {
  output?: string
  plan?: TaskSpec[]
  profile?: TaskProfile
  patch?: PlanPatch
  verdict?: JudgeVerdict
  /** What a code agent wrote and published. */
  handled?: HandlerResult[]
  cached?: true
}

export type ActivityExit =
  | ({ type: 'done' } & ParsedOutput)
  /** Team commands, which only the workflow can execute. `id` is each call's position in the conversation. */
  | { type: 'acts'; acts: TeamCommandCall[] }
  /** The activity yielded, with no error: at a size or time limit, on worker shutdown, or for a rate limit. */
  | { type: 'paused'; forMs?: number; burst?: true }
  /** The next call exceeds the allowance. */
  | { type: 'needs'; need: BudgetRequest }
  | { type: 'held'; requests: ApprovalSummary[] }
  /** With `fallsBack`, the route has another model to try. */
  | { type: 'failed'; error: ErrorInfo; fallsBack?: true }
  | NotRegistered

/** The activity ended only to hand control back to the workflow, which schedules the next. */
export const YIELDED: ActivityExit = { type: 'paused' }

export interface TeamCommandCall {
  /** The index of the tool call in its turn. */
  call: number
  /** The call's turn and index, unique within its conversation. */
  id: string
  /** The command. */
  act: TeamCommand
}

export interface AgentActivityResult {
  stop: ActivityExit
  /** The checkpoint. Absent when the activity stopped before it had read its conversation. */
  progress?: Checkpoint
}

/** An operator can complete an activity with any value, such as `null`. */
export function isAgentActivityResult(value: unknown): value is AgentActivityResult {
  if (!isRecord(value) || !isRecord(value.stop) || !EXIT_TYPES.includes(value.stop.type)) return false
  return value.progress ? isCheckpoint(value.progress) : EXITS_BEFORE_START.includes(value.stop.type)
}

export function isCheckpoint(value: unknown): value is Checkpoint {
  return isRecord(value) && Array.isArray(value.steps) && typeof value.head === 'string' && isRecord(value.usage)
}

const EXITS_BEFORE_START: unknown[] = ['missing', 'failed'] satisfies ActivityExit['type'][]
const EXIT_TYPES = [
  ...EXITS_BEFORE_START,
  ...(['done', 'acts', 'paused', 'needs', 'held'] satisfies ActivityExit['type'][]),
]

/** The recovery epoch of a conversation that takes over a task after side effects of another conversation. */
export const TAKEOVER_EPOCH = 'takeover'

/** A reset assigns a new execution id and discards history after the reset point, including side effect records. */
export function getResetEpoch(originalId: string, currentId: string): string | undefined {
  return originalId === currentId ? undefined : hashText(currentId).slice(0, 8)
}

/** Returns an 8-character hash of the epochs `first` and `second`, or the defined one. Approval ids end in it. */
export function combineRecoveryEpochs(first: string | undefined, second: string | undefined): string | undefined {
  return first && second ? hashText(`${first} ${second}`).slice(0, 8) : (first ?? second)
}
