import stableStringify from 'fast-json-stable-stringify'
import type { JsonObject, LLMMessage } from '../../../common/conversation/messages.ts'
import {
  type Call,
  getReviewerEdit,
  reportsUnknownOutcome,
  type Transcript,
} from '../../../common/conversation/transcript.ts'

const unknownKeysByMessages = new WeakMap<readonly LLMMessage[], Set<string>>()

/** Returns the first call with this tool and input whose outcome is still unknown. A model often repeats one. */
export function findEarlierUnknownOutcome(
  transcript: Transcript,
  toolName: string,
  input: JsonObject,
): Call | undefined {
  if (transcript.unknownOutcomeCalls.length === 0) return undefined
  const isEqual = buildMatcher(toolName, input)
  if (!transcript.unknownOutcomeCalls.some(isEqual)) return undefined
  const lastSuccess = transcript.calls.findLastIndex((call) => hasSucceeded(call) && isEqual(call))
  return transcript.calls.slice(lastSuccess + 1).find((call) => call.result?.isOutcomeUnknown && isEqual(call))
}

/** Whether the run's input messages, such as a chat's earlier turns, contain this call with an unknown outcome. */
export function hasUnknownOutcomeInInitialMessages(
  { initialMessages, calls }: Transcript,
  toolName: string,
  input: JsonObject,
): boolean {
  const unknownKeys = unknownKeysByMessages.getOrInsertComputed(initialMessages, listUnknownKeys)
  if (unknownKeys.size === 0 || !unknownKeys.has(buildKey(toolName, input))) return false
  return !calls.filter(hasSucceeded).some(buildMatcher(toolName, input))
}

function listUnknownKeys(messages: readonly LLMMessage[]): Set<string> {
  const keysByCallId = new Map<string, string>()
  const unknownKeys = new Set<string>()
  for (const block of messages.flatMap(({ content }) => content)) {
    if (block.type === 'tool_use') keysByCallId.set(block.id, buildKey(block.name, block.input))
    if (block.type !== 'tool_result') continue
    const key = keysByCallId.get(block.tool_use_id) ?? ''
    if (reportsUnknownOutcome(block)) unknownKeys.add(key)
    else if (!block.is_error) unknownKeys.delete(key)
  }
  return unknownKeys
}

function buildMatcher(toolName: string, input: JsonObject): (call: Call) => boolean {
  const key = buildKey(toolName, input)
  return (call) => call.use.name === toolName && buildKey(toolName, getReviewerEdit(call) ?? call.use.input) === key
}

function buildKey(toolName: string, input: JsonObject): string {
  return stableStringify([toolName, input])
}

function hasSucceeded({ result }: Call): boolean {
  return result !== undefined && !result.isError
}
