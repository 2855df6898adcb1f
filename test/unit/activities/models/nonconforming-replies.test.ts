import fc from 'fast-check'
import { toWellFormedJson } from '../../../../activities/models/http/json'
import { encodeToolName } from '../../../../activities/models/http/tool-names'
import { parseTextToolCalls } from '../../../../activities/models/reply/text-tool-calls'
import { ThinkTagSplitter } from '../../../../activities/models/reply/think-tags'
import { createCallIdGenerator, parseArguments } from '../../../../activities/models/reply/tool-calls'
import { buildChatChunk } from '../../../support/model-server/chat'
import { appendReply, connect, getFailure, LOOKUP } from './support'

const tools = [LOOKUP]
const seeded = { seed: 1 }
const A = '{"word":"a"}'
const B = '{"word":"b"}'
const buildCallChunk = (index: number | undefined, id: string | undefined, name: string | undefined, args?: unknown) =>
  buildChatChunk({ tool_calls: [{ index, id, function: { name, arguments: args } }] })
const _ = undefined
const done = buildChatChunk({}, 'stop')

async function getReply(events: unknown[]) {
  const { callModel } = await connect('chat', () => ({ events }))
  return callModel({ tools })
}

function splitAt(text: string, points: number[]): string[] {
  const ends = [...points.map((point) => point % (text.length + 1)).sort((a, b) => a - b), text.length]
  return ends.map((end, index) => text.slice(ends[index - 1] ?? 0, end))
}

describe('Chat Completions from nonconforming servers', () => {
  test.each(
    Object.entries({
      'no indexes': [
        buildCallChunk(_, 'x', 'lookup', '{"word"'),
        buildCallChunk(_, _, _, ':"a"}'),
        buildCallChunk(_, 'y', 'lookup', B),
      ],
      'index 0 for every call': [
        buildCallChunk(0, 'x', 'lookup', A),
        buildCallChunk(0, 'y', 'lookup', ''),
        buildCallChunk(0, _, _, B),
      ],
      'neither indexes nor ids': [buildCallChunk(_, _, 'lookup', A), buildCallChunk(_, _, 'lookup', B)],
      'one id for every call': [
        buildCallChunk(0, 'x', 'lookup', A),
        buildCallChunk(1, 'x', 'lookup', ''),
        buildCallChunk(1, 'x', _, B),
      ],
      'interleaved pieces': [
        buildCallChunk(3, 'x', 'lookup', '{"word"'),
        buildCallChunk(7, 'y', 'lookup', B),
        buildCallChunk(3, _, _, ':"a"}'),
      ],
      'the name on every piece': [
        buildCallChunk(0, 'x', 'lookup', '{"word"'),
        buildCallChunk(0, 'x', 'lookup', ':"a"}'),
        buildCallChunk(1, 'y', 'lookup', B),
      ],
      'a new id on every piece': [
        buildCallChunk(0, 'x', 'lookup', '{"word"'),
        buildCallChunk(0, 'z', '', ':"a"}'),
        buildCallChunk(1, 'y', 'lookup', B),
      ],
      'a name in two parts': [
        buildCallChunk(0, 'x', 'look'),
        buildCallChunk(0, _, 'up'),
        buildCallChunk(0, _, _, A),
        buildCallChunk(1, 'y', 'lookup', B),
      ],
      'a placeholder object': [
        buildCallChunk(0, 'x', 'lookup', '{}'),
        buildCallChunk(0, _, _, A),
        buildCallChunk(1, 'y', 'lookup', B),
      ],
      'parsed or twice-encoded arguments': [
        buildCallChunk(0, 'x', 'lookup', { word: 'a' }),
        buildCallChunk(1, 'y', 'lookup', JSON.stringify(B)),
      ],
      'a finish reason between calls': [buildCallChunk(0, 'x', 'lookup', A), done, buildCallChunk(1, 'y', 'lookup', B)],
    }),
  )('reads two calls with %s', async (_name, events) => {
    const { content } = await getReply([...events, done])
    expect(content).toEqual(
      ['a', 'b'].map((word) => ({ type: 'tool_use', id: expect.any(String), name: 'lookup', input: { word } })),
    )
  })

  test('counts cumulative usage once, including reasoning that only the total reports', async () => {
    const buildUsage = (completion_tokens: number) => ({
      prompt_tokens: 9,
      completion_tokens,
      total_tokens: 109 + completion_tokens,
    })
    const events = [1, 2, 3].map((count) => ({ ...buildChatChunk({ content: 'x' }), usage: buildUsage(count) }))
    expect((await getReply([...events, done])).usage).toEqual({ input_tokens: 9, output_tokens: 103 })
  })

  test.each(['drop', 'stall'] as const)('keeps a finished reply when a %s loses only its usage', async (fault) => {
    const events = [buildChatChunk({ content: 'Whole' }), done]
    const { callModel } = await connect('chat', () => ({ events, fault }), { idleTimeoutMs: 400 })
    expect(await callModel()).toMatchObject({ content: [{ text: 'Whole' }], usage: { estimated: true } })
  })

  test.each([
    [['[DONE]']],
    [[buildChatChunk({}, 'error')]],
    [['{"choices": [', done]],
    [[done, buildCallChunk(0, 'x', 'lookup', '{')]],
  ])('text followed by %j is not an answer', async (ending) => {
    const events = [buildChatChunk({ content: 'Half' }), ...ending]
    expect(await getFailure(getReply(events))).toMatchObject({ code: 'INCOMPLETE_REPLY', retryable: true })
  })

  test('returns each form of reasoning in its original field', async () => {
    const detail = { type: 'reasoning.text', index: 0 }
    const events = [
      buildChatChunk({ reasoning: 'One ', reasoning_details: [{ ...detail, text: 'One ' }] }),
      buildChatChunk({ reasoning: 'two', reasoning_details: [{ ...detail, text: 'two', signature: 'sig' }] }),
      buildChatChunk({ content: 'Answer' }, 'stop'),
    ]
    const inline = [buildChatChunk({ content: '<think>Hm</think>\n\nAnswer' }, 'stop')]
    const { callModel, server } = await connect('chat', ({ turn }) => ({ events: turn === 0 ? events : inline }))
    const once = appendReply(await callModel())
    const second = await callModel({ messages: once })
    expect(second.content).toMatchObject([
      { type: 'reasoning', text: 'Hm' },
      { type: 'text', text: 'Answer' },
    ])
    await callModel({ messages: appendReply(second, once) })
    const [, first, , next] = server.requests[2]!.body.messages
    expect(first).toEqual({
      role: 'assistant',
      content: 'Answer',
      reasoning: 'One two',
      reasoning_details: [{ ...detail, text: 'One two', signature: 'sig' }],
    })
    expect(next.content).toBe('<think>Hm</think>\n\nAnswer')
  })
})

