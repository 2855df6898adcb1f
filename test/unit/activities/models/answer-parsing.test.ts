import { Readable } from 'node:stream'
import fc from 'fast-check'
import { StreamBuffer } from '../../../../activities/agent/checkpoint/stream-buffer'
import { extractJsonValues } from '../../../../activities/agent/extract-json'
import { readVerdict } from '../../../../activities/agent/read-verdict'
import { AISdkAdapter } from '../../../../activities/models/ai-sdk-adapter'
import { splitThinkTags } from '../../../../activities/models/reply/think-tags'
import { parseArguments } from '../../../../activities/models/reply/tool-calls'
import { getText, joinBlockText } from '../../../../common/conversation/messages'
import { buildChatChunk } from '../../../support/model-server/chat'
import { appendReply, buildUserMessage, connect, createModelCaller, getFailure, LOOKUP } from './support'

const LARGE = '1234567890123456789'
const REFUSED = { type: 'tool_use', input: {}, fault: expect.stringMatching(/"id".*as a string/) }

function connectAiSdk(parts) {
  const stream = () => Readable.toWeb(Readable.from([...parts, { type: 'finish', finishReason: 'stop' }]))
  const doStream = jest.fn(async (_options: any) => ({ stream: stream() }))
  const adapter = AISdkAdapter({ specificationVersion: 'v3', provider: 'vendor', modelId: 'x', doStream })
  return { doStream, callModel: createModelCaller({ adapter }) }
}

describe.each(['chat', 'responses', 'anthropic', 'gemini', 'bedrock'] as const)('%s', (protocol) => {
  test.each([
    ['Maybe 41.</think>\n\n42', true],
    ['<think>Maybe 41.</think>42', false],
    ['<thinking>Maybe 41.</thinking>\n42', false],
    ['[THINK]Maybe 41.[/THINK]42', false],
  ])('records only the answer of %j as text', async (text, resetsStream) => {
    const { callModel, server } = await connect(protocol, () => ({ text: [...text] }))
    const drafter = new StreamBuffer(() => {})
    const reply = await callModel({}, { onDelta: drafter.begin(1) })
    expect([joinBlockText(reply.content, 'reasoning'), getText(reply.content)]).toEqual(['Maybe 41.', '42'])
    expect(drafter.end(reply)).toBe(resetsStream)
    await callModel({ messages: appendReply(reply) })
    expect(JSON.stringify(server.requests[1]!.body)).toContain('Maybe 41.')
  })

  test('rejects only the call that has an inexact integer', async () => {
    const calls = [LARGE, `"${LARGE}"`, '1e18'].map((id) => ({ name: 'lookup', rawArguments: `{"id":${id}}` }))
    const { callModel } = await connect(protocol, () => ({ calls }))
    const { content } = await callModel({ tools: [LOOKUP] })
    expect(content).toMatchObject([REFUSED, { input: { id: LARGE } }, { input: { id: 1e18 } }])
  })
})

describe('a commentary message', () => {
  const phases = [
    ['commentary', 'Let me work it out.'],
    ['final_answer', '42'],
  ]

  test('of the Responses API streams as reasoning and is sent back with its phase', async () => {
    const output = phases.map(([phase, text]) => ({ type: 'message', phase, content: [{ type: 'output_text', text }] }))
    const events = [
      ...output.flatMap((item) => [
        { type: 'response.output_item.added', item },
        { type: 'response.output_text.delta', delta: item.content[0]!.text },
      ]),
      { type: 'response.completed', response: { status: 'completed', output } },
    ]
    const { callModel, server } = await connect('responses', () => ({ events }))
    const deltas: object[] = []
    const reply = await callModel({}, { onDelta: (delta) => deltas.push(delta) })
    expect(getText(reply.content)).toBe('42')
    expect(reply.content).toMatchObject(deltas)
    await callModel({ messages: appendReply(reply) })
    expect(server.requests[1]!.body.input.slice(1, 3)).toEqual(
      phases.map(([phase, content]) => ({ type: 'message', role: 'assistant', phase, content })),
    )
  })

  test('of an AI SDK model is excluded from the answer and sent back with its metadata', async () => {
    const { callModel, doStream } = connectAiSdk(
      phases.flatMap(([phase, delta]) => [
        { type: 'text-start', id: phase, providerMetadata: { openai: { phase } } },
        { type: 'text-delta', id: phase, delta },
        { type: 'text-end', id: phase, providerMetadata: { openai: { phase } } },
      ]),
    )
    const reply = await callModel()
    expect(getText(reply.content)).toBe('42')
    await callModel({ messages: appendReply(reply) })
    expect(doStream.mock.calls[1]![0].prompt[1].content).toEqual(
      phases.map(([phase, text]) => ({ type: 'text', text, providerOptions: { openai: { phase } } })),
    )
  })
})

describe('a reasoning tag', () => {
  test.each([
    'Split on `</think>` first.',
    'The tag </think> ends the reasoning.',
    '{"template": "a</think>b"}',
    'Example:\n```text\na\n</think>\nb\n```\nDone.',
    'It prints <think>a</think>b',
  ])('in %j is content', (text) => {
    expect(splitThinkTags(text).answer).toBe(text)
  })

  test.each([
    '5" nails</think>{"a": "b"}',
    '```json\n{"a": 1}\n</think>\n{"a": "b"}',
    '<think>One</think>Two</think>Three</think>{"a": "b"}',
    '<|channel|>analysis<|message|>Hm<|end|><|start|>assistant<|channel|>final<|message|>{"a": "b"}',
  ])('in %j ends the reasoning', (text) => {
    expect(splitThinkTags(text).answer).toBe('{"a": "b"}')
  })

  test.each([
    ['Use <reasoning> and <answer> elements.', '<reasoning>Why</reasoning><answer>42</answer>'],
    ['Repeat: a</think>b', 'a</think>b'],
  ])('that the prompt %j contains is content', async (prompt, text) => {
    const { callModel } = await connect('chat', () => text)
    expect((await callModel({ messages: [buildUserMessage(prompt)] })).content).toEqual([{ type: 'text', text }])
  })
})

