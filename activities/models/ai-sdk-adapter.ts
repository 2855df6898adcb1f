import type { ContentBlock, JsonObject, LLMMessage, ReplyStop } from '../../common/conversation/messages.ts'
import { FermataError, getErrorMessage } from '../../common/util/errors.ts'
import type { LLMAdapter } from './adapter.ts'
import type { Endpoint } from './endpoint.ts'
import { encodeHistory, encodeTools, findToolName } from './http/history.ts'
import { isJsonObject } from './http/json.ts'
import { createServerError, createUnfinishedReplyError } from './http/provider-errors.ts'
import { selectSchemaToEnforce } from './http/response-schema.ts'
import { getReasoningEffort } from './http/thinking.ts'
import type { ModelCall } from './model-call.ts'
import { ProtocolAdapter } from './protocol-adapter.ts'
import { buildCommentaryOpaque } from './reply/inline-reasoning.ts'
import { getArgumentText, type PartialBlock, type PartialText } from './reply/reply-accumulator.ts'

/** The subset of the AI SDK language model interface (specifications v2, v3 and v4) that the adapter uses. */
export interface AISdkLanguageModel {
  readonly specificationVersion: 'v2' | 'v3' | 'v4'
  readonly provider: string
  readonly modelId: string
  doStream(options: never): PromiseLike<{ stream: unknown }>
}

type TokenCount = number | { total?: number; cacheRead?: number; cacheWrite?: number }

interface StreamPart {
  type: string
  id?: string
  delta?: string
  toolCallId?: string
  toolName?: string
  input?: unknown
  providerExecuted?: boolean
  providerMetadata?: JsonObject
  finishReason?: string | { unified: string }
  usage?: { inputTokens?: TokenCount; outputTokens?: TokenCount; cachedInputTokens?: number }
  error?: unknown
}

const STOP_REASONS: Record<string, ReplyStop> = {
  stop: 'end',
  'tool-calls': 'end',
  length: 'max_tokens',
  'content-filter': 'refusal',
}
/** The API key of an AI SDK model is inaccessible, so a key echoed in an error is detected by this pattern. */
const API_KEY_PATTERN = /\b(sk-|xai-|gsk_|AIza)[\w-]{8,}|[\w-]{32,}/g

function toPromptPart(block: ContentBlock, version: string, previous?: LLMMessage): object {
  const providerOptions = ('opaque' in block && block.opaque?.data) || undefined
  switch (block.type) {
    case 'text':
    case 'reasoning':
      return { type: block.type, text: block.text, providerOptions }
    case 'tool_use':
      return { type: 'tool-call', toolCallId: block.id, toolName: block.name, input: block.input, providerOptions }
    case 'tool_result': {
      const output = { type: block.is_error ? 'error-text' : 'text', value: block.content }
      return {
        type: 'tool-result',
        toolCallId: block.tool_use_id,
        toolName: findToolName(previous, block.tool_use_id),
        output,
      }
    }
    default: {
      const { source } = block
      const filename = block.type === 'file' ? block.filename : undefined
      const taggedData =
        source.type === 'url' ? { type: 'url', url: new URL(source.url) } : { type: 'data', data: source.data }
      const mediaType = source.type === 'base64' ? source.media_type : filename ? 'application/pdf' : 'image/*'
      return {
        type: 'file',
        filename,
        mediaType,
        data: version === 'v4' ? taggedData : (taggedData.url ?? taggedData.data),
      }
    }
  }
}

function buildCallOptions(call: ModelCall, version: string): object {
  const { system, sampling } = call.request
  const { temperature, topP, topK, frequencyPenalty, presencePenalty } = sampling
  const history = encodeHistory(call, ({ role, content }, _call, previous) => {
    const parts = content.map((block) => toPromptPart(block, version, previous))
    const results = parts.splice(0, content.filter((block) => block.type === 'tool_result').length)
    return [
      { role: 'tool', content: results },
      { role, content: parts },
    ].filter((message) => message.content.length > 0)
  })
  const format = selectSchemaToEnforce(call, false)
  return {
    ...{ temperature, topP, topK, frequencyPenalty, presencePenalty },
    prompt: system ? [{ role: 'system', content: system }, ...history] : history,
    maxOutputTokens: sampling.maxTokens,
    tools: encodeTools(call, (tool) => ({ type: 'function', ...tool })),
    responseFormat: format && { type: 'json', ...format },
    reasoning: getReasoningEffort(sampling.thinking),
    providerOptions: sampling.extraBody,
    abortSignal: call.signal,
  }
}

