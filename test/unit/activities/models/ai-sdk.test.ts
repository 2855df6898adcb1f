import { Readable } from 'node:stream'
import { AISdkAdapter, type AISdkLanguageModel } from '../../../../activities/models/ai-sdk-adapter'
import { appendReply, createModelCaller, getFailure, LOOKUP } from './support'

type Version = AISdkLanguageModel['specificationVersion']

function createModel(specificationVersion: Version, parts: () => Iterable<object> | AsyncIterable<object>) {
  const doStream = jest.fn(async (_options: any) => ({ stream: Readable.toWeb(Readable.from(parts())) }))
  return { doStream, adapter: AISdkAdapter({ specificationVersion, provider: 'vendor', modelId: 'x', doStream }) }
}

const partialDelta = { type: 'text-delta', id: '1', delta: 'Half' }

test.each<[Version, object]>([
  ['v2', { finishReason: 'tool-calls', usage: { inputTokens: 9, outputTokens: 4, cachedInputTokens: 2 } }],
  [
    'v4',
    {
      finishReason: { unified: 'tool-calls' },
      usage: { inputTokens: { total: 9, cacheRead: 2 }, outputTokens: { total: 4 } },
    },
  ],
])('a %s model calls a tool and gets its signed reasoning back', async (version, finish) => {
  const providerMetadata = { vendor: { signature: 'sig' } }
  const { adapter, doStream } = createModel(version, () => [
    { type: 'reasoning-start', id: '0' },
    { type: 'reasoning-delta', id: '0', delta: 'Hm' },
    { type: 'reasoning-end', id: '0', providerMetadata },
    { type: 'tool-input-delta', id: 'a', delta: '{"word"' },
    { type: 'tool-call', toolCallId: 'a', toolName: 'lookup', input: '{"word":"a"}' },
    { type: 'finish', ...finish },
  ])
  const callModel = createModelCaller({ adapter })
  const reply = await callModel({ tools: [LOOKUP] })
  expect(reply.usage).toEqual({ input_tokens: 9, output_tokens: 4, cache_read_tokens: 2 })
  await callModel({ tools: [LOOKUP], system: 'Be brief.', messages: appendReply(reply) })
  const ids = { toolCallId: 'a', toolName: 'lookup' }
  expect(doStream.mock.calls[1]![0].prompt).toEqual([
    { role: 'system', content: 'Be brief.' },
    { role: 'user', content: [{ type: 'text', text: 'Hello' }] },
    {
      role: 'assistant',
      content: [
        { type: 'reasoning', text: 'Hm', providerOptions: providerMetadata },
        { type: 'tool-call', ...ids, input: { word: 'a' } },
      ],
    },
    { role: 'tool', content: [{ type: 'tool-result', ...ids, output: { type: 'text', value: 'found' } }] },
  ])
})

test.each([
  [[partialDelta]],
  [[partialDelta, { type: 'finish', finishReason: 'unknown' }]],
  [[partialDelta, { type: 'error', error: 'Overloaded' }]],
])('%j is a retryable failure', async (parts) => {
  expect(await getFailure(createModelCaller(createModel('v2', () => parts))())).toMatchObject({
    kind: 'provider',
    retryable: true,
  })
})

test("a silent model is aborted at the agent's idle timeout", async () => {
  const { adapter, doStream } = createModel('v3', () => [])
  doStream.mockReturnValue(new Promise(() => {}))
  expect((await getFailure(createModelCaller({ adapter, idleTimeoutMs: 20 })())).code).toBe('MODEL_IDLE_TIMEOUT')
  expect(doStream.mock.calls[0]![0].abortSignal.aborted).toBe(true)
})

test('an API error is classified with key-like text redacted', async () => {
  const { adapter, doStream } = createModel('v3', () => [])
  const response = {
    statusCode: 429,
    responseHeaders: { 'retry-after': '3' },
    responseBody: 'Slow down, sk-canary0123456789',
  }
  doStream.mockRejectedValue(Object.assign(new Error('Too many requests'), response))
  const failure = await getFailure(createModelCaller({ adapter })())
  expect(failure).toMatchObject({ code: 'RATE_LIMITED', retryAfterMs: 3000 })
  expect(failure.message).toContain('Slow down, [redacted]')
})

test('a model id in place of a model is rejected', () => {
  expect(() => AISdkAdapter('openai/gpt' as never)).toThrow('language model object')
})