test.each([
  ['chat', { choices: [{ message: { content: 'Whole' }, finish_reason: 'stop' }] }],
  ['anthropic', { type: 'message', content: [{ type: 'text', text: 'Whole' }], stop_reason: 'end_turn' }],
  [
    'responses',
    { object: 'response', status: 'completed', output: [{ type: 'message', content: [{ text: 'Whole' }] }] },
  ],
] as const)('reads a %s reply that was not streamed', async (protocol, body) => {
  const { callModel } = await connect(protocol, () => ({ status: 200, body }))
  expect(await callModel()).toMatchObject({ content: [{ type: 'text', text: 'Whole' }], stop: 'end' })
})

test('a Responses reply that reaches its token limit is truncated, whatever status the server reports', async () => {
  const { callModel } = await connect('responses', () => ({ text: 'Half', usage: { output_tokens: 20 } }))
  expect((await callModel({ sampling: { maxTokens: 20 } })).stop).toBe('max_tokens')
  expect((await callModel({ sampling: { maxTokens: 21 } })).stop).toBe('end')
})

describe('printed calls', () => {
  const call = `{"name":"lookup","arguments":${A}}`
  const countToolCalls = (text: string) =>
    parseTextToolCalls(text, { model: 'x', messages: [], tools, sampling: {} }).length

  test.each([
    [`\`\`\`json\n${call}\n\`\`\``, 1],
    [`<tool_call>\n${call}\n</tool_call>\n<tool_call>${call}</tool_call>`, 2],
    [`[TOOL_CALLS][${call},${call}]`, 2],
    [`${call}\n${call}`, 2],
    [`{"tool_calls":[{"type":"function","function":${call}}]}`, 1],
    [`${call}\nis what I would send.`, 0],
    ['{"name":"other","arguments":{}}', 0],
    ['{"name":"lookup"}', 0],
    ['{"name":"lookup","description":"A tool","parameters":{}}', 0],
  ])('%j contains %d', (text, calls) => {
    expect(countToolCalls(text)).toBe(calls)
  })

  test('surrounding prose always makes the reply an answer', () => {
    const prose = fc.stringMatching(/^[A-Z][a-z ]{0,20}[.:\n]$/)
    fc.assert(
      fc.property(prose, (words) => countToolCalls(words + call) + countToolCalls(`${call}\n${words}`) === 0),
      seeded,
    )
  })
})

