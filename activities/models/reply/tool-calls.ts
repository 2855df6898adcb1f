import { hash } from 'node:crypto'
import type { LLMMessage, ReplyStop, ToolSpec, ToolUseBlock } from '../../../common/conversation/messages.ts'
import { toSingleLine } from '../../../common/util/text.ts'
import { getInexactNumberError, isJsonObject, parseJson } from '../http/json.ts'
import { encodeToolName } from '../http/tool-names.ts'
import type { PartialToolCall } from './reply-accumulator.ts'

const PORTABLE_ID = /^[\w-]{1,40}$/

/** Returns an id generator that keeps `proposed` if it matches `PORTABLE_ID` and is unique in the conversation. */
export function createCallIdGenerator(history: readonly LLMMessage[]): (proposed: unknown) => string {
  let usedIds: Set<string> | undefined
  return (proposed) => {
    usedIds ??= listUsedIds(history)
    let id = typeof proposed === 'string' && PORTABLE_ID.test(proposed) ? proposed : undefined
    // The strictest provider requires exactly nine alphanumeric characters.
    while (!id || usedIds.has(id)) id = hash('sha256', `${usedIds.size} ${id}`).slice(0, 9)
    usedIds.add(id)
    return id
  }
}

function listUsedIds(history: readonly LLMMessage[]): Set<string> {
  const ids = new Set<string>()
  for (const { content } of history) for (const block of content) if (block.type === 'tool_use') ids.add(block.id)
  return ids
}

export function findRequestTool(tools: readonly ToolSpec[], name: string): ToolSpec | undefined {
  return tools.find((tool) => tool.name === name) ?? tools.find((tool) => encodeToolName(tool.name) === name)
}

/** Parses `text` without repairing invalid JSON, because a repair could run a tool with unintended input. */
export function parseArguments(text: string): Pick<ToolUseBlock, 'input' | 'fault'> {
  const parsed = text.trim() ? parseJson(text) : {}
  // Some servers encode the object twice.
  const input = typeof parsed === 'string' ? parseJson(parsed) : parsed
  if (isJsonObject(input)) {
    const fault = getInexactNumberError(typeof parsed === 'string' ? parsed : text)
    return fault ? { input: {}, fault } : { input }
  }
  const problem = parsed === undefined ? 'are not valid JSON' : 'must be a JSON object'
  return { input: {}, fault: `The arguments ${problem}: ${toSingleLine(text, 200)}` }
}

interface CallContext {
  id: string
  tools: readonly ToolSpec[]
  stop: ReplyStop
  isLast: boolean
}

export function toToolUse(call: PartialToolCall, { id, tools, stop, isLast }: CallContext): ToolUseBlock {
  const name = findRequestTool(tools, call.name.trim())?.name ?? (toSingleLine(call.name, 200) || 'unnamed')
  const block = { type: 'tool_use' as const, id, name, ...(call.opaque && { opaque: call.opaque }) }
  if (stop === 'refusal') return { ...block, input: {}, fault: 'The provider stopped the reply that held this call.' }
  // Valid JSON may still be incomplete, because some servers close the brackets of truncated arguments.
  if (stop === 'max_tokens' && isLast) {
    return { ...block, input: {}, fault: 'The output token limit cut this call off. Send shorter arguments.' }
  }
  return { ...block, ...parseArguments(call.arguments) }
}
