import { assertRequest, buildTurn, checkArguments, checkOpenAIFormat, formatNamedEvent } from './rules'
import type { Turn, WireProtocol } from './types'

function parseItem(item: any, next: any): Turn {
  if (item.type === 'function_call_output') {
    return buildTurn('user', { results: [{ id: item.call_id, content: item.output, isError: false }] })
  }
  if (item.type === 'function_call') {
    checkArguments(item.arguments)
    return buildTurn('assistant', { calls: [{ id: item.call_id, name: item.name }] })
  }
  if (item.type === 'reasoning') {
    assertRequest(item.encrypted_content && item.summary, 'Item not found. Items are not persisted when store is false')
    assertRequest(next && next.role !== 'user', 'a reasoning item was provided without its required following item')
    return buildTurn('assistant')
  }
  assertRequest(item.role === 'user' || item.role === 'assistant', `unexpected role "${item.role}"`)
  if (typeof item.content === 'string') return buildTurn(item.role, { text: item.content })
  const prefix = item.role === 'user' ? 'input_' : 'output_'
  for (const part of item.content) assertRequest(part.type.startsWith(prefix), `invalid part "${part.type}"`)
  return buildTurn(item.role, { text: item.content.map((part: any) => part.text ?? '').join('') })
}

/** One model reply consists of several items. */
function buildTurns(items: any[]): Turn[] {
  const turns: Turn[] = []
  for (const turn of items.map((item, index) => parseItem(item, items[index + 1]))) {
    const last = turns.at(-1)
    if (last?.role === 'assistant' && turn.role === 'assistant') last.calls.push(...turn.calls)
    else turns.push(turn)
  }
  return turns
}

export const responses: WireProtocol = {
  protocol: 'responses',
  path: /\/responses(\?|$)/,
  parse(body) {
    assertRequest(body.model && body.stream === true, 'model and stream are required')
    assertRequest(!(body.max_output_tokens < 16), 'max_output_tokens must be at least 16')
    for (const tool of body.tools ?? [])
      checkOpenAIFormat({ ...tool, schema: tool.parameters, strict: tool.strict ?? true })
    if (body.text?.format) checkOpenAIFormat(body.text.format)
    return {
      model: body.model,
      system: body.instructions ?? '',
      tools: (body.tools ?? []).map((tool: any) => tool.name),
      schema: body.text?.format?.schema,
      maxTokens: body.max_output_tokens,
      turns: buildTurns(body.input),
    }
  },
  stream({ chunks, reasoning, calls, stop, usage }) {
    const items: [item: object, deltaType: string, deltas: string[]][] = []
    if (reasoning) {
      const summary = [{ type: 'summary_text', text: reasoning.text }]
      const item = { type: 'reasoning', id: 'rs_1', summary, encrypted_content: reasoning.signature ?? 'signed' }
      items.push([item, 'reasoning_summary_text', [reasoning.text]])
    }
    if (chunks.length > 0) {
      const content = [{ type: 'output_text', text: chunks.join(''), annotations: [] }]
      items.push([{ type: 'message', id: 'msg_1', role: 'assistant', content }, 'output_text', chunks])
    }
    for (const { id, name, rawArguments } of calls) {
      const item = { type: 'function_call', id: `fc_${id}`, call_id: id, name, arguments: rawArguments }
      items.push([item, 'function_call_arguments', [rawArguments]])
    }
    const status = stop === 'end' ? 'completed' : 'incomplete'
    const response = {
      object: 'response',
      status,
      error: null,
      incomplete_details:
        stop === 'end' ? null : { reason: stop === 'refusal' ? 'content_filter' : 'max_output_tokens' },
      output: items.map(([item]) => item),
      usage: usage && {
        ...usage,
        cache_read_tokens: undefined,
        input_tokens_details: { cached_tokens: usage.cache_read_tokens },
      },
    }
    return {
      content: [
        { type: 'response.created', response: { object: 'response', status: 'in_progress', output: [] } },
        ...items.flatMap(([item, deltaType, deltas], output_index) => [
          { type: 'response.output_item.added', output_index, item },
          ...deltas.map((delta) => ({ type: `response.${deltaType}.delta`, output_index, delta })),
          { type: 'response.output_item.done', output_index, item },
        ]),
      ],
      ending: [{ type: `response.${status}`, response }],
    }
  },
  encodeEvent: formatNamedEvent,
  errorEvent: {
    type: 'response.failed',
    response: { status: 'failed', error: { code: 'server_error', message: 'Overloaded' } },
  },
  errorBody: (error) => ({ error }),
}
