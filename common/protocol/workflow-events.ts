import type { JsonObject, TokenUsage } from '../conversation/messages.ts'
import type { Revision } from '../policy/plan-patch.ts'
import type { RoutingAssessment, RoutingDecision } from '../policy/routing.ts'
import type { Judgement, JudgeVerdict } from '../tasks/judging.ts'
import type { Metadata } from '../tasks/metadata.ts'
import type { TaskSpec } from '../tasks/task-spec.ts'
import type { TeamChange } from '../team/team-state.ts'
import type { ErrorInfo } from '../util/errors.ts'
import type { ApprovalSummary, Decision, Verdict } from './approvals.ts'

export type EndCode = 'ok' | 'error' | 'cancelled' | 'timeout' | 'budget_exhausted' | 'rejected'
export type StatusCode = EndCode | 'suspended' | 'skipped'

export interface RunEnd {
  code: EndCode
  error?: ErrorInfo
}

/**
 * A workflow decision that no activity records. It reaches history as a memo update, which costs no round trip,
 * so that any process can read it without a running worker.
 */
export type WorkflowEvent =
  | { type: 'routed'; decision: RoutingDecision; assessment?: RoutingAssessment }
  | { type: 'plan'; tasks: TaskSpec[] }
  /** `recovered` lists the failed tasks that it replaces. Format 1 has none: any added task recovered the trigger. */
  | { type: 'plan_revision'; revision: Revision; recovered?: string[] }
  /** A replanner was asked, and the plan stays as it was. */
  | { type: 'patch_refused'; trigger: string; why: string }
  | ({ type: 'verdict'; task: string; judge: string; round: number } & JudgeVerdict)
  /** For a task that does not end with its first conversation. It completed unless there is an `error`. */
  | { type: 'task_settled'; task: string; error?: ErrorInfo; verification?: Judgement; degradedTo?: string }
  /** An unhandled failure: a handler that `task` triggered has failed, and no agent subscribes to that. */
  | { type: 'unheard_failure'; task?: string; error: ErrorInfo }
  | { type: 'breaker'; agent: string; state: 'open' | 'closed' }
  /** With `task`, on whose behalf they were made. */
  | { type: 'team'; changes: TeamChange[]; task?: string }
  | { type: 'paused' | 'unpaused' }
  /** A tool call's content is in its conversation's `hold` step. */
  | { type: 'approval_pending'; request: ApprovalSummary; frame?: string; content?: JsonObject }
  /** An approval that counts toward a quorum which it does not yet make. */
  | { type: 'approval_vote'; decision: Decision }
  | { type: 'approval_decided'; decision: Verdict }
  | { type: 'approval_withdrawn'; requestId: string }
  | { type: 'signal_ignored'; why: string; decisionId?: string }
  | { type: 'warning'; message: string }
  | { type: 'retry'; frame: string; error: ErrorInfo; delayMs: number }
  /** `frame`, here and in every event, is the id of a conversation. */
  | { type: 'frame_failed'; frame: string; error: ErrorInfo }
  | { type: 'dependents_failed'; tasks: string[]; error: ErrorInfo }
  /** A `restore` has taken the run over. The end of a pause is `unpaused`. */
  | { type: 'resumed' }
  /** A run that ends `ok` sends none: its workflow completes. */
  | ({ type: 'end' } & RunEnd)

/** The answer to the `status` query. The memo holds it too, with the first few approvals only. */
export interface RunProgress {
  state: 'running' | 'suspended' | EndCode
  team: string
  pendingCount: number
  pendingApprovals: ApprovalSummary[]
  /** Names that are not registered on any worker. */
  missing: string[]
  paused?: true
  /** The run is migrating to another task queue. */
  moving?: true
}

export interface RunMemo {
  team?: string
  /** One line of the goal, prompt or task list. */
  about?: string
  metadata?: Metadata
  status?: RunProgress
  /** The workflow events since the previous memo update. */
  news?: WorkflowEvent[]
}

/** The workflow's result, and the detail of its failure when it does not end `ok`. */
export interface RunSummary {
  status: EndCode
  error?: ErrorInfo
  /** The run's answer, truncated in the middle beyond 32,000 characters. A graph run has none. */
  output?: string
  /** Of a consensus run, whose status is `ok` either way. */
  verdict?: Judgement['verdict']
  tasks: { completed: number; failed: number; skipped: number }
  tokenUsage: TokenUsage
}
