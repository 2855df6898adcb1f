import type { ModelReply, ReplyBlock } from '../../../common/conversation/messages.ts'
import { createUnfinishedReplyError } from '../http/provider-errors.ts'
import type { ModelCall } from '../model-call.ts'
import { separateInlineReasoning } from './inline-reasoning.ts'
import type { PartialBlock } from './reply-accumulator.ts'
import { findCallMarkup, parseTextToolCalls } from './text-tool-calls.ts'
import { createCallIdGenerator, toToolUse } from './tool-calls.ts'
import { completeUsage } from './usage.ts'

/** Detects tool calls left in the text by a mismatched server parser, so that they are not returned as the answer. */
function recoverTextToolCalls(call: ModelCall, blocks: PartialBlock[]): PartialBlock[] {
  if (blocks.some((block) => block.type === 'tool_use')) return blocks
  const text = blocks.map((block) => (block.type === 'text' ? block.text : '')).join('')
  const textCalls = parseTextToolCalls(text, call.request)
  if (textCalls.length > 0 && call.settings.recoverTextToolCalls) {
    return [...blocks.filter((block) => block.type !== 'text'), ...textCalls]
  }
  const toolName = textCalls[0]?.name ?? findCallMarkup(text, call.request)
  if (toolName === undefined) return blocks
  const alternative = textCalls.length > 0 ? ', or set recoverTextToolCalls: true' : ''
  throw call.createError(
    'TOOL_CALL_AS_TEXT',
    `wrote a call to "${toolName}" as text, so no tool was executed. Enable the server's tool-call parser for this model${alternative}.`,
  )
}

export function buildReply(call: ModelCall): ModelReply {
  const { reply, request } = call
  const { stop } = reply
  if (!stop) throw createUnfinishedReplyError(call, 'the stream ended early')
  reply.flushDeltas()
  const nonEmptyBlocks = separateInlineReasoning(call, reply.blocks).filter((block) =>
    block.type === 'tool_use'
      ? block.name || block.arguments
      : block.text || (block.type === 'reasoning' && block.opaque),
  )
  const blocks = stop === 'end' ? recoverTextToolCalls(call, nonEmptyBlocks) : nonEmptyBlocks
  if (stop === 'end' && reply.expectsToolCall && request.tools.length > 0) {
    if (blocks.every(({ type }) => type !== 'tool_use'))
      throw createUnfinishedReplyError(call, 'the stop reason indicates a tool call, but the reply contains none')
  }
  const generateId = createCallIdGenerator(request.messages)
  const content = blocks.map(
    (block): ReplyBlock =>
      block.type === 'tool_use'
        ? toToolUse(block, { id: generateId(block.id), tools: request.tools, stop, isLast: block === blocks.at(-1) })
        : block,
  )
  return { content, stop, usage: completeUsage(reply, request) }
}
