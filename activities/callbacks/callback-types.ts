import type { AgentResult } from '../../common/conversation/agent-result.ts'
import type { InputMessage } from '../../common/conversation/check-messages.ts'
import type { Json, LLMMessage } from '../../common/conversation/messages.ts'
import type { BudgetLimits } from '../../common/policy/budget.ts'
import type { PlanPatch, Revision } from '../../common/policy/plan-patch.ts'
import type { RouterVerdict, TaskProfile } from '../../common/policy/routing.ts'
import type { ReplanRequest } from '../../common/protocol/activities.ts'
import type { GateVerdict, PendingApproval } from '../../common/protocol/approvals.ts'
import type { TaskState } from '../../common/protocol/history-reader.ts'
import type { AgentOutput } from '../../common/protocol/output-refs.ts'
import type { Task } from '../../common/tasks/task-spec.ts'
import type { Post } from '../../common/team/commands.ts'
import type { TeamMessage } from '../../common/team/team-state.ts'
import type { Awaitable } from '../../common/util/async.ts'
import type { RosterEntry } from '../coordinator/coordinator-prompts.ts'
import type { ToolContext } from '../tools/define-tool.ts'

// The functions that users give to a team or an agent, and their parameters.

export interface ToolCallInfo {
  toolName: string
  /** The validated arguments, as the tool will receive them. */
  input: unknown
  agentName: string
  consequential: boolean
  runId: string
  taskId: string
  toolCallId: string
}

export type ToolCallGate = (call: ToolCallInfo) => Awaitable<GateVerdict | boolean>
export type PlanGate = (tasks: Task[], run: { runId: string; planOnly: boolean }) => Awaitable<GateVerdict | boolean>
export type RoundGate = (completed: Task[], next: Task[], run: { runId: string }) => Awaitable<GateVerdict | boolean>
/** Called at least once for each request, and retried after an exception while the request is pending. */
export type ApprovalHook = (approval: PendingApproval) => unknown
export type DispatchGate = (next: { task: Task; completed: Task[]; runId: string }) => Awaitable<GateVerdict | boolean>

export interface BeforeRunContext {
  /** The text of the last message. */
  prompt: string
  messages: LLMMessage[]
  agent: { name: string }
  runId: string
  taskId: string
}

/** `messages` applies first. Then `prompt` replaces the last message's text, and keeps its other blocks. */
export type BeforeRun = (
  context: BeforeRunContext,
) => Awaitable<{ prompt?: string; messages?: InputMessage[] } | undefined> | Awaitable<void>

/** May change `output` and `structured`. Throwing, or returning `success: false`, fails the task. */
export type AfterRun = (result: AgentResult) => Awaitable<AgentResult | undefined> | Awaitable<void>

export interface Loop {
  kind: 'tool_repetition' | 'text_repetition'
  repetitions: number
}

type LoopAction = 'continue' | 'inject' | 'terminate'

export interface LoopDetection {
  /** The number of consecutive identical turns that counts as a loop. Default 3. */
  maxRepetitions?: number
  /** The number of recent turns to compare. Default 4, or `maxRepetitions` if that is greater. */
  loopDetectionWindow?: number
  /** `warn`, the default, warns the model once and terminates the agent if the loop continues. */
  onLoopDetected?: 'warn' | 'terminate' | ((loop: Loop) => LoopAction | Promise<LoopAction>)
}

export interface RoutingContext {
  goal: string
  /** Contains no prompts or API keys. */
  roster: Omit<RosterEntry, 'about'>[]
  budget: BudgetLimits
  /** Aborts after `executionRouting.timeoutMs`. */
  abortSignal: AbortSignal
}

export interface ExecutionRouter {
  version: string
  decide(context: RoutingContext): Awaitable<RouterVerdict>
}

export interface TaskProfiler {
  profile(context: RoutingContext): Awaitable<TaskProfile>
}

export interface TaskOutcome extends Omit<ReplanRequest, 'team' | 'task'> {
  runId: string
  task: TaskState
  result?: AgentResult
  tasks: TaskState[]
}

/** Returns a patch, or undefined to leave the plan unchanged. */
export type Replan = (outcome: TaskOutcome) => Awaitable<PlanPatch | undefined> | Awaitable<void>
export type PatchGate = (revision: Revision, run: { runId: string }) => Awaitable<GateVerdict | boolean>

/** A task, or a message from the bus. */
export interface CodeMessage<Payload = Json> extends Omit<TeamMessage, 'payload'> {
  payload: Payload
  /** The text that a model would have received. */
  text: string
  /** The results of a task's dependencies. */
  inputs: (AgentOutput & { id: string; title: string })[]
}

/** A snapshot of shared memory from when the handler started, overlaid with the handler's own writes. */
export interface Blackboard {
  get<Value = Json>(key: string): Promise<Value | undefined>
  snapshot(prefix?: string): Promise<Record<string, Json>>
  set(key: string, value: unknown, options?: { ttlTurns?: number }): void
  delete(key: string): void
}

/** A handler's writes and published messages are applied atomically, once, and only if it returns. */
export interface CodeContext extends ToolContext {
  state: Blackboard
  bus: { publish(message: Omit<Post, 'payload'> & { payload?: unknown }): void }
}

// biome-ignore lint/suspicious/noExplicitAny: each handler declares its own payload, and a team holds handlers of all kinds.
export type CodeHandler = (message: CodeMessage<any>, context: CodeContext) => unknown
