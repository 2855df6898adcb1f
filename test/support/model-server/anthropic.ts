import { assertOnlyKeys, assertRequest, buildTurn, checkStrictSchema, formatNamedEvent, splitInHalf } from './rules'
import type { Turn, WireProtocol } from './types'

const BLOCK_KEYS: Record<string, string> = {
  text: 'text',
  thinking: 'thinking signature',
  redacted_thinking: 'data',
  tool_use: 'id name input',
  tool_result: 'tool_use_id content is_error',
  image: 'source',
  document: 'source title',
}
const BANNED = ['oneOf', 'minimum', 'maximum', 'minLength', 'maxLength', 'maxItems']

function parseMessage({ role, content }: any): Turn {
  const blocks: any[] = typeof content === 'string' ? [{ type: 'text', text: content }] : content
  assertRequest(role === 'user' || role === 'assistant', `unexpected role "${role}"`)
  assertRequest(blocks.length > 0, 'a message must have content')
  const turn = buildTurn(role)
  for (const [index, block] of blocks.entries()) {
    assertRequest(BLOCK_KEYS[block.type], `unknown block "${block.type}"`)
    assertOnlyKeys(block, `type cache_control ${BLOCK_KEYS[block.type]}`, block.type)
    if (block.type === 'text') {
      assertRequest(block.text.trim(), 'text content blocks must contain non-whitespace text')
      turn.text += block.text
    } else if (block.type === 'thinking') assertRequest(block.signature, 'Invalid `signature` in `thinking` block')
    else if (block.type === 'tool_use') {
      assertRequest(
        block.input && typeof block.input === 'object' && !Array.isArray(block.input),
        'input must be an object',
      )
      turn.calls.push(block)
    } else if (block.type === 'tool_result') {
      assertRequest(index === turn.results.length, 'tool results must come first in their message')
      assertRequest(block.content || !block.is_error, 'an error result needs content')
      turn.results.push({ id: block.tool_use_id, content: block.content, isError: block.is_error === true })
    }
  }
  return turn
}

export const anthropic: WireProtocol = {
  protocol: 'anthropic',
  path: /^\/v1\/messages$/,
  parse(body) {
    assertRequest(body.model && body.stream === true, 'model and stream are required')
    assertRequest(Number.isInteger(body.max_tokens) && body.max_tokens > 0, 'max_tokens: Field required')
    const budget = body.thinking?.budget_tokens
    assertRequest(budget === undefined || (budget >= 1024 && budget < body.max_tokens), 'budget_tokens is out of range')
    assertRequest(body.tools || !body.tool_choice, 'tool_choice needs tools')
    for (const tool of body.tools ?? [])
      assertRequest(tool.input_schema.type === 'object', 'input_schema must be an object')
    const schema = body.output_config?.format?.schema
    if (schema) checkStrictSchema(schema, { banned: BANNED, allRequired: false })
    return {
      model: body.model,
      system: body.system ? parseMessage({ role: 'user', content: body.system }).text : '',
      tools: (body.tools ?? []).map((tool: any) => tool.name),
      schema,
      maxTokens: body.max_tokens,
      turns: body.messages.map(parseMessage),
    }
  },
  stream({ chunks, reasoning, calls, stop, usage }) {
    const blocks: [start: object, deltas: object[]][] = []
    if (reasoning) {
      const reasoningDeltas = splitInHalf(reasoning.text).map((thinking) => ({ type: 'thinking_delta', thinking }))
      const signature = { type: 'signature_delta', signature: reasoning.signature ?? 'signed' }
      blocks.push([{ type: 'thinking', thinking: '', signature: '' }, [...reasoningDeltas, signature]])
    }
    if (chunks.length > 0)
      blocks.push([{ type: 'text', text: '' }, chunks.map((text) => ({ type: 'text_delta', text }))])
    for (const { id, name, rawArguments } of calls) {
      const fragments = splitInHalf(rawArguments).map((partial_json) => ({ type: 'input_json_delta', partial_json }))
      blocks.push([{ type: 'tool_use', id, name, input: {} }, fragments])
    }
    const cached = usage?.cache_read_tokens ?? 0
    const opening = usage && {
      input_tokens: usage.input_tokens - cached,
      cache_read_input_tokens: cached,
      output_tokens: 1,
    }
    const stop_reason = stop !== 'end' ? stop : calls.length > 0 ? 'tool_use' : 'end_turn'
    return {
      content: [
        { type: 'message_start', message: { type: 'message', role: 'assistant', content: [], usage: opening } },
        { type: 'ping' },
        ...blocks.flatMap(([content_block, deltas], index) => [
          { type: 'content_block_start', index, content_block },
          ...deltas.map((delta) => ({ type: 'content_block_delta', index, delta })),
          { type: 'content_block_stop', index },
        ]),
      ],
      ending: [
        { type: 'message_delta', delta: { stop_reason }, usage: usage && { output_tokens: usage.output_tokens } },
        { type: 'message_stop' },
      ],
    }
  },
  encodeEvent: formatNamedEvent,
  errorEvent: { type: 'error', error: { type: 'overloaded_error', message: 'Overloaded' } },
  errorBody: (error) => ({ type: 'error', error }),
}
