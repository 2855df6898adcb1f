import type { IncomingHttpHeaders } from 'node:http'

export type Protocol = 'chat' | 'responses' | 'anthropic' | 'gemini' | 'bedrock'

export interface ToolResult {
  id: string
  content: string
  /** Always false in OpenAI's protocols, which have no such flag. */
  isError: boolean
}

export interface ServerRequest {
  protocol: Protocol
  model: string
  system: string
  /** The text of the first user message. */
  prompt: string
  /** The text of the last user message that has any. */
  lastUser: string
  /** The number of assistant messages so far. */
  turn: number
  tools: string[]
  /** The tool results after the last assistant message. */
  results: ToolResult[]
  /** The schema that the reply is asked to follow. */
  schema?: any
  maxTokens?: number
  path: string
  body: any
  headers: IncomingHttpHeaders
  /** Settles when the response has ended or the client has disconnected. */
  closed: Promise<void>
}

export interface ScriptedCall {
  name: string
  input?: unknown
  rawArguments?: string
  id?: string
  /** A signature on the call itself, as Gemini sends. */
  signature?: string
}

export interface Usage {
  input_tokens: number
  output_tokens: number
  cache_read_tokens?: number
}

export interface Reply {
  /** An array streams as one delta for each entry. */
  text?: string | string[]
  reasoning?: { text: string; signature?: string }
  calls?: ScriptedCall[]
  stop?: 'end' | 'max_tokens' | 'refusal'
  /** Default: 10 in, 5 out. `null` reports none. */
  usage?: Partial<Usage> | null
  /** The delay before the headers. */
  delayMs?: number
  chunkDelayMs?: number
  headers?: Record<string, string>
  /** Replaces the final events: reset the socket, close cleanly, stall, or send an error event. */
  fault?: 'drop' | 'close' | 'stall' | 'error-event'
  /** The protocol's own events, in place of all the content above. */
  events?: unknown[]
}

export interface ErrorReply {
  status: number
  /** A message, or the fields of the error object. */
  error?: string | Record<string, unknown>
  /** The whole body, in place of `error`. */
  body?: unknown
  headers?: Record<string, string>
  delayMs?: number
}

type ScriptedReply = string | Reply | ErrorReply
export type Respond = (request: ServerRequest) => ScriptedReply | Promise<ScriptedReply>

export interface Turn {
  role: 'user' | 'assistant'
  text: string
  calls: { id: string; name: string }[]
  results: ToolResult[]
}

/** A reply with its defaults filled in. */
export interface Script {
  chunks: string[]
  reasoning?: Reply['reasoning']
  calls: (ScriptedCall & { id: string; rawArguments: string })[]
  stop: NonNullable<Reply['stop']>
  usage: Usage | null
}

export interface WireProtocol {
  protocol: Protocol
  path: RegExp
  contentType?: string
  /** Throws an `InvalidRequestError` for a request that the real API rejects. */
  parse(
    body: any,
    path: string,
  ): Pick<ServerRequest, 'model' | 'system' | 'tools' | 'schema' | 'maxTokens'> & { turns: Turn[] }
  stream(script: Script): { content: unknown[]; ending: unknown[] }
  encodeEvent(event: any): string | Uint8Array
  errorEvent: unknown
  errorBody(error: Record<string, unknown>): unknown
}
