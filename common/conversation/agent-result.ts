import type { StepOf } from '../protocol/steps.ts'
import type { EndCode, StatusCode } from '../protocol/workflow-events.ts'
import type { ErrorInfo } from '../util/errors.ts'
import type { Json, JsonObject, LLMMessage, TokenUsage } from './messages.ts'
import { buildResultBlock, type Call, getReviewerEdit, type Transcript } from './transcript.ts'

export interface ToolCallRecord {
  toolName: string
  /** The arguments that the tool ran with, including a reviewer's edit. */
  input: JsonObject
  output: string
  /** The application's part of a result that had `modelOutput`. */
  data?: Json
  isError: boolean
  /** In milliseconds. */
  duration: number
}

export interface Outcome {
  /** Whether `status.code` is `ok`. */
  success: boolean
  status: { code: StatusCode; message?: string }
  errorInfo?: ErrorInfo
}

/** The result of one agent, for one task or aggregated over several. */
export interface AgentResult<Structured = Json> extends Outcome {
  /** The answer, or the latest text of an agent that did not finish. */
  output: string
  /** The answer as its `outputSchema` parsed it, in JSON. */
  structured?: Structured
  messages: LLMMessage[]
  toolCalls: ToolCallRecord[]
  tokenUsage: TokenUsage
  loopDetected?: true
  budgetExceeded?: true
  /** The task's agent failed, and this is the result of its fallback agent. */
  degraded?: true
}

const UNKNOWN_OUTCOME: Omit<StepOf<'result'>, 'type' | 'call'> = {
  output: 'This call began, and its outcome is unknown.',
  isError: true,
  durationMs: 0,
}

const NO_RESULT = { ...UNKNOWN_OUTCOME, output: 'The run ended before this call had a result.' }

/** Maps an error to the status code of its task and run. */
export function getEndCode({ kind, code }: ErrorInfo): EndCode {
  if (kind === 'budget') return 'budget_exhausted'
  if (kind === 'timeout') return 'timeout'
  return /EGRESS_POLICY|^CONFIRMATION_|^HANDLER_REFUSED/.test(code) ? 'rejected' : 'error'
}

export function buildOutcome(code: StatusCode, message?: string, errorInfo?: ErrorInfo): Outcome {
  return { success: code === 'ok', status: message ? { code, message } : { code }, ...(errorInfo && { errorInfo }) }
}

/** Returns `messages` with a result for each of `openCalls`, so that they can start another conversation. */
function pairOpenCalls({ messages, turnCalls, openCalls }: Transcript): LLMMessage[] {
  if (openCalls.length === 0) return messages
  const withResult = (call: Call): Call => {
    const mayHaveRun =
      call.startCount > 0 ||
      call.missingCheckpoint ||
      call.approvalRequests.at(-1)?.step.request.scope === 'uncertain_effect'
    const result = { type: 'result', call: call.index, ...(mayHaveRun ? UNKNOWN_OUTCOME : NO_RESULT) } as const
    return { ...call, result: call.result ?? result }
  }
  return [...messages, { role: 'user', content: turnCalls.map((call) => buildResultBlock(withResult(call))) }]
}

export function buildAgentResult(transcript: Transcript, outcome: Outcome, tokenUsage: TokenUsage): AgentResult {
  const { answer: output, structured, calls } = transcript
  const messages = outcome.status.code === 'suspended' ? transcript.messages : pairOpenCalls(transcript)
  const toolCalls = calls.flatMap((call): ToolCallRecord[] => {
    if (!call.result && call.startCount === 0) return []
    const { output, data, isError = false, durationMs: duration } = call.result ?? UNKNOWN_OUTCOME
    return [
      {
        toolName: call.use.name,
        input: getReviewerEdit(call) ?? call.use.input,
        output,
        ...(data !== undefined && { data }),
        isError,
        duration,
      },
    ]
  })
  return {
    ...outcome,
    output,
    ...(structured !== undefined && { structured }),
    messages,
    toolCalls,
    tokenUsage,
    ...(outcome.errorInfo?.code === 'LOOP_DETECTED' && { loopDetected: true }),
    ...(outcome.status.code === 'budget_exhausted' && { budgetExceeded: true }),
  }
}
