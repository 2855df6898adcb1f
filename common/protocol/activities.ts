import type { Json } from '../conversation/messages.ts'
import type { BudgetLimits } from '../policy/budget.ts'
import type { PlanPatch, Revision } from '../policy/plan-patch.ts'
import type { RouterVerdict, TaskProfile } from '../policy/routing.ts'
import type { Judgement } from '../tasks/judging.ts'
import type { Task } from '../tasks/task-spec.ts'
import type { ErrorInfo } from '../util/errors.ts'
import type { AgentActivityInput, AgentActivityResult, NotRegistered } from './agent-activity.ts'
import type { ApprovalSummary, Decision, GateVerdict } from './approvals.ts'
import type { Stored } from './steps.ts'
import type { ConversationRole, TeamManifest } from './team-manifest.ts'

export type GateInput = { team: string } & (
  | { scope: 'plan'; tasks: Task[]; planOnly?: true; reused?: string[] }
  | { scope: 'plan_patch'; revision: Revision }
  | { scope: 'task_round'; completed: Task[]; next: Task[] }
  | { scope: 'task_dispatch'; task: Task }
)

export interface DecisionCheckRequest {
  team: string
  request: ApprovalSummary
  decision: Decision
  /** The request had expired by the time the workflow saw the decision. */
  mayBeLate: boolean
  /** The execution that received the signal, if the run has since continued as new. */
  sentTo?: string
}

export interface DecisionCheckResult {
  type: 'checked'
  fault?: string
}

export interface NotificationResult {
  type: 'notified'
  fault?: string
}

export interface GateCallbackResult extends GateVerdict {
  type: 'verdict'
}

/** The return value of a user callback, or its error. */
export type CallbackResult<Value> = { type: 'called' } & (
  | { value?: Value; fault?: undefined }
  | { fault: ErrorInfo; value?: undefined }
)

export interface RouteRequest {
  team: string
  goal: string
  budget: BudgetLimits
}

export interface ReplanRequest {
  team: string
  task: string
  kind: 'success' | 'failure' | 'verification_rejected'
  verification?: Judgement
  planRevision: number
  tokenBudgetRemaining?: number
  costBudgetRemaining?: number
}

export type MemoryRequest = { team: string; writes?: { key: string; value?: Json }[] }

export interface ManifestResult {
  type: 'setup'
  setup: TeamManifest
  /** The error that prevents this team from executing the run. */
  fault?: ErrorInfo
}

/** The activities, by the names the Web UI shows. The agent activities differ in name only. */
export interface Activities {
  fermataSetup(run: { team: string; needsPrices: boolean }): Promise<ManifestResult | NotRegistered>
  fermataPlan(input: AgentActivityInput): Promise<AgentActivityResult>
  fermataTask(input: AgentActivityInput): Promise<AgentActivityResult>
  fermataSynthesis(input: AgentActivityInput): Promise<AgentActivityResult>
  fermataJudge(input: AgentActivityInput): Promise<AgentActivityResult>
  fermataSubAgent(input: AgentActivityInput): Promise<AgentActivityResult>
  fermataHandler(input: AgentActivityInput): Promise<AgentActivityResult>
  fermataRoute(request: RouteRequest): Promise<CallbackResult<RouterVerdict> | NotRegistered>
  fermataProfile(request: RouteRequest): Promise<CallbackResult<TaskProfile> | NotRegistered>
  fermataReplan(request: ReplanRequest): Promise<CallbackResult<PlanPatch> | NotRegistered>
  /** Saves `writes` to the team's store, or returns all stored entries if there are no `writes`. */
  fermataMemory(request: MemoryRequest): Promise<CallbackResult<{ key: string; value: Json }[]> | NotRegistered>
  fermataGate(input: GateInput): Promise<GateCallbackResult | NotRegistered>
  fermataCheckDecision(request: DecisionCheckRequest): Promise<DecisionCheckResult | NotRegistered>
  fermataNotify(about: { team: string; requestId: string }): Promise<NotificationResult | NotRegistered>
  /** Archives the execution's log as a history segment, before continue-as-new. */
  fermataSeal(): Promise<Stored>
}

export const AGENT_ACTIVITIES = {
  planner: 'fermataPlan',
  task: 'fermataTask',
  synthesis: 'fermataSynthesis',
  profiler: 'fermataPlan',
  replanner: 'fermataPlan',
  judge: 'fermataJudge',
  child: 'fermataSubAgent',
  handler: 'fermataHandler',
} as const satisfies Record<ConversationRole, keyof Activities>
