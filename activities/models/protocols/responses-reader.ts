import type { Response, ResponseOutputItem, ResponseStreamEvent } from 'openai/resources/responses/responses'
import type { Json } from '../../../common/conversation/messages.ts'
import type { EventReader } from '../http/event-stream.ts'
import { createServerError, createUnfinishedReplyError } from '../http/provider-errors.ts'
import type { ModelCall } from '../model-call.ts'
import { buildCommentaryOpaque } from '../reply/inline-reasoning.ts'
import { getArgumentText, type PartialText } from '../reply/reply-accumulator.ts'

function addItem(call: ModelCall, item: ResponseOutputItem): void {
  const { reply } = call
  const addTextBlock = (type: PartialText['type'], text: string, data?: unknown) =>
    reply.blocks.push({ type, text, ...(data ? { opaque: call.createOpaque(data as Json) } : {}) })
  if (item.type === 'function_call') reply.openToolCall(item.call_id, item.name, getArgumentText(item.arguments))
  else if (item.type === 'message') {
    const parts = item.content ?? []
    if (parts.some((part) => part.type === 'refusal')) reply.stop = 'refusal'
    const text = parts.map((part) => (part.type === 'refusal' ? part.refusal : part.text)).join('')
    if (item.phase !== 'commentary') addTextBlock('text', text, item.phase)
    else if (text.trim())
      reply.blocks.push({ type: 'reasoning', text, opaque: buildCommentaryOpaque(call, item.phase) })
  } else if (item.type === 'reasoning') {
    const { status, ...resendableItem } = item
    const text = (item.content?.length ? item.content : (item.summary ?? [])).map((part) => part.text).join('\n\n')
    // With `store: false`, the server cannot resolve an item that has only an id, so it is not resent.
    addTextBlock('reasoning', text, (item.encrypted_content || item.content?.length) && resendableItem)
  }
}

/** Deltas are used for streaming output. The reply is built from complete items, since delta indexes are unreliable. */
export function createResponsesReader(
  call: ModelCall,
  maxOutputTokens: number,
): EventReader<ResponseStreamEvent | Response> {
  const { reply } = call
  const completedItems: ResponseOutputItem[] = []
  let messageType: PartialText['type'] = 'text'

  function readResponse({ output, usage, status, error, incomplete_details }: Response): true {
    if (error) throw createServerError(call, { body: error })
    if (status && status !== 'completed' && status !== 'incomplete')
      throw createUnfinishedReplyError(call, `its status is "${status}"`)
    // Some servers omit `output` from the last event. Others never mark a truncated item as done.
    const items = output?.length >= completedItems.length ? output : completedItems
    if (items.length > 0) reply.blocks.length = 0
    const incompleteStop = incomplete_details?.reason === 'content_filter' ? 'refusal' : 'max_tokens'
    // llama.cpp reports the status "completed" even when the reply was truncated at `maxOutputTokens` tokens.
    const isAtLimit = !call.endpoint.isOfficial && (usage?.output_tokens ?? 0) >= maxOutputTokens
    reply.stop = status === 'incomplete' || isAtLimit ? incompleteStop : 'end'
    for (const item of items) addItem(call, item)
    reply.recordUsage({
      input_tokens: usage?.input_tokens,
      output_tokens: usage?.output_tokens,
      cache_read_tokens: usage?.input_tokens_details?.cached_tokens,
      cache_write_tokens: usage?.input_tokens_details?.cache_write_tokens,
    })
    return true
  }

  return (event) => {
    if (!('type' in event)) return event.object === 'response' && readResponse(event)
    switch (event.type) {
      case 'response.output_item.added':
        if (event.item?.type === 'message') messageType = event.item.phase === 'commentary' ? 'reasoning' : 'text'
        break
      case 'response.output_text.delta':
      case 'response.refusal.delta':
        reply.writeText(messageType, event.delta)
        break
      case 'response.reasoning_summary_text.delta':
      case 'response.reasoning_text.delta':
        reply.writeText('reasoning', event.delta)
        break
      case 'response.output_item.done':
        completedItems.push(event.item)
        break
      case 'response.completed':
        return readResponse(event.response)
      case 'response.incomplete':
        return readResponse({ ...event.response, status: 'incomplete' })
      case 'response.failed':
        return readResponse({ ...event.response, status: 'failed' })
    }
    return false
  }
}
