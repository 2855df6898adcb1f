import {
  getText,
  type Json,
  type JsonObject,
  NO_USAGE,
  type ReplyBlock,
} from '../../../../common/conversation/messages.ts'
import { type Call, getReviewerEdit, type Transcript } from '../../../../common/conversation/transcript.ts'
import type { ActivityExit } from '../../../../common/protocol/agent-activity.ts'
import type { StepOf } from '../../../../common/protocol/steps.ts'
import type { HandlerResult, Publication } from '../../../../common/team/commands.ts'
import { formatMemoryValue } from '../../../../common/team/memory-summary.ts'
import { createErrorInfo, type ErrorInfo } from '../../../../common/util/errors.ts'
import { truncate } from '../../../../common/util/text.ts'
import type { CodeMessage } from '../../../callbacks/callback-types.ts'
import type { AgentActivityContext } from '../../activity-context.ts'
import { buildToolFlags } from '../../call-model.ts'

export const HANDLE_TOOL = 'handle'
export const CODE_PROVIDER = 'code'
const MAX_DISPLAY_CHARS = 1000

/** The metadata of a handler's result, excluding its return value. */
export interface HandlerOutput {
  publications: Publication[]
  isJson: boolean
}

/**
 * Replaces the model turn for a code agent: calls the handler once for a task, or once for each message, and then adds
 * the final reply.
 */
export function runCodeTurn(activity: AgentActivityContext): ActivityExit | undefined {
  const { transcript, input } = activity
  const { inbox, turns, turnsBefore } = transcript
  const callCount = turns - turnsBefore
  const last = callCount > 0 ? transcript.calls.at(-1)?.result : undefined
  const error = input.role !== 'handler' && last?.isError ? buildHandlerError(input.agent, last) : undefined
  if (error && (callCount > (input.code?.retries ?? 0) || !error.retryable)) return { type: 'failed', error }

  const isDone = input.role === 'handler' ? callCount >= inbox.length : last && !error
  if (isDone)
    addReply(activity, [
      { type: 'text', text: input.role === 'handler' ? `Handled ${callCount}.` : (last?.output ?? '') },
    ])
  else
    addReply(activity, [
      { type: 'tool_use', id: `call-${turns + 1}`, name: HANDLE_TOOL, input: buildCallInput(activity, callCount) },
    ])
  return undefined
}

function addReply(activity: AgentActivityContext, content: ReplyBlock[]): void {
  const { steps, transcript } = activity
  const call = { model: CODE_PROVIDER, provider: CODE_PROVIDER, startedAt: Date.now(), durationMs: 0 }
  steps.add({
    type: 'reply',
    turn: transcript.turns + 1,
    content,
    stop: 'end',
    usage: NO_USAGE,
    ...call,
    ...buildToolFlags(activity, { content }),
  })
}

/** Builds the input for gates. `text` may contain large results, so only the reviewer's preview has all of it. */
function buildCallInput(activity: AgentActivityContext, index: number): JsonObject {
  const { from, type, payload, text } = getMessageAt(activity, index)
  return payload === null ? { from, type, text: truncate(text, MAX_DISPLAY_CHARS) } : { from, type, payload }
}

/** Returns a task's text with its dependencies' results. A bus message is already complete in the call input. */
export function buildHandlerPreview(activity: AgentActivityContext): string | undefined {
  return activity.input.role === 'handler' ? undefined : getMessageAt(activity, 0).text
}

/** Returns the message being handled, with any reviewer's edit applied. */
export function getCurrentMessage(activity: AgentActivityContext): CodeMessage {
  const { turns, calls } = activity.transcript
  const message = getMessageAt(activity, turns - 1)
  const { type = message.type, payload = message.payload, text } = getReviewerEdit(calls.at(-1) as Call) ?? {}
  const displayText = payload === message.payload ? message.text : formatMemoryValue(payload)
  return {
    ...message,
    type: String(type),
    payload,
    text: typeof text === 'string' && text !== truncate(message.text, MAX_DISPLAY_CHARS) ? text : displayText,
  }
}

function getMessageAt({ transcript, input }: AgentActivityContext, index: number): CodeMessage {
  const busMessage = transcript.inbox[index]
  if (busMessage) return { ...busMessage, text: formatMemoryValue(busMessage.payload), inputs: [] }
  const { type = 'task', payload = null, inputs = [] } = transcript.assignment ?? {}
  const request = transcript.messages.findLast(
    ({ role, content }) => role === 'user' && content[0]?.type !== 'tool_result',
  )
  const timestamp = transcript.replies[0]?.startedAt ?? Date.now()
  return {
    id: input.frame.id,
    from: 'fermata',
    to: input.agent,
    type,
    payload,
    timestamp,
    text: getText(request?.content ?? []),
    inputs,
  }
}

const getHandlerOutput = ({ result }: Call): HandlerOutput | undefined => result?.data as HandlerOutput | undefined

export function getReturnedValue({ transcript, input }: AgentActivityContext): Json | undefined {
  const last = transcript.calls.at(-1)
  return input.role !== 'handler' && last && getHandlerOutput(last)?.isJson ? JSON.parse(transcript.answer) : undefined
}

/** Lists each handler call's publications or error for the workflow. A failure affects only its own message. */
export function listHandlerResults({
  transcript: { calls, turnsBefore, inbox },
  input,
}: AgentActivityContext): HandlerResult[] {
  return calls.flatMap((call): HandlerResult[] => {
    const busMessage = inbox[call.turn - 1]
    const message = busMessage && { id: busMessage.id, type: busMessage.type }
    if (call.turn <= turnsBefore) return []
    if (call.result?.isError)
      return message ? [{ message, publications: [], fault: buildHandlerError(input.agent, call.result) }] : []
    const { publications = [] } = getHandlerOutput(call) ?? {}
    return publications.length > 0 ? [{ message, publications }] : []
  })
}

/** No retry or fallback may repeat a call that a gate denied, or whose outcome is unknown. */
function buildHandlerError(agent: string, { output, startedAt }: StepOf<'result'>): ErrorInfo {
  const message = truncate(output.replace(`The tool "${HANDLE_TOOL}"`, `The handler of "${agent}"`), 2000)
  return startedAt === undefined
    ? createErrorInfo('HANDLER_REFUSED', message, { kind: 'framework' })
    : createErrorInfo('HANDLER_FAILED', message, { kind: 'callback', retryable: true })
}

export type PendingWrite = Extract<Publication, { act: 'write' }>

const writes = new WeakMap<Transcript, { latest: Map<string, PendingWrite>; calls: number }>()

/** Returns the handler's writes for earlier messages, which the workflow has not applied yet. */
export function getPendingWrites(transcript: Transcript): Map<string, PendingWrite> {
  if (transcript.inbox.length === 0) return new Map()
  const cache = writes.get(transcript) ?? { latest: new Map(), calls: 0 }
  writes.set(transcript, cache)
  for (; transcript.calls[cache.calls]?.result; cache.calls++) {
    for (const each of getHandlerOutput(transcript.calls[cache.calls] as Call)?.publications ?? [])
      if (each.act === 'write') cache.latest.set(each.key, each)
  }
  return cache.latest
}
