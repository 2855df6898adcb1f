import type { AgentResult } from '../conversation/agent-result.ts'
import type { Json } from '../conversation/messages.ts'
import type { Task, TaskStatus } from '../tasks/task-spec.ts'
import type { Decision, PendingApproval } from './approvals.ts'
import type { AgentOutput, ConversationRef, OutputSource } from './output-refs.ts'
import type { Step, Stored } from './steps.ts'
import type { TeamManifest } from './team-manifest.ts'

export type TaskState = Task & { status: TaskStatus }

export interface RecordedPlan {
  tasks(): TaskState[]
  task(id: string): TaskState | undefined
  resultOf(taskId: string): Promise<AgentResult | undefined>
}

/** Shared memory as it was at one version. */
export interface MemoryView {
  keys(): string[]
  get(key: string): Promise<Json | undefined>
}

/** How activities read what a run has recorded, and store what is too large for it. */
export interface RunHistoryReader {
  readSteps(execution: Execution, ref: ConversationRef): Promise<Step[]>
  readManifest(execution: Execution): Promise<TeamManifest>
  /** Returns an output that belongs to no conversation. */
  readRunOutput(execution: Execution, source: Exclude<OutputSource, { type: 'conversation' }>): Promise<AgentOutput>
  /** The tasks are listed lazily, since a run may call this after each of very many tasks. */
  readPlan(execution: Execution): Promise<RecordedPlan>
  readMemory(execution: Execution, version: number): Promise<MemoryView>
  findPendingApproval(execution: Execution, requestId: string): Promise<PendingApproval | undefined>
  /** Returns the time at which the server first received a signal with `decision` for `execution`. */
  getSignalTime(execution: Execution, decision: Decision): Promise<number>
  /** Returns why the workflow cancelled an activity. `later` allows the activity to finish its current work. */
  getCancellationReason(execution: Execution): Promise<'cancelled' | 'moving' | 'later'>
  /** Stores everything this execution has recorded, so that the run no longer needs its history. */
  archiveHistorySegment(execution: Execution): Promise<Stored>
  store(runId: string, steps: Step[]): Promise<Stored>
}

/** One workflow execution of a run. Temporal's `workflowId` is Fermata's run id; `runId` identifies the execution. */
export interface Execution {
  workflowId: string
  runId: string
}
