export type Json = string | number | boolean | null | Json[] | { [key: string]: Json }
export type JsonObject = { [key: string]: Json }

/** The type of `Value` after a JSON round trip, which is how a caller receives a structured answer. */
export type AsJson<Value> = Value extends Json
  ? Value
  : Value extends { toJSON(): infer Text }
    ? Text
    : { [Key in keyof Value]: AsJson<Value[Key]> }

export interface TextBlock {
  type: 'text'
  text: string
}

export type MediaSource = { type: 'base64'; media_type: string; data: string } | { type: 'url'; url: string }

export interface ImageBlock {
  type: 'image'
  source: MediaSource
}

export interface FileBlock {
  type: 'file'
  filename: string
  source: MediaSource
}

/** Provider data, such as a signature, that must be sent back unmodified, and only to `issuer`. */
export interface Opaque {
  issuer: string
  data: Json
}

export interface ReasoningBlock {
  type: 'reasoning'
  text: string
  opaque?: Opaque
}

export interface ToolUseBlock {
  type: 'tool_use'
  /** Pairs the call with its result on the wire. Nothing else depends on it. */
  id: string
  name: string
  input: JsonObject
  /** Why the model's arguments could not be parsed. `input` is then empty, and the call never runs. */
  fault?: string
  opaque?: Opaque
}

export interface ToolResultBlock {
  type: 'tool_result'
  tool_use_id: string
  content: string
  is_error?: boolean
}

export type ReplyBlock = (TextBlock & { opaque?: Opaque }) | ReasoningBlock | ToolUseBlock
export type ContentBlock = ReplyBlock | ImageBlock | FileBlock | ToolResultBlock

export interface LLMMessage {
  role: 'user' | 'assistant'
  content: ContentBlock[]
}

export interface TokenUsage {
  /** All input, cached or not. */
  input_tokens: number
  /** All output, reasoning included. */
  output_tokens: number
}

export interface ReplyUsage extends TokenUsage {
  cache_read_tokens?: number
  cache_write_tokens?: number
  /** The server reported no usage, so the token counts are estimated from the text length. */
  estimated?: true
}

/** `end` covers a finished answer and a finished set of tool calls. */
export type ReplyStop = 'end' | 'max_tokens' | 'refusal'

export interface ModelReply {
  content: ReplyBlock[]
  stop: ReplyStop
  usage: ReplyUsage
}

/** The tool definition that is sent to a model. */
export interface ToolSpec {
  name: string
  description: string
  inputSchema: JsonObject
}

export const NO_USAGE: TokenUsage = { input_tokens: 0, output_tokens: 0 }

export function addUsage(a: TokenUsage, b: TokenUsage): TokenUsage {
  return { input_tokens: a.input_tokens + b.input_tokens, output_tokens: a.output_tokens + b.output_tokens }
}

export function joinBlockText(content: readonly ContentBlock[], kind: 'text' | 'reasoning'): string {
  return content.map((block) => (block.type === kind ? block.text : '')).join('')
}

export function getText(content: readonly ContentBlock[]): string {
  return joinBlockText(content, 'text')
}
