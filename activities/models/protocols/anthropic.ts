import { createRequire } from 'node:module'
import type {
  Base64ImageSource,
  ContentBlockParam,
  MessageCreateParams,
  MessageParam,
} from '@anthropic-ai/sdk/resources/messages'
import type { ContentBlock, FileBlock, ImageBlock, LLMMessage } from '../../../common/conversation/messages.ts'
import { readEvents } from '../http/event-stream.ts'
import { buildRequestBody, dropRewrittenSignatures, encodeTools } from '../http/history.ts'
import { createUnsupportedContentError } from '../http/provider-errors.ts'
import { selectSchemaToEnforce, toClaudeSchema } from '../http/response-schema.ts'
import { buildClientOptions, getCachedClient, postWithClient } from '../http/sdk-client.ts'
import { buildClaudeThinking } from '../http/thinking.ts'
import type { ModelCall } from '../model-call.ts'
import { createAnthropicReader, type ThinkingSignature } from './anthropic-reader.ts'

const require = createRequire(import.meta.url)

function encodeImage({ source }: ImageBlock, call: ModelCall): ContentBlockParam {
  if (source.type === 'base64' && !/^image\/(jpeg|png|gif|webp)$/.test(source.media_type)) {
    throw createUnsupportedContentError(call, `an image of type ${source.media_type}, only JPEG, PNG, GIF or WebP`)
  }
  return { type: 'image', source: source as Base64ImageSource }
}

function encodeDocument({ filename: title, source }: FileBlock, call: ModelCall): ContentBlockParam {
  if (source.type === 'url') return { type: 'document', title, source }
  if (source.media_type !== 'application/pdf') {
    throw createUnsupportedContentError(call, `the file "${title}" of type ${source.media_type}, only PDF or text`)
  }
  return { type: 'document', title, source: { ...source, media_type: source.media_type } }
}

function encodeBlock(block: ContentBlock, call: ModelCall): ContentBlockParam {
  switch (block.type) {
    case 'text':
      return { type: 'text', text: block.text }
    case 'reasoning': {
      const signed = block.opaque?.data as ThinkingSignature
      if ('redacted' in signed) return { type: 'redacted_thinking', data: signed.redacted }
      return { type: 'thinking', thinking: block.text, signature: signed.signature }
    }
    case 'tool_use':
      return { type: 'tool_use', id: block.id, name: block.name, input: block.input }
    case 'tool_result':
      return { type: 'tool_result', tool_use_id: block.tool_use_id, content: block.content, is_error: block.is_error }
    case 'image':
      return encodeImage(block, call)
    case 'file':
      return encodeDocument(block, call)
  }
}

function encodeMessage({ role, content }: LLMMessage, call: ModelCall): MessageParam[] {
  // The API rejects a message that was truncated during thinking and contains only reasoning.
  if (content.every((block) => block.type === 'reasoning')) return []
  return [{ role, content: content.map((block) => encodeBlock(block, call)) }]
}

function buildRequestFields(call: ModelCall): Omit<MessageCreateParams, 'messages'> {
  const { model, system, sampling } = call.request
  const { maxTokens, thinking, effort } = buildClaudeThinking(model, sampling)
  const isCaching = call.settings.promptCaching !== false && call.featureFallback.tryFeature('prompt caching')
  const cache_control = isCaching ? ({ type: 'ephemeral' } as const) : undefined
  const responseSchema = selectSchemaToEnforce(call, call.endpoint.isOfficial)
  const schema = responseSchema && toClaudeSchema(responseSchema)
  const tools = encodeTools(call, ({ name, description, inputSchema }) => ({
    name,
    description,
    input_schema: { ...inputSchema, type: 'object' as const },
  }))
  return {
    model,
    max_tokens: maxTokens,
    // `cache_control` on `system` caches it for the agent's other tasks. The top-level one caches this conversation.
    system: system?.trim() ? [{ type: 'text', text: system, cache_control }] : undefined,
    cache_control,
    tools,
    tool_choice:
      tools && sampling.parallelToolCalls === false ? { type: 'auto', disable_parallel_tool_use: true } : undefined,
    thinking:
      thinking?.type !== 'disabled' || call.featureFallback.tryFeature('turning thinking off') ? thinking : undefined,
    output_config: schema || effort ? { effort, format: schema && { type: 'json_schema', schema } } : undefined,
    // Anthropic's current API version has no sampling fields, but compatible servers accept them.
    ...(!call.endpoint.isOfficial && { temperature: sampling.temperature, top_p: sampling.topP, top_k: sampling.topK }),
    ...sampling.extraBody,
    stream: true,
  }
}

/** Implements the Anthropic Messages protocol. */
export async function streamAnthropic(call: ModelCall): Promise<void> {
  const { endpoint } = call
  const client = getCachedClient(
    ['anthropic', endpoint.baseURL, endpoint.apiKey, endpoint.acceptsEnvironmentKey],
    () => {
      const { Anthropic }: typeof import('@anthropic-ai/sdk') = require('@anthropic-ai/sdk')
      // The SDK appends "/v1", which a `baseURL` may already end with.
      const baseURL = endpoint.baseURL.replace(/\/v1$/, '')
      return new Anthropic({ ...buildClientOptions(endpoint, process.env.ANTHROPIC_CUSTOM_HEADERS), baseURL })
    },
  )
  dropRewrittenSignatures(call)
  const body = buildRequestBody(call, buildRequestFields(call), { key: 'messages', encode: encodeMessage })
  // Compatible servers often read only the older `x-api-key` header.
  const headers = endpoint.isOfficial ? undefined : { 'x-api-key': endpoint.apiKey ?? null }
  await readEvents(call, await postWithClient(client, call, '/v1/messages', body, headers), createAnthropicReader(call))
}
