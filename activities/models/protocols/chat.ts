import type {
  ChatCompletionContentPart,
  ChatCompletionCreateParams,
  ChatCompletionMessageParam,
} from 'openai/resources/chat/completions'
import { type ContentBlock, getText, type JsonObject, type LLMMessage } from '../../../common/conversation/messages.ts'
import { readEvents } from '../http/event-stream.ts'
import { buildRequestBody, encodeTools, toMediaURL } from '../http/history.ts'
import { createUnsupportedContentError } from '../http/provider-errors.ts'
import { selectSchemaToEnforce, toOpenAIFormat } from '../http/response-schema.ts'
import { getReasoningEffort, isThinkingEnabled } from '../http/thinking.ts'
import type { ModelCall } from '../model-call.ts'
import { ChatReader, type ReasoningEcho } from './chat-reader.ts'
import { postToOpenAI } from './openai-client.ts'

type Fields = Partial<ChatCompletionCreateParams> & Record<string, unknown>

function encodeUserPart(block: ContentBlock, call: ModelCall): ChatCompletionContentPart[] {
  if (block.type === 'text') return [{ type: 'text', text: block.text }]
  if (block.type === 'image') return [{ type: 'image_url', image_url: { url: toMediaURL(block.source) } }]
  if (block.type !== 'file') return []
  if (block.source.type === 'url') throw createUnsupportedContentError(call, `the file "${block.filename}" by URL`)
  return [{ type: 'file', file: { filename: block.filename, file_data: toMediaURL(block.source) } }]
}

function encodeUserMessages(content: ContentBlock[], call: ModelCall): ChatCompletionMessageParam[] {
  const results = content
    .filter((block) => block.type === 'tool_result')
    .map((result) => ({ role: 'tool' as const, tool_call_id: result.tool_use_id, content: result.content }))
  const parts = content.flatMap((block) => encodeUserPart(block, call))
  if (parts.length === 0) return results
  // Many compatible servers accept only a string as `content`.
  const joinedText = parts.every((part) => part.type === 'text') && parts.map((part) => part.text).join('\n\n')
  return [...results, { role: 'user', content: joinedText || parts }]
}

function encodeAssistantMessages(content: ContentBlock[], call: ModelCall): ChatCompletionMessageParam[] {
  if (content.some(({ type }) => type === 'image' || type === 'file')) {
    throw createUnsupportedContentError(call, 'an image or a file in an assistant message')
  }
  const calls = content
    .filter((block) => block.type === 'tool_use')
    .map(({ id, name, input, opaque }) => ({
      ...(opaque?.data as JsonObject | undefined),
      id,
      type: 'function' as const,
      function: { name, arguments: JSON.stringify(input) },
    }))
  const text = getText(content)
  if (!text && calls.length === 0) return []
  const echoed: JsonObject =
    call.endpoint.dialect.requiresReasoningContent && calls.length > 0 ? { reasoning_content: '' } : {}
  for (const block of content) {
    if (block.type !== 'reasoning') continue
    const { field, extra } = (block.opaque?.data ?? {}) as ReasoningEcho
    if (field) echoed[field] = block.text
    Object.assign(echoed, extra)
  }
  return [{ role: 'assistant', content: text || null, ...echoed, ...(calls.length > 0 && { tool_calls: calls }) }]
}

function encodeMessage({ role, content }: LLMMessage, call: ModelCall): ChatCompletionMessageParam[] {
  return role === 'user' ? encodeUserMessages(content, call) : encodeAssistantMessages(content, call)
}

function buildOutputLimit({ endpoint, request, featureFallback }: ModelCall): Fields {
  const { maxTokens } = request.sampling
  if (maxTokens === undefined) return {}
  // Local servers ignore `max_completion_tokens`, while OpenAI models behind a gateway reject `max_tokens`.
  const usesMaxTokens = !endpoint.dialect.usesMaxCompletionTokens && featureFallback.tryFeature('max_tokens')
  return usesMaxTokens ? { max_tokens: maxTokens } : { max_completion_tokens: maxTokens }
}

function buildThinkingFields({ endpoint, request, featureFallback }: ModelCall): Fields {
  const { thinking } = request.sampling
  if (!thinking) return {}
  const isEnabled = isThinkingEnabled(thinking)
  if (!isEnabled && !featureFallback.tryFeature('turning thinking off')) return {}
  if (!endpoint.dialect.hasThinkingType) return { reasoning_effort: getReasoningEffort(thinking) }
  return isEnabled
    ? { thinking: { type: 'enabled' }, reasoning_effort: thinking.effort }
    : { thinking: { type: 'disabled' } }
}

function buildResponseFormat(call: ModelCall): Fields['response_format'] {
  const { dialect } = call.endpoint
  const responseSchema = selectSchemaToEnforce(call, dialect.supportsSchemaWithTools)
  if (!responseSchema) return undefined
  return dialect.isJsonModeOnly
    ? { type: 'json_object' }
    : { type: 'json_schema', json_schema: toOpenAIFormat(responseSchema) }
}

/** Claude's prompt caching requires an explicit `cache_control`, which OpenRouter forwards. */
function shouldRequestCaching({ endpoint, request, settings, featureFallback }: ModelCall): boolean {
  const isClaudeOnOpenRouter = endpoint.baseURL.startsWith('https://openrouter.ai/') && request.model.includes('claude')
  return isClaudeOnOpenRouter && settings.promptCaching !== false && featureFallback.tryFeature('prompt caching')
}

function buildRequestFields(call: ModelCall): Fields {
  const { model, sampling } = call.request
  const tools = encodeTools(call, ({ name, description, inputSchema }) => ({
    type: 'function' as const,
    function: { name, description, parameters: inputSchema },
  }))
  return {
    model,
    tools,
    parallel_tool_calls: tools && sampling.parallelToolCalls,
    temperature: sampling.temperature,
    top_p: sampling.topP,
    top_k: sampling.topK,
    min_p: sampling.minP,
    frequency_penalty: sampling.frequencyPenalty,
    presence_penalty: sampling.presencePenalty,
    response_format: buildResponseFormat(call),
    stream_options: call.featureFallback.tryFeature('usage reporting') ? { include_usage: true } : undefined,
    cache_control: shouldRequestCaching(call) ? { type: 'ephemeral' } : undefined,
    ...buildOutputLimit(call),
    ...buildThinkingFields(call),
    ...sampling.extraBody,
    stream: true,
  }
}

/** Implements the OpenAI Chat Completions protocol, for OpenAI and compatible servers. */
export async function streamChat(call: ModelCall): Promise<void> {
  const { system } = call.request
  const first = system ? { role: 'system' as const, content: system } : undefined
  const body = buildRequestBody(call, buildRequestFields(call), { key: 'messages', encode: encodeMessage, first })
  const reader = new ChatReader(call)
  await readEvents(call, await postToOpenAI(call, '/chat/completions', body), reader.readChunk)
}