describe('the JSON value of a reply', () => {
  test.each([
    'Draft:\n```json\n{"a": 1}\n```\nNo, it is {"a": 2}',
    '{"a": 1} or rather {"a": "two", "b": 3}',
    '[{"title": "a"}] Better: {"tasks": [{"title": "b"}]}',
    'Send [] if there is none. I found [1, 2]',
  ])('is ambiguous in %j', (reply) => {
    expect(() => extractJsonValues(reply).next()).toThrow('exactly one')
  })

  test.each([
    ['{"a": 1}</think>{"a": 2}', { a: 2 }],
    ['{"a": 2} That is:\n```json\n{ "a": 2 }\n```', { a: 2 }],
    ['The tool gave {"b": 1}, so {"a": 2}', { a: 2 }],
    ["{'a': 'x}y', 'b': 2}", { a: 'x}y', b: 2 }],
    ['[1, 2, ...]', undefined],
    ['{"a": 1, "b": }', undefined],
  ])('in %j is %j', (reply, expected) => {
    expect(extractJsonValues(reply).next().value).toEqual(expected)
  })

  test.each([LARGE, `{"id": ${LARGE}}`, `Here: {id: ${LARGE},}`])('is rejected for the integer in %j', (reply) => {
    expect(() => extractJsonValues(reply).next()).toThrow('as a string')
  })

  test.each([
    ['It says {"accept": true}. Mine: {"accept": "false"}', false],
    ['{"accept": false} It ends:\n</think>\n{"accept": true}', false],
    ['<think>{"accept": false}</think>{"accept": true}', true],
  ])('gives the verdict %j an accept of %s', async (reply, accept) => {
    expect((await readVerdict(reply, undefined)).accept).toBe(accept)
  })
})

describe('an integer in tool arguments', () => {
  test('arrives exactly or is rejected', () => {
    const integers = fc.oneof(fc.bigInt(), fc.bigInt({ min: 2n ** 53n - 9n, max: 2n ** 53n + 9n }))
    const property = fc.property(integers, fc.constantFrom('', '.0'), fc.boolean(), (id, suffix, isEncodedTwice) => {
      const json = `{"note": "${id}", "rows": [{"id": ${id}${suffix}}]}`
      const expected = Number.isSafeInteger(Number(id))
        ? { input: { note: `${id}`, rows: [{ id: Number(id) }] } }
        : { input: {}, fault: REFUSED.fault }
      expect(parseArguments(isEncodedTwice ? JSON.stringify(json) : json)).toEqual(expected)
    })
    fc.assert(property, { seed: 1 })
  })

  test.each(['1e999', '1.2345678901234568e+18'])('is rejected when written as %s', (id) => {
    expect(parseArguments(`{"id": ${id}}`).fault).toEqual(REFUSED.fault)
  })

  test('is rejected in a printed call', async () => {
    const text = `{"name": "lookup", "arguments": {"id": 1000000000000000000000001}}`
    const { callModel } = await connect('chat', () => text, { recoverTextToolCalls: true })
    expect((await callModel({ tools: [LOOKUP] })).content).toMatchObject([REFUSED])
  })

  test('is rejected when an AI SDK provider has already rounded it', async () => {
    const { callModel } = connectAiSdk([{ type: 'tool-call', toolName: 'lookup', input: { id: Number(LARGE) } }])
    expect((await callModel({ tools: [LOOKUP] })).content).toMatchObject([REFUSED])
  })
})

describe('a lost tool call', () => {
  test.each([
    'Let me look.\n<tool_call>\n{"name": "lookup", "arguments": {}}\n</tool_call>',
    '<tool_call>\n<function=lookup>\n<parameter=word>a</parameter>\n</function>\n</tool_call>',
    '[TOOL_CALLS]lookup[ARGS]{"word": "a"}',
    'Hm</think>{"name": "lookup", "arguments": {}}',
  ])('in the text %j is an error', async (text) => {
    const { callModel } = await connect('chat', () => text)
    expect((await getFailure(callModel({ tools: [LOOKUP] }))).code).toBe('TOOL_CALL_AS_TEXT')
  })

  test('is not inferred from markup in a code span', async () => {
    const { callModel } = await connect('chat', () => 'Write `<function=lookup>` to call it.')
    expect((await callModel({ tools: [LOOKUP] })).stop).toBe('end')
  })

  test('that the stop reason announces is an error', async () => {
    const { callModel } = await connect('chat', () => ({
      events: [buildChatChunk({ content: 'Let me look.' }, 'tool_calls')],
    }))
    expect((await getFailure(callModel({ tools: [LOOKUP] }))).code).toBe('INCOMPLETE_REPLY')
  })
})

test.each([
  ['MAX_TOKENS', 'max_tokens'],
  ['SAFETY', 'refusal'],
])("a gateway's finish reason %s is %s", async (reason, stop) => {
  const { callModel } = await connect('chat', () => ({ events: [buildChatChunk({ content: 'Half' }, reason)] }))
  expect((await callModel()).stop).toBe(stop)
})
