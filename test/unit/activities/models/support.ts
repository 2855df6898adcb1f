import type { ModelCallOptions, ModelRequest, ModelSettings } from '../../../../activities/models/adapter'
import { resolveModel } from '../../../../activities/models/resolve-model'
import type { LLMMessage, ModelReply, ToolSpec } from '../../../../common/conversation/messages'
import { type ErrorInfo, FermataError } from '../../../../common/util/errors'
import { type ModelServer, type Respond, startModelServer } from '../../../support/model-server'
import type { Protocol } from '../../../support/model-server/types'

export const KEY = 'canary-0123456789abcdef'
export const LOOKUP: ToolSpec = {
  name: 'lookup',
  description: 'Looks a word up.',
  inputSchema: { type: 'object', properties: { word: { type: 'string' } }, required: ['word'] },
}

const SETTINGS: Record<Protocol, ModelSettings> = {
  chat: { provider: 'openai' },
  responses: { provider: 'openai', api: 'responses' },
  anthropic: { provider: 'anthropic' },
  gemini: { provider: 'gemini' },
  bedrock: { provider: 'bedrock', region: 'us-east-1' },
}

const servers: ModelServer[] = []
afterEach(() => Promise.all(servers.splice(0).map((server) => server.close())))

export async function startServer(respond: Respond): Promise<ModelServer> {
  const server = await startModelServer(respond)
  servers.push(server)
  return server
}

export function buildUserMessage(text: string): LLMMessage {
  return { role: 'user', content: [{ type: 'text', text }] }
}

export type CallModel = (request?: Partial<ModelRequest>, options?: Partial<ModelCallOptions>) => Promise<ModelReply>

export function createModelCaller(settings: ModelSettings, env: Record<string, string> = {}): CallModel {
  const { adapter, model } = resolveModel(settings, env)
  return (request, options) =>
    adapter.chat(
      { model, messages: [buildUserMessage('Hello')], tools: [], sampling: {}, ...request },
      { signal: new AbortController().signal, ...options },
    )
}

let models = 0

/**
 * Each connection uses a new model name, so that cached feature fallbacks do not apply to the next server on its port.
 */
export async function connect(protocol: Protocol, respond: Respond, settings: ModelSettings = {}) {
  const server = await startServer(respond)
  const all = { ...SETTINGS[protocol], model: `model-${++models}`, baseURL: server.url, apiKey: KEY, ...settings }
  return { server, settings: all, callModel: createModelCaller(all) }
}

/** Returns the conversation after `reply` and a result for each of its calls, as it would be read from storage. */
export function appendReply(reply: ModelReply, before: LLMMessage[] = [buildUserMessage('Hello')]): LLMMessage[] {
  const results = reply.content
    .filter((block) => block.type === 'tool_use')
    .map(({ id, fault }) => ({ type: 'tool_result', tool_use_id: id, content: fault ?? 'found', is_error: !!fault }))
  const next = results.length > 0 ? { role: 'user', content: results } : buildUserMessage('Go on')
  return JSON.parse(JSON.stringify([...before, { role: 'assistant', content: reply.content }, next]))
}

export async function getFailure(attempt: Promise<unknown> | (() => unknown)): Promise<ErrorInfo> {
  try {
    await (typeof attempt === 'function' ? attempt() : attempt)
  } catch (error) {
    if (error instanceof FermataError) return error.info
    throw error
  }
  throw new Error('Expected a failure')
}
