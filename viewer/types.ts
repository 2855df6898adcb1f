// The page's input data. It is JSON, with times in milliseconds since the epoch, and secrets already redacted.

import type { TokenUsage } from '../common/conversation/messages.ts'
import type { ApprovalScope } from '../common/protocol/approvals.ts'
import type { TaskStatus } from '../common/tasks/task-spec.ts'
import type { RunStatus } from '../history/views/results.ts'

export interface ViewOptions {
  /** Adds prompts, answers, and tools' arguments and results. */
  includeContent?: boolean
}

export interface RunView {
  runId: string
  team?: string
  title: string
  state: RunStatus['state']
  message?: string
  paused: boolean
  forkedFrom?: string
  startedAt: number
  endedAt?: number
  /** When this view was built. */
  asOf: number
  /** The cursor from which to stream the run's events. */
  cursor: string
  hasContent: boolean
  answer?: string
  metadata: [key: string, value: string][]
  usage: TokenUsage
  cost?: number
  tasks: TaskView[]
  /** In pre-order: each span is followed by its descendants. */
  spans: SpanView[]
  agents: UsageView[]
  approvals: ApprovalView[]
  notes: NoteView[]
  webUrl?: string
}

/** `waiting` means that the task is blocked on an approval. */
export type TaskState = TaskStatus | 'waiting'

export interface TaskView {
  id: string
  title: string
  state: TaskState
  agent?: string
  /** The indexes of its dependencies in `tasks`. */
  needs: number[]
  startedAt?: number
  endedAt?: number
  tokens: number
  cost?: number
  retries?: number
  error?: string
  /** Labels, such as "reused", for a task that was not in the initial plan or was not executed normally. */
  marks?: string[]
}

export interface SpanView {
  kind: string
  name: string
  depth: number
  start: number
  /** Absent until the span ends. */
  end?: number
  failed?: true
  tokens?: number
  /** The id of its task or, for the coordinator's work, of its conversation. */
  subject?: string
}

export interface UsageView {
  name: string
  usage: TokenUsage
  cost?: number
}

export interface ApprovalView {
  id: string
  scope: ApprovalScope
  state: 'pending' | 'approved' | 'rejected' | 'expired' | 'withdrawn'
  task?: string
  toolName?: string
  requestedAt: number
  decisions: { reviewer: string; approved: boolean; edited: boolean; reason?: string; at: number }[]
}

/** A run-level decision or event, separate from the work of its tasks. */
export interface NoteView {
  label: string
  text: string
  tone: 'plain' | 'good' | 'warning' | 'bad'
  at: number
  task?: string
}

/** One conversation of one agent. */
export interface ConversationEvidence {
  id: string
  role: string
  agent: string
  turns: number
  /** The agent that delegated this work. */
  parentAgent?: string
  items: EvidenceItem[]
}

export type EvidenceItem =
  | { type: 'prompt' | 'note'; label: string; text?: string }
  | { type: 'reply'; model: string; usage: TokenUsage; durationMs: number; text?: string }
  | {
      type: 'call'
      name: string
      state: CallState
      durationMs?: number
      edited?: true
      input?: string
      output?: string
    }

export type CallState = 'completed' | 'failed' | 'waiting' | 'pending'

/** By subject. */
export type Evidence = Record<string, ConversationEvidence[]>

/** A partial reply that an agent is streaming and that is not in the history yet. */
export interface Draft {
  frame: string
  subject: string
  agent: string
  turn: number
  text: string
}

export interface OfflineData {
  view: RunView
  evidence: Evidence
}
