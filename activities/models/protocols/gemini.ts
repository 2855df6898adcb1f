import { createRequire } from 'node:module'
import type {
  Content,
  GenerateContentConfig,
  GenerateContentResponse,
  Part,
  ThinkingConfig,
  ThinkingLevel,
} from '@google/genai'
import type { ContentBlock, LLMMessage, MediaSource } from '../../../common/conversation/messages.ts'
import { readEvents } from '../http/event-stream.ts'
import { buildRequestBody, encodeTools, findToolName } from '../http/history.ts'
import { createUnfinishedReplyError } from '../http/provider-errors.ts'
import { selectSchemaToEnforce } from '../http/response-schema.ts'
import { getCachedClient, loadOptional, toHttpRequest } from '../http/sdk-client.ts'
import { isThinkingEnabled } from '../http/thinking.ts'
import { sendRequest } from '../http/transport.ts'
import type { ModelCall } from '../model-call.ts'
import { getArgumentText } from '../reply/reply-accumulator.ts'

const require = createRequire(import.meta.url)

/** Google's documented `thoughtSignature` for an unsigned function call, such as one from another model. */
const PLACEHOLDER_SIGNATURE = 'skip_thought_signature_validator'
const BLOCKED_REASON = /SAFETY|RECITATION|LANGUAGE|BLOCKLIST|PROHIBITED|SPII/
const THINKING_LEVELS = {
  none: 'MINIMAL',
  minimal: 'MINIMAL',
  low: 'LOW',
  medium: 'MEDIUM',
  high: 'HIGH',
  xhigh: 'HIGH',
  max: 'HIGH',
}
/** The token budget for each thinking level, because Gemini 2 does not support `thinkingLevel`. */
const THINKING_BUDGETS: Record<string, number> = { MINIMAL: 512, LOW: 1_024, MEDIUM: 8_192, HIGH: 24_576 }

function encodeMedia(source: MediaSource): Part {
  return source.type === 'url'
    ? { fileData: { fileUri: source.url } }
    : { inlineData: { mimeType: source.media_type, data: source.data } }
}

function encodePart(block: ContentBlock, previous: LLMMessage | undefined): Part {
  const thoughtSignature = ('opaque' in block ? block.opaque?.data : undefined) as string | undefined
  switch (block.type) {
    case 'text':
      return { text: block.text, thoughtSignature }
    case 'reasoning':
      return { text: block.text, thought: true, thoughtSignature }
    case 'tool_use':
      return { functionCall: { id: block.id, name: block.name, args: block.input }, thoughtSignature }
    case 'tool_result': {
      const response = { [block.is_error ? 'error' : 'output']: block.content }
      return { functionResponse: { id: block.tool_use_id, name: findToolName(previous, block.tool_use_id), response } }
    }
    default:
      return encodeMedia(block.source)
  }
}

function encodeMessage({ role, content }: LLMMessage, _call: ModelCall, previous?: LLMMessage): Content[] {
  const parts = content.map((block) => encodePart(block, previous))
  const firstCall = parts.find((part) => part.functionCall)
  if (firstCall) firstCall.thoughtSignature ??= PLACEHOLDER_SIGNATURE
  return [{ role: role === 'user' ? 'user' : 'model', parts }]
}

function buildThinkingConfig({ request, featureFallback }: ModelCall): ThinkingConfig | undefined {
  const { thinking } = request.sampling
  if (!thinking) return undefined
  if (!isThinkingEnabled(thinking))
    return featureFallback.tryFeature('turning thinking off') ? { thinkingBudget: 0 } : undefined
  const level = thinking.effort && THINKING_LEVELS[thinking.effort]
  // The API rejects a request with both `thinkingBudget` and `thinkingLevel`.
  if (thinking.budgetTokens || !level) return { includeThoughts: true, thinkingBudget: thinking.budgetTokens }
  if (request.model.includes('gemini-2')) return { includeThoughts: true, thinkingBudget: THINKING_BUDGETS[level] }
  return { includeThoughts: true, thinkingLevel: level as ThinkingLevel }
}