describe('for any input', () => {
  test('think tags parse the same way for any chunk boundaries', () => {
    const text = fc
      .array(fc.constantFrom('<think>', '</think>', '<', '</th', 'a', ' ', '\n'))
      .map((parts) => parts.join(''))
    const property = fc.property(fc.boolean(), text, fc.array(fc.nat()), (opens, rest, points) => {
      const whole = (opens ? '<think>' : '') + rest
      const received = { text: '', reasoning: '' }
      const splitter = new ThinkTagSplitter((type, chunk) => {
        received[type] += chunk
      })
      for (const chunk of splitAt(whole, points)) splitter.push(chunk)
      splitter.flush()
      const blocks = [...whole.matchAll(/\s*<think>(.*?)(?:<\/think>\s*|$)/gsy)]
      const answerIndex = blocks.map(([block]) => block).join('').length
      expect(received).toEqual({ reasoning: blocks.map(([, body]) => body).join(''), text: whole.slice(answerIndex) })
    })
    fc.assert(property, { ...seeded, numRuns: 500 })
  })

  test('arguments are the object that was sent, or a fault when incomplete', () => {
    const property = fc.property(fc.dictionary(fc.string(), fc.jsonValue()), fc.nat(), (input, point) => {
      const json = JSON.stringify(input)
      fc.pre(!/\d{16}|e\+/.test(json))
      expect(JSON.stringify(parseArguments(json))).toBe(JSON.stringify({ input }))
      expect(parseArguments(json.slice(0, 1 + (point % (json.length - 1))))).toEqual({
        input: {},
        fault: expect.any(String),
      })
    })
    fc.assert(property, seeded)
  })

  test('call ids are unique and portable', () => {
    const property = fc.property(fc.array(fc.oneof(fc.constantFrom('a', 'b'), fc.anything())), (proposed) => {
      const ids = proposed.map(createCallIdGenerator([]))
      return new Set(ids).size === ids.length && ids.every((id) => /^[\w-]{1,40}$/.test(id))
    })
    fc.assert(property, seeded)
  })

  test('tool names are portable and distinct', () => {
    const property = fc.property(fc.string({ unit: 'binary', maxLength: 90, size: 'max' }), (name) => {
      const [dotted, slashed] = [`${name}.`, `${name}/`].map(encodeToolName)
      return /^[A-Za-z_][\w-]{0,63}$/.test(encodeToolName(name)) && dotted !== slashed
    })
    fc.assert(property, seeded)
  })

  test('serialising changes only lone surrogates', () => {
    const text = fc.array(fc.constantFrom('\\', 'ud83d', '\ud83d', '\ude00', '"', 'é')).map((parts) => parts.join(''))
    fc.assert(
      fc.property(text, (value) => JSON.parse(toWellFormedJson(value)) === Buffer.from(value).toString()),
      seeded,
    )
  })

  test('calls parse the same way for any split of their arguments', async () => {
    let events: unknown[] = []
    const { callModel } = await connect('chat', () => ({ events }))
    const calls = fc.array(fc.tuple(fc.string({ unit: 'grapheme' }), fc.array(fc.nat())), {
      minLength: 1,
      maxLength: 4,
    })
    const property = fc.asyncProperty(calls, fc.constantFrom('own', 'zero', 'none'), async (sent, indexes) => {
      events = sent.flatMap(([word, points], position) => {
        const index = { own: position, zero: 0, none: undefined }[indexes]
        const fragments = splitAt(JSON.stringify({ word }), points).map((part) => buildCallChunk(index, _, _, part))
        return [buildCallChunk(index, `id${position}`, 'lookup', ''), ...fragments]
      })
      events.push(done)
      expect((await callModel({ tools })).content).toMatchObject(sent.map(([word]) => ({ input: { word } })))
    })
    await fc.assert(property, { ...seeded, numRuns: 50 })
  })
})
