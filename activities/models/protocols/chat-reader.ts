import type { CompletionUsage } from 'openai/resources/completions'
import type { Json, JsonObject, ReplyStop } from '../../../common/conversation/messages.ts'
import { isJsonObject, parseJson } from '../http/json.ts'
import { createServerError, createUnfinishedReplyError } from '../http/provider-errors.ts'
import type { ModelCall } from '../model-call.ts'
import { getArgumentText, type PartialText, type PartialToolCall } from '../reply/reply-accumulator.ts'

/** Describes how to resend reasoning to its issuer: the text in `field`, and the properties of `extra` unchanged. */
export type ReasoningEcho = { field?: string; extra?: JsonObject }

// These types are looser than the SDK's, because compatible servers omit or alter nearly every field.
interface CallDelta {
  index?: number | null
  id?: string | null
  function?: { name?: string | null; arguments?: unknown }
  [signature: string]: unknown
}

interface Delta {
  content?: string | { type?: string; text?: string; thinking?: { text?: string }[] }[] | null
  refusal?: string | null
  tool_calls?: (CallDelta | null)[] | null
  [reasoning: string]: unknown
}

export interface Chunk {
  choices?: {
    index?: number
    delta?: Delta
    message?: Delta
    finish_reason?: string | null
    error?: Json
    usage?: Usage
  }[]
  usage?: Usage | null
}

type Usage = Partial<CompletionUsage> & { prompt_cache_hit_tokens?: number }

const REASONING_FIELDS = ['reasoning_content', 'reasoning', 'reasoning_text']
const REASONING_SIGNATURES = ['reasoning_opaque', 'encrypted_content', 'extra_content']
const CALL_SIGNATURES = ['extra_content', 'provider_specific_fields', 'thought_signature']
const STOP_REASONS = new Map<string, ReplyStop>([
  ['length', 'max_tokens'],
  ['max_tokens', 'max_tokens'],
  ['max_output_tokens', 'max_tokens'],
  ['model_length', 'max_tokens'],
  ['model_context_window_exceeded', 'max_tokens'],
  ['content_filter', 'refusal'],
  ['refusal', 'refusal'],
  ['sensitive', 'refusal'],
  ['safety', 'refusal'],
  ['recitation', 'refusal'],
  ['blocklist', 'refusal'],
  ['prohibited_content', 'refusal'],
  ['spii', 'refusal'],
  ['content_filtered', 'refusal'],
  ['guardrail_intervened', 'refusal'],
])
const FAILED_FINISH = /error|abort|cancel|timeout|repetition|insufficient_system_resource|malformed/i

function isCompleteJsonObject(args: string): boolean {
  return args.trimEnd().endsWith('}') && parseJson(args) !== undefined
}

/** Merges `fragment` into `details`. OpenRouter streams each entry of `reasoning_details` in fragments. */
function mergeDetail(details: JsonObject[], fragment: JsonObject): void {
  const last = details.at(-1)
  if (!last || last.type !== fragment.type || last.index !== fragment.index || 'data' in fragment) {
    details.push({ ...fragment })
    return
  }
  for (const [key, value] of Object.entries(fragment)) {
    if (value) last[key] = key === 'text' || key === 'summary' ? `${last[key] ?? ''}${value}` : value
  }
}

export class ChatReader {
  private readonly call: ModelCall
  readonly #callsByIndex = new Map<number, PartialToolCall>()
  readonly #calls: PartialToolCall[] = []
  readonly #echo: ReasoningEcho = {}
  readonly #details: JsonObject[] = []
  #reasoning?: PartialText
  #isRefusal = false

  constructor(call: ModelCall) {
    this.call = call
  }

  /** Always returns false, because a usage chunk may follow the finish reason. */
  readonly readChunk = (chunk: Chunk): boolean => {
    const choice = chunk.choices?.find(({ index }) => !index)
    const usage = chunk.usage ?? choice?.usage
    if (usage) this.#recordUsage(usage)
    if (choice?.error) throw createServerError(this.call, { body: choice.error })
    const delta = choice?.delta ?? choice?.message
    if (delta) this.#readDelta(delta)
    if (choice?.finish_reason) this.#readFinishReason(choice.finish_reason)
    return false
  }