function buildConfig(call: ModelCall): GenerateContentConfig {
  const { system, sampling } = call.request
  const { temperature, topP, topK, frequencyPenalty, presencePenalty } = sampling
  const schema = selectSchemaToEnforce(call, false)?.schema
  const functionDeclarations = encodeTools(call, ({ inputSchema, ...tool }) => ({
    ...tool,
    parametersJsonSchema: inputSchema,
  }))
  return {
    ...{ temperature, topP, topK, frequencyPenalty, presencePenalty },
    systemInstruction: system || undefined,
    maxOutputTokens: sampling.maxTokens,
    thinkingConfig: buildThinkingConfig(call),
    tools: functionDeclarations && [{ functionDeclarations }],
    ...(schema && { responseMimeType: 'application/json', responseJsonSchema: schema }),
  }
}

function readPart(call: ModelCall, { text, thought, thoughtSignature, functionCall }: Part): void {
  const { reply } = call
  if (!functionCall && !text && !thoughtSignature) return
  const block = functionCall
    ? reply.openToolCall(functionCall.id, functionCall.name, getArgumentText(functionCall.args))
    : reply.getCurrentText(thought ? 'reasoning' : 'text')
  if (block.type !== 'tool_use') reply.appendText(block, text)
  if (thoughtSignature) block.opaque = call.createOpaque(thoughtSignature)
}

function readChunk(
  call: ModelCall,
  { candidates, usageMetadata: usage, promptFeedback }: GenerateContentResponse,
): false {
  const { reply } = call
  const { content, finishReason } = candidates?.[0] ?? {}
  for (const part of content?.parts ?? []) readPart(call, part)
  reply.recordUsage({
    input_tokens: usage?.promptTokenCount,
    output_tokens: (usage?.candidatesTokenCount ?? 0) + (usage?.thoughtsTokenCount ?? 0),
    cache_read_tokens: usage?.cachedContentTokenCount,
  })
  const reason: string = finishReason ?? ''
  if (promptFeedback?.blockReason || BLOCKED_REASON.test(reason)) reply.stop = 'refusal'
  else if (reason === 'STOP') reply.stop = 'end'
  else if (reason === 'MAX_TOKENS' || reason === 'CONTINUATION') reply.stop = 'max_tokens'
  else if (reason && reason !== 'FINISH_REASON_UNSPECIFIED')
    throw createUnfinishedReplyError(call, `it stopped with ${reason}`)
  return false
}

/** Implements the Gemini protocol. The SDK builds the request, and `fetch` inserts the serialized messages. */
export async function streamGemini(call: ModelCall): Promise<void> {
  const { baseURL, apiKey } = call.endpoint
  const client = getCachedClient(['gemini', baseURL, apiKey], () => {
    const sdk = loadOptional<typeof import('@google/genai')>('@google/genai', () => require('@google/genai'))
    // Without an `apiVersion`, the SDK reads GOOGLE_GENAI_API_VERSION.
    const [, baseUrl, apiVersion = 'v1beta'] = /^(.*?)(?:\/(v1(?:alpha|beta)?))?$/.exec(baseURL) ?? []
    // Without `apiKey`, the SDK loads its default credentials.
    const options = { apiKey: apiKey ?? 'unused', vertexai: false }
    return new sdk.GoogleGenAI({ ...options, httpOptions: { baseUrl, apiVersion } })
  })

  async function fetch(url: unknown, init?: RequestInit): Promise<Response> {
    const request = toHttpRequest(init)
    const body = buildRequestBody(call, JSON.parse(String(request.body)), { key: 'contents', encode: encodeMessage })
    const response = await sendRequest(call, new URL(String(url)), { ...request, body })
    await readEvents<GenerateContentResponse>(call, response, (chunk) => readChunk(call, chunk))
    return new Response()
  }

  const { model, sampling } = call.request
  const httpOptions = { fetch, extraBody: sampling.extraBody }
  await client.models.generateContentStream({
    model,
    contents: 'replaced',
    config: { ...buildConfig(call), httpOptions },
  })
}
