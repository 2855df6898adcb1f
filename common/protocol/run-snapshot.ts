import { NO_USAGE, type TokenUsage } from '../conversation/messages.ts'
import type { Breaker } from '../policy/breaker.ts'
import { type Amount, type BudgetRequest, ZERO_USAGE } from '../policy/budget.ts'
import type { PlanPatch, Revision } from '../policy/plan-patch.ts'
import type { RoutingDecision } from '../policy/routing.ts'
import type { Judgement, JudgeVerdict } from '../tasks/judging.ts'
import type { TaskStatus } from '../tasks/task-spec.ts'
import type { Publication } from '../team/commands.ts'
import type { SavedTeamState, TeamMessage } from '../team/team-state.ts'
import type { ErrorInfo } from '../util/errors.ts'
import type { DecisionCheckRequest } from './activities.ts'
import type { ParsedOutput } from './agent-activity.ts'
import type { ApprovalSummary, Verdict } from './approvals.ts'
import type { Versioned } from './format.ts'
import type { ConversationRef } from './output-refs.ts'
import type { Step, Stored } from './steps.ts'
import type { TeamManifest } from './team-manifest.ts'
import type { RunEnd, WorkflowEvent } from './workflow-events.ts'

export type Done = { type: 'done'; answer: ConversationRef } & ParsedOutput
export type Failed = { type: 'failed'; error: ErrorInfo }
export type Halted = { type: 'halted' }
export type ConversationEnd = Done | Failed | Halted
export type TaskEnd = (Done | Failed) & { verification?: Judgement }

export const HALTED: Halted = { type: 'halted' }

/** A conversation that another one has started and waits for: a sub-agent, a delegate or a message handler. */
export interface Child {
  id: string
  agent: string
  title: string
  /** Its first step, until its `ConversationState` exists. */
  opening?: Step
  /** The index of the parent's tool call that it answers. A message handler has none. */
  call?: number
  address?: string
  startedAt?: number
  isTakeover?: true
}

export interface Parent {
  children?: Child[]
  /** The run halted before a child answered, so the parent cannot continue. */
  halted?: true
  /** A child may have had a side effect. */
  hasChildEffects?: true
  /** A child failed after side effects, so each later side effect, the parent's or a new child's, is uncertain. */
  isTakeover?: true
  add?: Step[]
}

/** A conversation in progress. Its steps are in history, not here. */
export interface ConversationState extends Parent {
  ref: ConversationRef
  /** Steps that no agent activity has checkpointed yet. */
  add: Step[]
  /** The ids of the approval requests that its tool calls have raised. */
  held: string[]
  /** It cannot continue until one of `held` is decided. */
  blocked: boolean
  /** When its backoff ends, in epoch milliseconds. */
  wakeAt?: number
  /** The count of consecutive failed model calls. */
  failures: number
  /** `workedMs` at the first of those failures, for an agent without `maxModelAttempts`. */
  failingSince?: number
  /** The count of consecutive worker failures within one turn. */
  losses: number
  /** How many of the task's `maxRetries` are used. */
  retries: number
  /** The count of agent activities scheduled so far. */
  stretches: number
  turns: number
  /** The index of its model in the route's fallback chain. */
  fallback: number
  /** Time in activities and backoffs. Waiting for a person or a worker does not count. */
  workedMs: number
  /** Tokens charged to it, under a budget. */
  tokens: number
  /** The budget that its next model call requests. */
  need?: BudgetRequest
  /** The recovery epoch, set once history may lack one of its side effects. */
  doubt?: string
  /** One of its calls may have had a side effect. */
  hasEffects?: true
  /** A gate or a reviewer has rejected one of its calls. */
  hasRejection?: true
  /** The next activity may run a burst of side effects. */
  burst?: true
  /** Messages that have left their mailbox, and that no model call has received yet. */
  unseen?: { box: string; messages: TeamMessage[] }[]
  /** It has answered, and waits only for the handlers of the messages that it published. */
  done?: Done
}

/** One round of judging, in progress. */
export interface VerificationRound {
  round: number
  /** By proposer. `frame` is the proposer's conversation, which a revision request continues. */
  proposals: ({ end: Done; frame: ConversationState } | null)[]
  /** By judge. */
  verdicts: (JudgeVerdict | null)[]
  dissent: string[]
  /** The proposers or judges of this round that failed or halted. */
  stopped: [index: number, end: Failed | Halted][]
}

