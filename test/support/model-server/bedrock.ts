import { assertRequest, buildTurn, checkStrictSchema, splitInHalf } from './rules'
import type { Turn, WireProtocol } from './types'

const PATH = /^\/model\/(.+)\/converse-stream$/

function parseMessage({ role, content }: any, index: number): Turn {
  assertRequest(role === (index % 2 === 0 ? 'user' : 'assistant'), 'roles must alternate, starting with the user')
  assertRequest(content.length > 0, 'a message must have content')
  const turn = buildTurn(role)
  for (const { text, toolUse, toolResult, document } of content) {
    assertRequest(text === undefined || text.trim(), 'a text field is blank')
    assertRequest(!document || /^[a-z\d ()[\]-]+$/i.test(document.name), 'the document name holds an invalid character')
    turn.text += text ?? ''
    if (toolUse) turn.calls.push({ id: toolUse.toolUseId, name: toolUse.name })
    if (toolResult) {
      turn.results.push({
        id: toolResult.toolUseId,
        content: toolResult.content[0].text,
        isError: toolResult.status === 'error',
      })
    }
  }
  return turn
}

/** Each event is an object with one key, which names it. */
function encodeEvent(event: object): Uint8Array {
  const { EventStreamCodec } = require('@smithy/core/event-streams')
  const codec = new EventStreamCodec((bytes: Uint8Array) => Buffer.from(bytes).toString(), Buffer.from)
  const [name, payload] = Object.entries(event)[0]!
  const kind = name.endsWith('Exception') ? 'exception' : 'event'
  const headers = { ':message-type': kind, [`:${kind}-type`]: name, ':content-type': 'application/json' }
  return codec.encode({
    headers: Object.fromEntries(Object.entries(headers).map(([key, value]) => [key, { type: 'string', value }])),
    body: Buffer.from(JSON.stringify(payload)),
  })
}

export const bedrock: WireProtocol = {
  protocol: 'bedrock',
  path: PATH,
  contentType: 'application/vnd.amazon.eventstream',
  parse(body, path) {
    const turns: Turn[] = body.messages.map(parseMessage)
    assertRequest(body.toolConfig || turns.every((turn) => turn.calls.length === 0), 'toolConfig must be defined')
    const schema = JSON.parse(body.outputConfig?.textFormat.structure.jsonSchema.schema ?? 'null') ?? undefined
    if (schema) checkStrictSchema(schema, { banned: ['minimum', 'maximum'], allRequired: false })
    return {
      model: decodeURIComponent(PATH.exec(path)![1]!),
      system: body.system?.[0].text ?? '',
      tools: (body.toolConfig?.tools ?? []).map((tool: any) => tool.toolSpec.name),
      schema,
      maxTokens: body.inferenceConfig?.maxTokens,
      turns,
    }
  },
  stream({ chunks, reasoning, calls, stop, usage }) {
    const buildDelta = (contentBlockIndex: number, delta: object) => ({
      contentBlockDelta: { contentBlockIndex, delta },
    })
    const reasoningDeltas = reasoning ? [{ text: reasoning.text }, { signature: reasoning.signature ?? 'signed' }] : []
    const stopReason = {
      end: calls.length > 0 ? 'tool_use' : 'end_turn',
      max_tokens: 'max_tokens',
      refusal: 'content_filtered',
    }[stop]
    const cached = usage?.cache_read_tokens ?? 0
    const counts = usage && {
      inputTokens: usage.input_tokens - cached,
      outputTokens: usage.output_tokens,
      cacheReadInputTokens: cached,
    }
    return {
      content: [
        { messageStart: { role: 'assistant' } },
        ...reasoningDeltas.map((reasoningContent) => buildDelta(0, { reasoningContent })),
        ...chunks.map((text) => buildDelta(1, { text })),
        ...calls.flatMap(({ id, name, rawArguments }, index) => [
          { contentBlockStart: { contentBlockIndex: index + 2, start: { toolUse: { toolUseId: id, name } } } },
          ...splitInHalf(rawArguments).map((input) => buildDelta(index + 2, { toolUse: { input } })),
        ]),
      ],
      ending: [{ messageStop: { stopReason } }, ...(counts ? [{ metadata: { usage: counts } }] : [])],
    }
  },
  encodeEvent: encodeEvent,
  errorEvent: { serviceUnavailableException: { message: 'Overloaded' } },
  errorBody: (error) => error,
}
