import type { Json, JsonObject } from '../../common/conversation/messages.ts'
import type { Revision } from '../../common/policy/plan-patch.ts'
import type { RoutingDecision } from '../../common/policy/routing.ts'
import type { ApprovalSummary, Verdict } from '../../common/protocol/approvals.ts'
import type { ConversationRole } from '../../common/protocol/team-manifest.ts'
import type { EndCode } from '../../common/protocol/workflow-events.ts'
import type { JudgeVerdict } from '../../common/tasks/judging.ts'
import type { Task } from '../../common/tasks/task-spec.ts'
import type { BoardItem, Group, TeamMessage } from '../../common/team/team-state.ts'
import type { ErrorInfo } from '../../common/util/errors.ts'

interface ConversationFields extends AgentFields {
  /** The id of the conversation whose tool call or message started this one. */
  parent?: string
}

interface TaskFields {
  /** The task's id. */
  task: string
  title: string
}

/** `version` is the team state's version after the change. The write of a task's result has no `value`. */
type TeamBody =
  | { type: 'message'; message: TeamMessage }
  | { type: 'memory_write'; key: string; value?: Json; agent?: string }
  | { type: 'board_update'; item: BoardItem }
  | { type: 'team_created'; team: Group }

export type LifecycleBody =
  | { type: 'routed'; decision: RoutingDecision }
  | { type: 'plan'; tasks: Task[] }
  | { type: 'plan_revision'; number: number; revision: Revision }
  /** A replanner's patch was rejected, or the replanner failed. */
  | { type: 'recovery_decision'; task: string; why: string }
  | ({ type: 'verdict'; task: string; judge: string; round: number } & JudgeVerdict)
  | { type: 'breaker'; agent: string; state: 'open' | 'closed' }
  | { type: 'paused' | 'resumed' }
  | (TeamBody & { task?: string; version: number })
  /** `model` is the agent's configured model. A route may send its calls to another. */
  | ({ type: 'agent_start'; model?: string; maxTurns?: number } & ConversationFields)
  | ({ type: 'agent_complete'; turns: number; cost?: number } & ConversationFields)
  | ({ type: 'task_start' | 'task_complete'; agent: string } & TaskFields)
  | ({ type: 'task_skipped' } & TaskFields)
  | { type: 'task_retry'; agent: string; task?: string; error: ErrorInfo; delayMs: number }
  /** A task failed, or the coordinator did. */
  | ({ type: 'error'; agent?: string; error: ErrorInfo } & Partial<TaskFields>)
  | { type: 'approval_pending'; request: ApprovalSummary }
  | { type: 'approval_vote' | 'approval_decided'; decision: Verdict }
  | { type: 'approval_withdrawn'; requestId: string }
  | { type: 'loop_detected' | 'budget_exceeded'; agent: string; task?: string }
  | { type: 'warning'; message: string; task?: string }
  | { type: 'suspended'; missing: string[] }
  | { type: 'run_end'; status: EndCode; error?: ErrorInfo }

export type StreamBody =
  | { type: 'text' | 'reasoning'; turn: number; text: string }
  | { type: 'tool_use'; turn: number; index: number; toolName: string; input: JsonObject }
  /** For the `tool_use` with this `index` in the latest turn. */
  | { type: 'tool_result'; index: number; output: string; isError: boolean }
  /** An attempt was abandoned. Discard what this task has streamed for `turn` and any later one. */
  | { type: 'reset'; turn: number }

interface AgentFields {
  agent: string
  role: ConversationRole
  task?: string
  /** The conversation id. Distinguishes a task's own conversation from those of its judges and sub-agents. */
  frame: string
}

/** Pass `cursor` as `after` to resume after this event, in any process, with no missed or duplicate events. */
interface EventPosition {
  cursor: string
  at: Date
}

export type RunEventBody = LifecycleBody | (StreamBody & AgentFields)
export type LifecycleEvent = LifecycleBody & EventPosition
export type StreamEvent = StreamBody & AgentFields & EventPosition
export type RunEvent = RunEventBody & EventPosition
