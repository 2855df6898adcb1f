import { assertOnlyKeys, assertRequest, buildTurn, formatDataEvent } from './rules'
import type { Turn, WireProtocol } from './types'

const PATH = /\/models\/(.+):streamGenerateContent\?alt=sse$/

function keepNumberLiterals(_key: string, value: unknown, context?: { source?: string }): unknown {
  return typeof value === 'number' ? JSON.rawJSON(context!.source!) : value
}

function parseContent({ role, parts }: any, index: number, contents: any[]): Turn {
  assertRequest(role === 'user' || role === 'model', `unexpected role "${role}"`)
  assertRequest(parts.length > 0, 'contents.parts must not be empty')
  const turn = buildTurn(role === 'user' ? 'user' : 'assistant')
  for (const part of parts) {
    assertOnlyKeys(part, 'text thought thoughtSignature functionCall functionResponse inlineData fileData', 'part')
    assertRequest(part.text !== '' || part.thoughtSignature, 'a text part must not be empty')
    turn.text += part.text ?? ''
    if (part.functionCall) {
      assertRequest(turn.calls.length > 0 || part.thoughtSignature, 'Function call is missing a thought_signature')
      turn.calls.push(part.functionCall)
    }
    if (part.functionResponse) {
      const { id, name, response } = part.functionResponse
      const matchesCall = ({ functionCall }: any) => functionCall?.id === id && functionCall.name === name
      assertRequest(contents[index - 1]?.parts.some(matchesCall), `function response "${name}" answers no call`)
      turn.results.push({ id, content: response.output ?? response.error, isError: 'error' in response })
    }
  }
  return turn
}

export const gemini: WireProtocol = {
  protocol: 'gemini',
  path: PATH,
  parse(body, path) {
    const config = body.generationConfig ?? {}
    assertRequest(!('stream' in body), 'Unknown name "stream"')
    assertRequest(!(body.tools && config.responseMimeType), 'Function calling with a response mime type is unsupported')
    const { thinkingBudget, thinkingLevel } = config.thinkingConfig ?? {}
    assertRequest(thinkingBudget === undefined || !thinkingLevel, 'Set only one of thinking budget and thinking level')
    return {
      model: PATH.exec(path)![1]!,
      system: body.systemInstruction?.parts[0].text ?? '',
      tools: (body.tools?.[0].functionDeclarations ?? []).map((tool: any) => tool.name),
      schema: config.responseJsonSchema,
      maxTokens: config.maxOutputTokens,
      turns: body.contents.map(parseContent),
    }
  },
  stream({ chunks, reasoning, calls, stop, usage }) {
    const parts = [
      ...(reasoning ? [{ text: reasoning.text, thought: true, thoughtSignature: reasoning.signature }] : []),
      ...chunks.map((text) => ({ text })),
      ...calls.map(({ id, name, rawArguments, signature }) => ({
        functionCall: { id, name, args: JSON.parse(rawArguments, keepNumberLiterals) },
        thoughtSignature: signature,
      })),
    ]
    const finishReason = { end: 'STOP', max_tokens: 'MAX_TOKENS', refusal: 'SAFETY' }[stop]
    const usageMetadata = usage && {
      promptTokenCount: usage.input_tokens,
      candidatesTokenCount: usage.output_tokens,
      cachedContentTokenCount: usage.cache_read_tokens,
    }
    return {
      content: parts.map((part) => ({ candidates: [{ content: { role: 'model', parts: [part] } }] })),
      ending: [{ candidates: [{ content: { role: 'model', parts: [{ text: '' }] }, finishReason }], usageMetadata }],
    }
  },
  encodeEvent: (event) => formatDataEvent(event).replaceAll('\n', '\r\n'),
  errorEvent: { error: { code: 503, status: 'UNAVAILABLE', message: 'Overloaded' } },
  errorBody: (error) => ({ error }),
}
