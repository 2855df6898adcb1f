import type {
  EasyInputMessage,
  ResponseCreateParams,
  ResponseInputContent,
  ResponseInputItem,
  ResponseReasoningItem,
} from 'openai/resources/responses/responses'
import type { ContentBlock, LLMMessage } from '../../../common/conversation/messages.ts'
import { readEvents } from '../http/event-stream.ts'
import { buildRequestBody, encodeTools, toMediaURL } from '../http/history.ts'
import { createUnsupportedContentError } from '../http/provider-errors.ts'
import { selectSchemaToEnforce, toOpenAIFormat } from '../http/response-schema.ts'
import { getReasoningEffort } from '../http/thinking.ts'
import type { ModelCall } from '../model-call.ts'
import { postToOpenAI } from './openai-client.ts'
import { createResponsesReader } from './responses-reader.ts'

const MIN_OUTPUT_TOKENS = 16

function encodeUserPart(block: ContentBlock): ResponseInputContent[] {
  if (block.type === 'text') return [{ type: 'input_text', text: block.text }]
  if (block.type === 'image') return [{ type: 'input_image', image_url: toMediaURL(block.source), detail: 'auto' }]
  if (block.type !== 'file') return []
  const { filename, source } = block
  return [
    {
      type: 'input_file',
      ...(source.type === 'url' ? { file_url: source.url } : { filename, file_data: toMediaURL(source) }),
    },
  ]
}

function encodeUserItems(content: ContentBlock[]): ResponseInputItem[] {
  const results = content
    .filter((block) => block.type === 'tool_result')
    .map((result) => ({ type: 'function_call_output' as const, call_id: result.tool_use_id, output: result.content }))
  const parts = content.flatMap(encodeUserPart)
  return parts.length > 0 ? [...results, { type: 'message', role: 'user', content: parts }] : results
}

function encodeAssistantItem(block: ContentBlock, call: ModelCall): ResponseInputItem {
  switch (block.type) {
    case 'text': {
      const phase = ('opaque' in block ? block.opaque?.data : undefined) as EasyInputMessage['phase']
      return { type: 'message', role: 'assistant', content: block.text, phase }
    }
    case 'reasoning':
      return block.opaque?.data as unknown as ResponseReasoningItem
    case 'tool_use':
      return { type: 'function_call', call_id: block.id, name: block.name, arguments: JSON.stringify(block.input) }
    default:
      throw createUnsupportedContentError(call, `a block of type ${block.type} in an assistant message`)
  }
}

function encodeMessage({ role, content }: LLMMessage, call: ModelCall): ResponseInputItem[] {
  if (role === 'user') return encodeUserItems(content)
  // The API rejects a reasoning item without its following output item.
  const end = content.findLastIndex((block) => block.type !== 'reasoning') + 1
  return content.slice(0, end).map((block) => encodeAssistantItem(block, call))
}

function buildReasoningFields({ request, featureFallback }: ModelCall): ResponseCreateParams['reasoning'] {
  const effort = getReasoningEffort(request.sampling.thinking)
  if (effort === 'none') return featureFallback.tryFeature('turning thinking off') ? { effort } : undefined
  return effort && { effort, summary: featureFallback.tryFeature('reasoning summaries') ? 'auto' : undefined }
}

function buildRequestFields(call: ModelCall): ResponseCreateParams {
  const { model, system, sampling } = call.request
  const format = selectSchemaToEnforce(call, call.endpoint.dialect.supportsSchemaWithTools)
  // Tools default to `strict: true` in this API, which would make every optional argument required.
  const tools = encodeTools(call, ({ name, description, inputSchema }) => ({
    type: 'function' as const,
    name,
    description,
    parameters: inputSchema,
    strict: false,
  }))
  return {
    model,
    instructions: system || undefined,
    tools,
    parallel_tool_calls: tools && sampling.parallelToolCalls,
    max_output_tokens: sampling.maxTokens && Math.max(sampling.maxTokens, MIN_OUTPUT_TOKENS),
    temperature: sampling.temperature,
    top_p: sampling.topP,
    reasoning: buildReasoningFields(call),
    text: format && { format: { type: 'json_schema', ...toOpenAIFormat(format) } },
    // The run's history is the only persistent state, so reasoning is returned instead of stored on the server.
    store: false,
    include: call.featureFallback.tryFeature('encrypted reasoning') ? ['reasoning.encrypted_content'] : undefined,
    ...sampling.extraBody,
    stream: true,
  }
}

/** Implements the OpenAI Responses protocol. */
export async function streamResponses(call: ModelCall): Promise<void> {
  const params = buildRequestFields(call)
  const body = buildRequestBody(call, params, { key: 'input', encode: encodeMessage })
  const reader = createResponsesReader(call, params.max_output_tokens ?? Number.POSITIVE_INFINITY)
  await readEvents(call, await postToOpenAI(call, '/responses', body), reader)
}
