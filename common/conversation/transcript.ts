import { getEditedArguments, type Verdict } from '../protocol/approvals.ts'
import { type AgentOutput, type ResolveOutput, renderPromptParts } from '../protocol/output-refs.ts'
import type { Assignment, Step, StepOf } from '../protocol/steps.ts'
import { MAIL } from '../team/commands.ts'
import { formatMemoryValue } from '../team/memory-summary.ts'
import type { TeamMessage } from '../team/team-state.ts'
import {
  type ContentBlock,
  getText,
  type Json,
  type JsonObject,
  type LLMMessage,
  type ReplyStop,
  type ToolResultBlock,
  type ToolUseBlock,
} from './messages.ts'

const ANSWER_AGAIN = 'Take this into account, and give your whole answer again.'

export interface Call {
  use: ToolUseBlock
  /** The 1-based index of the reply that made the call. */
  turn: number
  index: number
  allowed: boolean
  approvalRequests: { step: StepOf<'hold'>; verdict?: Verdict }[]
  /** The id of the approval request that `reconcile` made unnecessary, by finding that the call had no effect. */
  reconciledRequestId?: string
  /** How many times its side effect may have begun. */
  startCount: number
  /** The id of the latest `missing_checkpoint` step that was added while the call was open. */
  missingCheckpoint?: string
  /** When its preview last matched what a reviewer approved. */
  previewedAt?: number
  result?: StepOf<'result'>
}

/** A conversation's steps, folded into its messages and the state of its tool calls. */
export class Transcript {
  /** The complete message history. */
  messages: LLMMessage[] = []
  /** The messages that the conversation was given, before `beforeRun`. */
  initialMessages: readonly LLMMessage[] = []
  /** The messages sent to the model. Equal to `messages` until a context strategy rewrites them. */
  contextMessages: LLMMessage[] = []
  /** The length of the prefix of `contextMessages` that dates from before its last rewrite. */
  rewrittenThrough = 0
  readonly replies: StepOf<'reply'>[] = []
  readonly calls: Call[] = []
  /** The calls of the latest reply. */
  turnCalls: Call[] = []
  /** Calls whose result says that the outcome is unknown. */
  readonly unknownOutcomeCalls: Call[] = []
  corrections = 0
  /** Why the latest reply ended, until something answers it. */
  stop?: ReplyStop
  /** The latest text, so that an empty last turn does not hide the answer given before it. */
  answer = ''
  structured?: Json
  /** The answer is from the result cache. */
  isCached?: true
  /** The `loop` steps, keyed by the turn in which the loop was detected. */
  readonly loops = new Map<number, StepOf<'loop'>>()
  /** The type of the latest step, and every type so far. They indicate which hooks have already run. */
  latestStepType?: Step['type']
  readonly stepTypes = new Set<Step['type']>()

  /** How many turns came before the latest request for an answer. */
  turnsBefore = 0
  /** That request as a code agent gets it: a task, or messages. */
  assignment?: Omit<Assignment, 'inputs'> & { inputs: (AgentOutput & { id: string; title: string })[] }
  inbox: TeamMessage[] = []
  /** Team messages received while tool calls were pending. */
  private deferredMail: ContentBlock[] = []

  get turns(): number {
    return this.replies.length
  }

  get result(): AgentOutput {
    return { output: this.answer, structured: this.structured }
  }

  get openCalls(): Call[] {
    return this.turnCalls.filter((call) => !call.result)
  }

  apply(step: Step, resolveOutput: ResolveOutput): void {
    if (step.type === 'missing_checkpoint') {
      for (const call of this.openCalls) call.missingCheckpoint = step.id
      return
    }
    this.latestStepType = step.type
    this.stepTypes.add(step.type)
    switch (step.type) {
      case 'prompt':
        this.addPrompt(step, resolveOutput)
        break
      case 'mail':
        this.addMail(step.messages)
        break
      case 'messages':
      case 'before_run':
        if (step.type === 'messages') this.initialMessages = step.messages
        this.messages = [...(step.messages ?? this.messages)]
        this.contextMessages = [...this.messages]
        break
      case 'correction':
        this.corrections++
        this.answer = ''
        this.addUserMessage([{ type: 'text', text: step.text }])
        break
      case 'context':
        this.contextMessages = step.view.flatMap((part) =>
          Array.isArray(part) ? this.contextMessages.slice(...part) : part,
        )
        this.rewrittenThrough = this.contextMessages.length
        break
      case 'reply':
        this.addReply(step)
        break
      case 'loop':
        this.loops.set(this.turns, step)
        break
      case 'answer':
        this.answer = step.output ?? this.answer
        this.structured = step.structured
        this.isCached = step.cached
        if (step.cached) this.addMessage({ role: 'assistant', content: [{ type: 'text', text: this.answer }] })
        break
      case 'allowed':
        this.getCall(step).allowed = true
        this.getCall(step).previewedAt = step.previewedAt
        break
      case 'hold':
        this.getCall(step).approvalRequests.push({ step })
        break
      case 'decision':
        for (const hold of this.turnCalls.flatMap((call) => call.approvalRequests)) {
          if (hold.step.request.id === step.decision.requestId) hold.verdict ??= step.decision
        }
        break
      case 'cleared':
        this.getCall(step).reconciledRequestId = step.doubt
        break
      case 'intent':
        this.getCall(step).startCount++
        break
      case 'withdrawn':
        this.getCall(step).startCount--
        break
      case 'result':
        this.addResult(
          step.parts ? { ...step, output: step.output + renderPromptParts(step.parts, resolveOutput) } : step,
        )
    }
  }