  #recordUsage(usage: Usage): void {
    const { prompt_tokens = 0, completion_tokens = 0, total_tokens = 0, prompt_tokens_details: cache } = usage
    this.call.reply.recordUsage({
      input_tokens: prompt_tokens,
      // Grok and Gemini include reasoning tokens only in `total_tokens`.
      output_tokens: Math.max(completion_tokens, prompt_tokens ? total_tokens - prompt_tokens : 0),
      cache_read_tokens: cache?.cached_tokens ?? usage.prompt_cache_hit_tokens,
      cache_write_tokens: cache?.cache_write_tokens,
    })
  }

  #readFinishReason(reason: string): void {
    if (FAILED_FINISH.test(reason)) throw createUnfinishedReplyError(this.call, `it stopped with "${reason}"`)
    this.call.reply.expectsToolCall = reason === 'tool_calls' || reason === 'function_call'
    this.call.reply.stop = this.#isRefusal ? 'refusal' : (STOP_REASONS.get(reason.toLowerCase()) ?? 'end')
  }

  #readDelta(delta: Delta): void {
    const { content, refusal, tool_calls } = delta
    // Some servers send a finish reason after each tool call and then continue streaming.
    if (content || tool_calls?.length) this.call.reply.stop = undefined
    this.#readReasoning(delta)
    if (typeof content === 'string') this.call.reply.writeText('text', content)
    for (const part of Array.isArray(content) ? content : []) {
      for (const thought of part.thinking ?? []) this.#appendReasoning(undefined, thought.text)
      this.call.reply.writeText(/^(reasoning|thinking)/.test(part.type ?? '') ? 'reasoning' : 'text', part.text)
    }
    if (refusal) {
      this.#isRefusal = true
      this.call.reply.writeText('text', refusal)
    }
    for (const fragment of tool_calls ?? []) if (fragment) this.#readCall(fragment)
  }

  #readReasoning(delta: Delta): void {
    const field = REASONING_FIELDS.find((name) => delta[name] && typeof delta[name] === 'string')
    if (field) this.#appendReasoning(field, delta[field] as string)
    for (const name of REASONING_SIGNATURES) if (delta[name]) this.#setEchoField(name, delta[name] as Json)
    if (!Array.isArray(delta.reasoning_details) || delta.reasoning_details.length === 0) return
    for (const fragment of delta.reasoning_details.filter(isJsonObject)) mergeDetail(this.#details, fragment)
    this.#setEchoField('reasoning_details', this.#details)
  }

  #appendReasoning(field: string | undefined, text: string | undefined): void {
    this.#reasoning ??= Object.assign(this.call.reply.openText('reasoning'), {
      opaque: this.call.createOpaque(this.#echo),
    })
    if (field) this.#echo.field ??= field
    this.call.reply.appendText(this.#reasoning, text)
  }

  #setEchoField(name: string, value: Json): void {
    this.#appendReasoning(undefined, '')
    this.#echo.extra = { ...this.#echo.extra, [name]: value }
  }

  /** Returns the tool call that the delta continues, if any. Both `index` and `id` may be missing or reused. */
  #findContinuedCall({ index, id, function: fragment }: CallDelta, args: string): PartialToolCall | undefined {
    const hasIndex = typeof index === 'number'
    const callWithId = id ? this.#calls.findLast((call) => call.id === id) : undefined
    const openCall = hasIndex ? this.#callsByIndex.get(index) : (callWithId ?? this.#calls.at(-1))
    if (!fragment?.name)
      return (openCall?.id === id ? openCall : (callWithId ?? openCall)) ?? (id ? undefined : this.#calls.at(-1))
    if (!openCall?.name) return openCall
    if (id && openCall.id && id !== openCall.id)
      return callWithId && !isCompleteJsonObject(callWithId.arguments) ? callWithId : undefined
    if (fragment.name !== openCall.name) return openCall.arguments || id || !hasIndex ? undefined : openCall
    return isCompleteJsonObject(openCall.arguments) && (args || !id) ? undefined : openCall
  }

  #readCall(delta: CallDelta): void {
    const args = getArgumentText(delta.function?.arguments)
    let call = this.#findContinuedCall(delta, args)
    if (!call) {
      call = this.call.reply.openToolCall(undefined)
      this.#calls.push(call)
    }
    if (typeof delta.index === 'number') this.#callsByIndex.set(delta.index, call)
    call.id ||= delta.id ?? undefined
    const name = String(delta.function?.name ?? '')
    // Some servers repeat the name in every delta, and others send it in fragments.
    if (name !== call.name) call.name += name
    // Some servers send the placeholder "{}" before streaming the arguments.
    call.arguments = call.arguments === '{}' && args.trim() ? args : call.arguments + args
    for (const key of CALL_SIGNATURES) {
      if (delta[key])
        call.opaque = this.call.createOpaque({ ...(call.opaque?.data as JsonObject), [key]: delta[key] as Json })
    }
  }
}
