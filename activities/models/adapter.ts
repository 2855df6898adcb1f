import type { JsonObject, LLMMessage, ModelReply, ToolSpec } from '../../common/conversation/messages.ts'
import type { EgressPolicy } from '../../common/policy/egress.ts'

export const THINKING_EFFORTS = ['none', 'minimal', 'low', 'medium', 'high', 'xhigh', 'max'] as const

/** Each provider uses the fields that it supports. Setting only `budgetTokens` or `effort` enables thinking. */
export interface Thinking {
  enabled?: boolean
  budgetTokens?: number
  effort?: (typeof THINKING_EFFORTS)[number]
}

export interface Sampling {
  maxTokens?: number
  temperature?: number
  topP?: number
  topK?: number
  minP?: number
  frequencyPenalty?: number
  presencePenalty?: number
  parallelToolCalls?: boolean
  thinking?: Thinking
  /** Merged into the request body last, so its fields override generated fields. */
  extraBody?: JsonObject
}

export interface ModelRequest {
  model: string
  system?: string
  /** Messages are immutable and keep their identity across calls, so their encoded form can be cached. */
  messages: readonly LLMMessage[]
  /** The exclusive end index of the `messages` prefix in which turns were removed or rewritten. */
  rewrittenThrough?: number
  tools: readonly ToolSpec[]
  sampling: Sampling
  /** The JSON Schema of the reply, enforced if the provider supports it. The caller always validates the reply. */
  responseSchema?: { name: string; schema: JsonObject }
}

export interface ModelCallOptions {
  signal: AbortSignal
  onDelta?: (delta: { type: 'text' | 'reasoning'; text: string }) => void
}

/**
 * One wire protocol. `chat` sends exactly one request and resolves only with a complete reply. It rejects with a
 * `FermataError` of kind `provider` or `timeout`, whose `retryable` determines whether the workflow retries. Any other
 * error is retryable.
 */
export interface LLMAdapter {
  readonly name: string
  chat(request: ModelRequest, options: ModelCallOptions): Promise<ModelReply>
}

/** Provider-independent settings for model calls. */
export interface CallSettings {
  /** The maximum time without data from the server, before or during a reply. Default: 10 minutes. */
  idleTimeoutMs?: number
  /** Default: true. */
  promptCaching?: boolean
  /** Sends reasoning from another issuer as text instead of dropping it. */
  preserveReasoningAsText?: boolean
  /** Whether text from `preserveReasoningAsText` is truncated to 1,200 characters. Default: true. */
  compressReasoningText?: boolean
  /** Parses a reply that contains only tool calls in text form as those calls, instead of throwing. */
  recoverTextToolCalls?: boolean
  /** A request is sent only if every policy allows its URL. */
  egressPolicies?: readonly EgressPolicy[]
}

/** Selects an agent's model and endpoint. `adapter` overrides `provider`, `baseURL` and `apiKey`. */
export interface ModelSettings extends CallSettings {
  model?: string
  provider?: string
  baseURL?: string
  apiKey?: string
  adapter?: LLMAdapter
  /** The OpenAI protocol to use. Default: Responses at the official endpoint, Chat Completions elsewhere. */
  api?: 'chat' | 'responses'
  /** The AWS region, for Bedrock. */
  region?: string
}

export interface ResolvedModel {
  model: string
  adapter: LLMAdapter
  /** Credential values that must be redacted from this worker's output. */
  secrets: string[]
}
