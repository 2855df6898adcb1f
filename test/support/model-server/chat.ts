import { assertRequest, buildTurn, checkArguments, checkOpenAIFormat, formatDataEvent, splitInHalf } from './rules'
import type { Turn, WireProtocol } from './types'

function getText(content: any): string {
  if (!Array.isArray(content)) return content ?? ''
  assertRequest(content.length > 0, 'content must not be an empty array')
  for (const part of content)
    assertRequest(['text', 'image_url', 'file'].includes(part.type), `unknown part "${part.type}"`)
  return content.map((part) => part.text ?? '').join('')
}

function parseMessage(message: any): Turn {
  const text = getText(message.content)
  if (message.role === 'tool') {
    assertRequest(text, 'a tool message needs content')
    return buildTurn('user', { results: [{ id: message.tool_call_id, content: text, isError: false }] })
  }
  assertRequest(message.role === 'user' || message.role === 'assistant', `unexpected role "${message.role}"`)
  assertRequest(message.tool_calls?.length !== 0, 'tool_calls must not be empty')
  assertRequest(message.content || message.tool_calls, 'a message needs content or tool_calls')
  const calls = (message.tool_calls ?? []).map((call: any) => {
    checkArguments(call.function.arguments)
    return { id: call.id, name: call.function.name }
  })
  return buildTurn(message.role, { text, calls })
}

export function buildChatChunk(delta: object, finish_reason: string | null = null): object {
  return { object: 'chat.completion.chunk', choices: [{ index: 0, delta, finish_reason }] }
}

export const chat: WireProtocol = {
  protocol: 'chat',
  path: /\/chat\/completions(\?|$)/,
  parse(body) {
    assertRequest(body.model && body.stream === true, 'model and stream are required')
    assertRequest(body.tools?.length !== 0, 'tools must not be empty')
    assertRequest(body.tools || body.parallel_tool_calls === undefined, 'parallel_tool_calls needs tools')
    for (const tool of body.tools ?? [])
      assertRequest(tool.function.parameters.type === 'object', 'parameters must be an object')
    const format = body.response_format?.json_schema
    if (format) checkOpenAIFormat(format)
    const system = body.messages[0]?.role === 'system' ? body.messages[0] : undefined
    return {
      model: body.model,
      system: getText(system?.content),
      tools: (body.tools ?? []).map((tool: any) => tool.function.name),
      schema: format?.schema,
      maxTokens: body.max_completion_tokens ?? body.max_tokens,
      turns: body.messages.slice(system ? 1 : 0).map(parseMessage),
    }
  },
  stream({ chunks, reasoning, calls, stop, usage }) {
    const deltas = [
      { role: 'assistant', content: '' },
      ...(reasoning ? splitInHalf(reasoning.text).map((reasoning_content) => ({ reasoning_content })) : []),
      ...(reasoning?.signature ? [{ reasoning_opaque: reasoning.signature }] : []),
      ...chunks.map((content) => ({ content })),
      ...calls.flatMap(({ id, name, rawArguments, signature }, index) => {
        const extra_content = signature && { google: { thought_signature: signature } }
        const opening = { index, id, type: 'function', function: { name, arguments: '' }, extra_content }
        const fragments = splitInHalf(rawArguments).map((fragment) => ({ index, function: { arguments: fragment } }))
        return [opening, ...fragments].map((fragment) => ({ tool_calls: [fragment] }))
      }),
    ]
    const reason = { end: calls.length > 0 ? 'tool_calls' : 'stop', max_tokens: 'length', refusal: 'content_filter' }[
      stop
    ]
    const counts = usage && {
      prompt_tokens: usage.input_tokens,
      completion_tokens: usage.output_tokens,
      total_tokens: usage.input_tokens + usage.output_tokens,
      prompt_tokens_details: { cached_tokens: usage.cache_read_tokens ?? 0 },
    }
    return {
      content: deltas.map((delta) => buildChatChunk(delta)),
      ending: [buildChatChunk({}, reason), ...(counts ? [{ choices: [], usage: counts }] : []), '[DONE]'],
    }
  },
  encodeEvent: formatDataEvent,
  errorEvent: { error: { type: 'server_error', message: 'Overloaded' } },
  errorBody: (error) => ({ error }),
}