  private addPrompt({ parts, assignment }: StepOf<'prompt'>, resolveOutput: ResolveOutput): void {
    if (assignment) {
      const inputs = assignment.inputs.map(({ result, ...task }) => ({ ...task, ...resolveOutput(result) }))
      this.assignment = { ...assignment, inputs }
    }
    this.startNewRequest()
    this.addUserMessage([{ type: 'text', text: renderPromptParts(parts, resolveOutput) }])
  }

  private addMail(messages: TeamMessage[]): void {
    const mail: ContentBlock = { type: 'text', text: messages.map(formatMessage).join('\n\n') }
    const last = this.messages.at(-1)
    if (!last) {
      this.inbox = messages
      this.addUserMessage([mail])
    } else if (this.openCalls.length > 0) {
      this.deferredMail.push(mail)
    } else if (last.role === 'assistant') {
      this.startNewRequest()
      this.addUserMessage([mail, { type: 'text', text: ANSWER_AGAIN }])
    } else {
      // Some servers reject consecutive user messages. Messages are shared, so this one is replaced, not mutated.
      const appendMail = ({ content }: LLMMessage): LLMMessage => ({ role: 'user', content: [...content, mail] })
      const [seen, joined] = [this.contextMessages.pop() ?? last, appendMail(last)]
      this.messages[this.messages.length - 1] = joined
      this.contextMessages.push(seen === last ? joined : appendMail(seen))
    }
  }

  private startNewRequest(): void {
    this.turnsBefore = this.turns
    this.corrections = 0
    this.structured = this.isCached = undefined
  }

  private addReply(reply: StepOf<'reply'>): void {
    const turn = this.replies.push(reply)
    const text = getText(reply.content)
    if (/\S/.test(text)) this.answer = text
    this.stop = reply.stop
    this.addMessage({ role: 'assistant', content: reply.content })
    this.turnCalls = reply.content
      .filter((block) => block.type === 'tool_use')
      .map((use, index) => ({ use, turn, index, allowed: false, approvalRequests: [], startCount: 0 }))
    for (const call of this.turnCalls) this.calls.push(call)
  }

  private addResult(step: StepOf<'result'>): void {
    this.getCall(step).result = step
    if (step.isOutcomeUnknown) this.unknownOutcomeCalls.push(this.getCall(step))
    if (!this.turnCalls.every((call) => call.result)) return
    // Media follows the results, the position that every provider accepts.
    const results = [...this.turnCalls.map(buildResultBlock), ...this.turnCalls.flatMap(buildMediaBlocks)]
    results.push(...this.deferredMail.splice(0))
    const nudge = this.loops.get(this.turns)?.nudge
    this.addUserMessage(nudge ? [...results, { type: 'text', text: nudge }] : results)
  }

  private addUserMessage(content: ContentBlock[]): void {
    this.stop = undefined
    this.addMessage({ role: 'user', content })
  }

  private addMessage(message: LLMMessage): void {
    this.messages.push(message)
    this.contextMessages.push(message)
  }

  private getCall(step: { call: number }): Call {
    const call = this.turnCalls[step.call]
    if (!call) throw new Error(`A step names call ${step.call + 1} of turn ${this.turns}, which was never made`)
    return call
  }
}

/** Returns the arguments that a reviewer substituted for the model's, if any. */
export function getReviewerEdit({ approvalRequests }: Call): JsonObject | undefined {
  return getEditedArguments(approvalRequests.find(({ verdict }) => verdict?.edit)?.verdict?.edit)
}

export function buildResultBlock(call: Call): ToolResultBlock {
  const edit = getReviewerEdit(call)
  const note = edit ? `[A reviewer changed this call's arguments to ${JSON.stringify(edit)}. Keep to that.]\n` : ''
  const block: ToolResultBlock = {
    type: 'tool_result',
    tool_use_id: call.use.id,
    content: note + (call.result?.output ?? ''),
  }
  return call.result?.isError ? { ...block, is_error: true } : block
}

/** `ToolResultBlock` has no field for an unknown outcome, so every such result states it in `content`. */
export function reportsUnknownOutcome({ is_error, content }: ToolResultBlock): boolean {
  return is_error === true && /outcome (of this call )?is unknown/.test(content)
}

function formatMessage({ from, type, payload }: TeamMessage): string {
  return `\n[${type === MAIL ? 'Message' : `"${type}" message`} from ${from}]\n${formatMemoryValue(payload)}`
}

function buildMediaBlocks({ use, result }: Call): ContentBlock[] {
  return result?.media
    ? [{ type: 'text', text: `[From the result of call ${use.id} to ${use.name}:]` }, ...result.media]
    : []
}

/** Folds `steps` into a transcript. Referenced outputs are empty unless `resolveOutput` resolves them. */
export function buildTranscript(
  steps: readonly Step[],
  resolveOutput: ResolveOutput = () => ({ output: '' }),
): Transcript {
  const transcript = new Transcript()
  for (const step of steps) transcript.apply(step, resolveOutput)
  return transcript
}