function readFinishPart(call: ModelCall, { finishReason, usage }: StreamPart): void {
  const reason = typeof finishReason === 'object' ? finishReason.unified : String(finishReason)
  const [input, output] = [usage?.inputTokens, usage?.outputTokens].map((count) =>
    typeof count === 'object' ? count : { total: count },
  )
  call.reply.recordUsage({
    input_tokens: input?.total,
    output_tokens: output?.total,
    cache_read_tokens: input?.cacheRead ?? usage?.cachedInputTokens,
    cache_write_tokens: input?.cacheWrite,
  })
  // Providers report "unknown" or "other" for a stream that ended without a finish reason.
  if (!STOP_REASONS[reason]) throw createUnfinishedReplyError(call, `it stopped with "${reason}"`)
  call.reply.expectsToolCall = reason === 'tool-calls'
  call.reply.stop = STOP_REASONS[reason]
}

/** Checks every entry of `providerMetadata`, because its key is the provider name, such as `openai` or `azure`. */
function isCommentary({ type, providerMetadata }: StreamPart): boolean {
  const entries = type.startsWith('text-') ? Object.values(providerMetadata ?? {}) : []
  return entries.some((entry) => isJsonObject(entry) && entry.phase === 'commentary')
}

function createReader(call: ModelCall): (part: StreamPart) => void {
  const textBlocks = new Map<string, PartialText>()

  function toBlock(part: StreamPart): PartialBlock | undefined {
    if (part.type === 'tool-call' && !part.providerExecuted) {
      return call.reply.openToolCall(part.toolCallId, part.toolName, getArgumentText(part.input))
    }
    const [type, phase] = part.type.split('-')
    if ((type !== 'text' && type !== 'reasoning') || phase === 'file') return undefined
    const key = `${type} ${part.id}`
    const block = (phase !== 'start' && textBlocks.get(key)) || call.reply.openText(type)
    textBlocks.set(key, block)
    // Some providers require unsigned reasoning to be included in later requests.
    if (type === 'reasoning') block.opaque ??= call.createOpaque(null)
    if (isCommentary(part)) block.type = 'reasoning'
    call.reply.appendText(block, part.delta)
    return block
  }

  return (part) => {
    if (part.type === 'error') throw createError(call, part.error, true)
    if (part.type === 'finish') readFinishPart(call, part)
    const block = toBlock(part)
    if (!block || !part.providerMetadata) return
    const wasText = block.type === 'reasoning' && part.type.startsWith('text-')
    block.opaque = wasText
      ? buildCommentaryOpaque(call, part.providerMetadata)
      : call.createOpaque(part.providerMetadata)
  }
}

function createError(call: ModelCall, error: unknown, isFromServer = false): unknown {
  if (error instanceof FermataError) return error
  const { name, statusCode, responseHeaders, responseBody } = (error ?? {}) as Record<string, never>
  // An error event is often the provider's error object, whose code determines whether it is retryable.
  const isEvent = isFromServer && isJsonObject(error) && !Error.isError(error)
  const body: string = responseBody || (isEvent ? JSON.stringify(error) : getErrorMessage(error))
  call.secrets.push(...(body.match(API_KEY_PATTERN) ?? []).filter((word) => /\d/.test(word)))
  const status = Number(statusCode) >= 400 ? statusCode : undefined
  // These errors are thrown before a request is sent, so they are not retryable.
  if (/^AI_(LoadAPIKey|LoadSetting|Unsupported|InvalidPrompt|InvalidArgument|NoSuchModel)/.test(name ?? '')) {
    return call.createError('REQUEST_REFUSED', `cannot make this request: ${body}`)
  }
  return status || isFromServer ? createServerError(call, { status, headers: responseHeaders, body }) : error
}

/** Wraps a language model of the AI SDK, such as `openai('gpt-5.4')`, for an agent's `adapter`. */
export function AISdkAdapter(model: AISdkLanguageModel): LLMAdapter {
  if (!/^v[234]$/.test(model?.specificationVersion)) {
    const message = 'AISdkAdapter takes a language model object of AI SDK 5 or later, such as openai("gpt-5.4").'
    throw new FermataError('UNSUPPORTED_MODEL', message)
  }
  const endpoint: Endpoint = {
    provider: `${model.provider}:${model.modelId}`,
    protocol: 'chat',
    baseURL: '',
    isOfficial: true,
    acceptsEnvironmentKey: false,
    secrets: [],
    authenticationAdvice: 'Check the key given to the AI SDK provider.',
    dialect: {},
    env: {},
  }
  async function streamReply(call: ModelCall): Promise<void> {
    const read = createReader(call)
    try {
      const { stream } = await model.doStream(buildCallOptions(call, model.specificationVersion) as never)
      for await (const part of stream as AsyncIterable<StreamPart>) {
        if (call.signal.aborted) return
        read(part)
        call.resetIdleTimer()
      }
    } catch (error) {
      throw createError(call, error)
    }
  }
  return new ProtocolAdapter(streamReply, endpoint, {})
}