/** A task in progress. `cleared`, `failure` and `end` together encode its `TaskPhase`. */
export interface TaskSnapshot {
  index: number
  agent: string
  /** Who has passed the dispatch gate: its agent, or the fallback too. */
  cleared?: 'agent' | 'fallback'
  /** Why its agent failed, once a fallback follows. */
  failure?: ErrorInfo
  /** How it ended, while the replanner considers that. */
  end?: TaskEnd
  patch?: PlanPatch
  /** The revision that `patch` gave when it went to its gate. */
  reviewed?: Revision
  /** The verification round. */
  review?: VerificationRound
  /** One of the task's conversations may have started a side effect. */
  hasEffects?: true
  /** An earlier conversation of the task may have had side effects, so each new side effect is uncertain. */
  isTakeover?: true
  /** A plan revision has replaced the task, so its failure does not fail the run. */
  recovered?: true
}

export type ReceivedDecision = Omit<DecisionCheckRequest, 'team' | 'request'>

export interface OpenRequest {
  request: ApprovalSummary
  /** Approvals toward the quorum, each with the hash of its edit. */
  votes: { reviewer: string; edit?: string }[]
  /** Decisions that are not checked yet. The first is being checked. */
  queue: ReceivedDecision[]
  notified?: boolean
  /** The next retry of the notification. */
  retry?: { attempts: number; at: number }
}

/**
 * The state that continue-as-new passes to the next execution. That execution calls the same functions again, so
 * whatever a workflow function must remember across an `await` belongs here. Each group of fields has one owner.
 */
export interface RunSnapshot extends Versioned {
  // RunConfig
  startedAt: number
  /** The archived log of each earlier execution, oldest first. */
  segments: Stored[]
  /** The team manifest. */
  setup?: TeamManifest
  routing?: RoutingDecision
  /** The id that the previous execution started with. */
  previous?: string
  /** The recovery epoch, set once a reset or a workflow retry has discarded part of the history. */
  doubt?: string

  // RunExecutor. The three flags encode its `RunPhase`.
  memoryLoaded?: true
  planApproved: boolean
  solved?: true

  // RunControl
  paused?: true
  halt?: RunEnd
  /** The error that gives the run its status. */
  error?: ErrorInfo

  // EventLog
  unsent: WorkflowEvent[]

  // ConversationStore
  /** The conversations in progress, by id. */
  frames: Record<string, ConversationState>

  // Plan
  /** By task index. */
  statuses: TaskStatus[]
  /** The tasks in progress, by id. */
  work: Record<string, TaskSnapshot>
  /** The outputs of completed tasks that a prompt may still reference. */
  answers: Record<string, ConversationRef>
  /** One line for each task that failed by itself, for the synthesis. */
  failures: Record<string, string>
  /** The run's output. */
  output?: string
  /** The verdict of a consensus run. */
  verdict?: Judgement['verdict']

  // Scheduler
  /** Under a round gate: how many rounds have passed it, and the indexes of the tasks completed since. */
  rounds: number
  completedInRound: number[]

  // AgentAssigner
  nextAgent: number
  /** The circuit breakers of the agents whose latest task failed. */
  breakers: [agent: string, breaker: Breaker][]

  // Replanner
  revisions: number
  addedTasks: number
  /** The ids of failed tasks that may have had side effects, and of the tasks that take over from them. */
  tasksWithEffects?: string[]

  // TeamStateManager
  team?: SavedTeamState
  /** The memory keys that the team's store does not have yet. */
  unsaved: string[]
  /** Writes and messages from signals that are not applied yet. */
  signalled: (Publication & { from?: string })[]
  /** The parent of the handlers that those messages triggered. */
  outside: Parent

  // KeyedMutex
  /** The wait queue of each key. */
  turns: [key: string, ids: string[]][]

  // Approvals
  pending: OpenRequest[]
  /** Verdicts that their task has not acted on yet. */
  decided: Verdict[]

  // BudgetManager
  usage: TokenUsage
  spent: Amount
}

export function createInitialSnapshot(startedAt: number): RunSnapshot {
  return {
    startedAt,
    segments: [],
    planApproved: false,
    unsent: [],
    frames: {},
    statuses: [],
    work: {},
    answers: {},
    failures: {},
    rounds: 0,
    completedInRound: [],
    nextAgent: 0,
    breakers: [],
    revisions: 0,
    addedTasks: 0,
    unsaved: [],
    signalled: [],
    outside: {},
    turns: [],
    pending: [],
    decided: [],
    usage: NO_USAGE,
    spent: ZERO_USAGE,
  }
}
