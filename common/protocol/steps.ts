import type { FileBlock, ImageBlock, Json, JsonObject, LLMMessage, ModelReply } from '../conversation/messages.ts'
import type { TeamMessage } from '../team/team-state.ts'
import type { ApprovalSummary, Verdict } from './approvals.ts'
import type { ModelCall, SummaryCall, ToolFlags } from './call-records.ts'
import type { OutputRef, PromptPart } from './output-refs.ts'
import type { CreateHash } from './request-hash.ts'

/** A value in the large-value store. */
export interface Stored {
  claim: Record<string, string>
}

/** What a code agent gets of a task, beside its prompt. */
export interface Assignment {
  type?: string
  payload?: Json
  inputs: { id: string; title: string; result: OutputRef }[]
}

/** A message, or a range of the messages that the model saw before. */
export type ViewPart = LLMMessage | [from: number, to: number]

/** One recorded event of a conversation. `call` is a 0-based index into the tool calls of the latest reply. */
export type Step =
  /** One that follows an answer asks for a revision. */
  | { type: 'prompt'; parts: PromptPart[]; assignment?: Assignment }
  /** Team messages, appended at the first point where the conversation accepts user content. */
  | { type: 'mail'; messages: TeamMessage[] }
  | { type: 'messages'; messages: LLMMessage[] }
  /** `beforeRun` has run. Its `messages`, if it changed any, replace the initial messages. */
  | { type: 'before_run'; messages?: LLMMessage[] }
  /** Asks the model to correct an invalid plan or structured answer. */
  | { type: 'correction'; text: string }
  /** Replaces the context messages that are sent to the model. */
  | { type: 'context'; view: ViewPart[]; summarised?: true; summary?: SummaryCall }
  /** With `redrafted`, the text that was streamed is not the text that was kept. */
  | ({ type: 'reply'; turn: number; model: string; redrafted?: true; marks?: ToolFlags } & ModelReply & ModelCall)
  /** The latest reply repeats those before it. */
  | { type: 'loop'; nudge?: string }
  | { type: 'warning'; message: string }
  /** The answer after `outputSchema` and `afterRun`. Without `output`, its text is the reply's. */
  | { type: 'answer'; output?: string; structured?: Json; cached?: true }
  /** `onToolCall` allowed the call, and is not asked again. At `previewedAt`, a slow preview matched its approval. */
  | { type: 'allowed'; call: number; previewedAt?: number }
  /** The call awaits the approval `request`. */
  | { type: 'hold'; call: number; request: ApprovalSummary; content: JsonObject }
  | { type: 'decision'; decision: Verdict }
  /** `reconcile` found that the call had no effect. `doubt` is the id of the approval request that this replaces. */
  | { type: 'cleared'; call: number; doubt: string }
  /** A side effect is about to start. With no `result` or `withdrawn` after it, its outcome is unknown. */
  | { type: 'intent'; call: number }
  /** Cancels the call's latest intent: its side effect did not start. */
  | { type: 'withdrawn'; call: number }
  /** An activity was lost and left no checkpoint, so any call that is open here may have started. */
  | { type: 'missing_checkpoint'; id: string }
  | {
      type: 'result'
      call: number
      output: string
      /** Follows `output`, in a result that the workflow returned. */
      parts?: PromptPart[]
      media?: (ImageBlock | FileBlock)[]
      data?: Json
      isError?: true
      /** A gate or a reviewer stopped the call. */
      isRejected?: true
      /** The call's side effect may have happened. */
      isOutcomeUnknown?: true
      /** Absent for a call that never ran. */
      startedAt?: number
      durationMs: number
    }

export type StepOf<Type extends Step['type']> = Extract<Step, { type: Type }>

/** Steps that exceed the inline payload limit. */
export interface StoredSteps extends Stored {
  type: 'stored'
  count: number
}

export type PackedStep = Step | StoredSteps

export function countSteps(steps: readonly PackedStep[]): number {
  return steps.reduce((sum, step) => sum + (step.type === 'stored' ? step.count : 1), 0)
}

/** `createHash` is Node's, which this directory cannot import. */
export function computeNextHead(createHash: CreateHash, head: string, stepJson: string): string {
  return createHash('sha256')
    .update(head + stepJson)
    .digest('hex')
}

export function listOutputRefs(steps: readonly Step[]): OutputRef[] {
  const parts = steps.flatMap((step) => {
    if (step.type === 'result') return step.parts ?? []
    return step.type === 'prompt' ? [...step.parts, ...(step.assignment?.inputs.map(({ result }) => result) ?? [])] : []
  })
  return parts.filter((part) => typeof part !== 'string')
}
