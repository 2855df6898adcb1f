import type { AgentResult, Outcome } from '../../common/conversation/agent-result.ts'
import type { Json, TokenUsage } from '../../common/conversation/messages.ts'
import type { Revision } from '../../common/policy/plan-patch.ts'
import type { RoutingAssessment, RoutingDecision } from '../../common/policy/routing.ts'
import type { ApprovalSummary, Decision, PendingApproval, Verdict } from '../../common/protocol/approvals.ts'
import type { StatusCode } from '../../common/protocol/workflow-events.ts'
import type { Judgement } from '../../common/tasks/judging.ts'
import type { Metadata } from '../../common/tasks/metadata.ts'
import type { Task, TaskStatus } from '../../common/tasks/task-spec.ts'
import type { ErrorInfo } from '../../common/util/errors.ts'
import type { TaskAnnotations } from '../reader/task-projection.ts'

export interface DecisionRecord extends Verdict {
  scope: ApprovalSummary['scope']
  decidedAt: Date
}

export interface RunOutcome extends Outcome {
  /** `attempt` is incremented each time the run is restored. */
  identity: { runId: string; attempt: number; traceId: string; rootSpanId: string; forkedFrom?: string }
  metadata: Metadata
  /** Present when the run has a cost budget, or the orchestrator has `estimateCost`. */
  totalCost?: number
  pendingApprovals: PendingApproval[]
  /** Each decision with its reviewer and time, including every approval of a quorum. */
  approvalDecisions: DecisionRecord[]
  /** `consequential-no-independence`: a consequential tool was granted in a run with no declared roles. */
  flags: ('consequential-no-independence' | 'governance-overridden' | 'review-skipped-due-to-budget')[]
  /** The run was rejected because a consequential call was not confirmed. */
  confirmationRequired: boolean
}

export interface AgentRunResult<Structured = Json> extends AgentResult<Structured>, RunOutcome {}

export interface TaskRecord extends Task, TaskAnnotations {
  status: TaskStatus
  error?: ErrorInfo
  metrics?: { startedAt: Date; durationMs?: number; tokenUsage: TokenUsage; retries: number }
}

export interface TeamRunResult extends RunOutcome {
  goal?: string
  /** The final answer to a goal. Absent for a run of explicit tasks: see `taskResults`. */
  output?: string
  tasks: TaskRecord[]
  /** By task id. */
  taskResults: Map<string, AgentResult>
  /** By agent name. The synthesis is under `coordinator`. */
  agentResults: Map<string, AgentResult>
  totalTokenUsage: TokenUsage
  metrics: { durationMs?: number; retries: number; tasks: Record<TaskStatus, number> }
  planOnly?: true
  planRevisions: Revision[]
  /** Present if the run had a goal to route. */
  routingDecision?: RoutingDecision & { decisionId: string }
  semanticRoutingAssessment?: RoutingAssessment
  /** Whether the execution receipt satisfies the `required` roles. It does not affect `success`. */
  governanceConclusion: 'satisfied' | 'unsatisfied' | 'not-applicable'
  /** Why the declared roles did not run: `mode` overrode them, or the budget was insufficient. */
  governanceReason?: 'overridden' | 'budget'
}

export interface ParallelResult extends TeamRunResult {
  /** One result per prompt, in prompt order. */
  results: (AgentResult & { agent: string })[]
}

/** A `rejected` verdict is a normal result, so its status is `ok`. */
export interface ConsensusResult extends RunOutcome, Judgement {
  /** With several proposers, each answer under its agent's name. */
  answer: string
  answers: { agent: string; answer: string }[]
  tokenUsage: TokenUsage
}

export interface RunStatus {
  runId: string
  team?: string
  state: 'running' | Exclude<StatusCode, 'skipped'>
  /** Why the run ended, or what it is waiting for. */
  message?: string
  paused?: true
  tasks: TaskRecord[]
  pendingApprovals: PendingApproval[]
  totalTokenUsage: TokenUsage
}

export interface DecisionOutcome {
  /**
   * `applied`: this decision resolved the request. `counted`: the quorum needs more approvals.
   * `queued`: it is recorded, and no worker has validated it yet. `conflict`: another decision came first.
   * `stale`: the request is unknown, withdrawn, or has another hash. `expired`: the request timed out.
   * `refused`: the reviewer, signature or edit is invalid, and the request is still pending.
   */
  outcome: 'applied' | 'counted' | 'queued' | 'conflict' | 'stale' | 'expired' | 'refused'
  /** For `conflict`, the decision that took effect. */
  standing?: Decision
  /** For `refused`, the reason. */
  why?: string
}
