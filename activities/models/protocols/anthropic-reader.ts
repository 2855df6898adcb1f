import type {
  ContentBlock,
  Message,
  MessageDeltaUsage,
  RawContentBlockDelta,
  RawMessageStreamEvent,
} from '@anthropic-ai/sdk/resources/messages'
import type { ReplyStop } from '../../../common/conversation/messages.ts'
import type { EventReader } from '../http/event-stream.ts'
import { createUnfinishedReplyError } from '../http/provider-errors.ts'
import type { ModelCall } from '../model-call.ts'
import { getArgumentText, type PartialBlock } from '../reply/reply-accumulator.ts'

export type ThinkingSignature = { signature: string } | { redacted: string }

const STOP_REASONS: Record<string, ReplyStop> = {
  max_tokens: 'max_tokens',
  model_context_window_exceeded: 'max_tokens',
  pause_turn: 'max_tokens',
  refusal: 'refusal',
}

function openBlock(call: ModelCall, block: ContentBlock): PartialBlock | undefined {
  const { reply } = call
  if (block.type === 'tool_use') return reply.openToolCall(block.id, block.name, getArgumentText(block.input))
  if (block.type === 'redacted_thinking') {
    return Object.assign(reply.openText('reasoning'), { opaque: call.createOpaque({ redacted: block.data }) })
  }
  if (block.type !== 'text' && block.type !== 'thinking') return undefined
  const textBlock = reply.openText(block.type === 'text' ? 'text' : 'reasoning')
  reply.appendText(textBlock, block.type === 'text' ? block.text : block.thinking)
  if (block.type === 'thinking' && block.signature) textBlock.opaque = call.createOpaque({ signature: block.signature })
  return textBlock
}

function extendBlock(call: ModelCall, block: PartialBlock | undefined, delta: RawContentBlockDelta): void {
  if (block?.type === 'tool_use') {
    if (delta.type !== 'input_json_delta' || !delta.partial_json) return
    // The block's initial arguments are the placeholder "{}".
    block.arguments = (block.arguments === '{}' ? '' : block.arguments) + delta.partial_json
  } else if (delta.type === 'text_delta') call.reply.appendText(block ?? call.reply.getCurrentText('text'), delta.text)
  else if (block && delta.type === 'thinking_delta') call.reply.appendText(block, delta.thinking)
  else if (block && delta.type === 'signature_delta') {
    const { signature = '' } = (block.opaque?.data ?? {}) as { signature?: string }
    block.opaque = call.createOpaque({ signature: signature + delta.signature })
  }
}

export function createAnthropicReader(call: ModelCall): EventReader<RawMessageStreamEvent | Message> {
  const blocks = new Map<number, PartialBlock | undefined>()
  let uncachedTokens = 0
  let stopReason: string | null | undefined

  function recordUsage(usage: Partial<MessageDeltaUsage> | undefined): void {
    const { reply } = call
    uncachedTokens = usage?.input_tokens || uncachedTokens
    reply.recordUsage({
      cache_read_tokens: usage?.cache_read_input_tokens,
      cache_write_tokens: usage?.cache_creation_input_tokens,
    })
    const { cache_read_tokens = 0, cache_write_tokens = 0 } = reply.usage
    reply.recordUsage({
      input_tokens: uncachedTokens + cache_read_tokens + cache_write_tokens,
      output_tokens: usage?.output_tokens,
    })
  }

  function finishMessage(): true {
    if (!stopReason) throw createUnfinishedReplyError(call, 'the stream contained no stop reason')
    if (stopReason === 'schema_enforcement_failed')
      throw createUnfinishedReplyError(call, 'it could not follow the schema')
    call.reply.expectsToolCall = stopReason === 'tool_use'
    call.reply.stop = STOP_REASONS[stopReason] ?? 'end'
    return true
  }

  return (event) => {
    switch (event.type) {
      case 'message_start':
        // This `output_tokens` is a placeholder, which would be reported as the total if no later event had usage.
        recordUsage({ ...event.message?.usage, output_tokens: 0 })
        break
      case 'content_block_start':
        blocks.set(event.index, openBlock(call, event.content_block))
        break
      case 'content_block_delta':
        extendBlock(call, blocks.get(event.index), event.delta)
        break
      case 'message_delta':
        stopReason = event.delta?.stop_reason ?? stopReason
        recordUsage(event.usage)
        break
      case 'message_stop':
        return finishMessage()
      case 'message':
        for (const block of event.content) openBlock(call, block)
        stopReason = event.stop_reason
        recordUsage(event.usage)
        return finishMessage()
    }
    return false
  }
}
