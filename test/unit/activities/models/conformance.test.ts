import { getText, type LLMMessage } from '../../../../common/conversation/messages'
import {
  appendReply,
  buildUserMessage,
  connect,
  createModelCaller,
  getFailure,
  KEY,
  LOOKUP,
  startServer,
} from './support'

const tools = [LOOKUP]
const buildLookupCall = (word: string) => ({ name: 'lookup', input: { word } })

describe.each(['chat', 'responses', 'anthropic', 'gemini', 'bedrock'] as const)('%s', (protocol) => {
  test('streams an answer and reports its usage', async () => {
    const usage = { input_tokens: 120, output_tokens: 7, cache_read_tokens: 100 }
    const { callModel, server, settings } = await connect(protocol, () => ({ text: ['Hel', 'lo ', '世界 🌍'], usage }))
    const deltas: string[] = []
    const reply = await callModel(
      { system: 'Be brief.', sampling: { maxTokens: 99 } },
      { onDelta: ({ text }) => deltas.push(text) },
    )
    expect(reply).toEqual({ content: [{ type: 'text', text: 'Hello 世界 🌍' }], stop: 'end', usage })
    expect(deltas).toEqual(['Hel', 'lo ', '世界 🌍'])
    expect(server.requests).toMatchObject([
      { protocol, model: settings.model, system: 'Be brief.', prompt: 'Hello', maxTokens: 99 },
    ])
    expect(JSON.stringify(server.requests[0]!.headers)).toContain(KEY)
  })

  test('preserves the order of parallel calls and their results', async () => {
    const { callModel, server } = await connect(protocol, ({ turn }) =>
      turn === 0 ? { text: 'Looking.', calls: [buildLookupCall('a'), buildLookupCall('b')] } : 'Done',
    )
    const reply = await callModel({ tools })
    expect(reply.content).toMatchObject([{ text: 'Looking.' }, buildLookupCall('a'), buildLookupCall('b')])
    await callModel({ tools, messages: appendReply(reply) })
    expect(server.requests[1]).toMatchObject({
      turn: 1,
      tools: ['lookup'],
      results: [
        { id: 'call_0_0', content: 'found' },
        { id: 'call_0_1', content: 'found' },
      ],
    })
  })

  test('replaces call ids that are missing, repeated or not portable', async () => {
    const calls = ['same', 'same', '', 'functions.lookup:0', 'x'.repeat(90)].map((id) => ({
      ...buildLookupCall(id),
      id,
    }))
    const { callModel, server } = await connect(protocol, () => ({ calls }))
    const once = appendReply(await callModel({ tools }))
    await callModel({ tools, messages: appendReply(await callModel({ tools, messages: once }), once) })
    expect(server.requests.map(({ results }) => results.length)).toEqual([0, 5, 5])
  })

  test('marks non-object arguments as a fault without invalidating the history', async () => {
    const broken = protocol === 'gemini' ? [] : ['{"word": "unclosed']
    const calls = [...broken, '[1, 2]', '{"word":"ok"}'].map((rawArguments) => ({ name: 'lookup', rawArguments }))
    const { callModel, server } = await connect(protocol, () => ({ calls }))
    const reply = await callModel({ tools })
    expect(reply.content).toMatchObject([
      ...broken.map(() => ({ input: {}, fault: expect.stringContaining('not valid JSON') })),
      { input: {}, fault: expect.stringContaining('must be a JSON object') },
      { input: { word: 'ok' } },
    ])
    expect(reply.content.at(-1)).not.toHaveProperty('fault')
    await callModel({ tools, messages: appendReply(reply) })
    expect(server.requests).toHaveLength(2)
  })

  test('marks only the call that the token limit truncated as a fault', async () => {
    const { callModel } = await connect(protocol, () => ({
      calls: [buildLookupCall('a'), buildLookupCall('b')],
      stop: 'max_tokens',
    }))
    const { content, stop } = await callModel({ tools })
    expect(stop).toBe('max_tokens')
    expect(content[0]).not.toHaveProperty('fault')
    expect(content[1]).toMatchObject({ input: {}, fault: expect.stringContaining('token limit') })
  })

  test('reports a refusal without running its calls', async () => {
    const { callModel } = await connect(protocol, () => ({ calls: [buildLookupCall('a')], stop: 'refusal' }))
    expect(await callModel({ tools })).toMatchObject({ stop: 'refusal', content: [{ fault: expect.any(String) }] })
  })

  test('maps tool names that the provider would reject', async () => {
    const odd = ['files.read', 'files/read', 'n'.repeat(100)].map((name) => ({ ...LOOKUP, name }))
    const { callModel } = await connect(protocol, (request) => ({
      calls: [...request.tools, 'made up!'].map((name) => ({ name })),
    }))
    const reply = await callModel({ tools: odd })
    expect(reply.content).toMatchObject([...odd.map(({ name }) => ({ name })), { name: 'made up!' }])
    await callModel({ tools: odd, messages: appendReply(reply) })
  })

  test('sends nothing empty or ill-formed', async () => {
    const { callModel, server } = await connect(protocol, () => 'Fine')
    const messages: LLMMessage[] = [
      buildUserMessage('Half \ud83d of \\ud83d'),
      { role: 'assistant', content: [] },
      buildUserMessage('Again'),
      {
        role: 'assistant',
        content: [
          { type: 'text', text: ' \n' },
          { type: 'tool_use', id: 'a', ...buildLookupCall('a') },
        ],
      },
      {
        role: 'user',
        content: [
          { type: 'text', text: 'Note' },
          { type: 'tool_result', tool_use_id: 'a', content: '', is_error: true },
        ],
      },
    ]
    await callModel({ messages })
    expect(server.requests[0]!.prompt).toContain('Half \ufffd of \\ud83d')
    expect(server.requests[0]).toMatchObject({ lastUser: 'Note', results: [{ content: '(no output)' }] })
  })

  test.each([
    ['close', 'INCOMPLETE_REPLY'],
    ['drop', 'CONNECTION_FAILED'],
    ['error-event', 'PROVIDER_UNAVAILABLE'],
    ['stall', 'MODEL_IDLE_TIMEOUT'],
  ] as const)('a stream that ends in a %s is a retryable failure', async (fault, code) => {
    const settings = fault === 'stall' ? { idleTimeoutMs: 400 } : {}
    const { callModel, server } = await connect(
      protocol,
      () => ({ text: 'Half an', calls: [buildLookupCall('a')], fault }),
      settings,
    )
    expect(await getFailure(callModel({ tools }))).toMatchObject({ code, retryable: true })
    expect(server.requests).toHaveLength(1)
    await server.requests[0]!.closed
  })

  test('a slow stream does not time out while chunks keep arriving', async () => {
    const text = Array.from('abcdefghijkl')
    const { callModel } = await connect(protocol, () => ({ text, chunkDelayMs: 50 }), { idleTimeoutMs: 500 })
    expect(getText((await callModel()).content)).toBe('abcdefghijkl')
  })

  test('missing response headers cause a timeout that names its setting', async () => {
    const { callModel } = await connect(protocol, () => ({ text: 'Late', delayMs: 60_000 }), { idleTimeoutMs: 50 })
    expect(await getFailure(callModel())).toMatchObject({
      kind: 'timeout',
      message: expect.stringContaining('idleTimeoutMs'),
    })
  })

  test('an abort rejects with its reason and closes the connection', async () => {
    const { callModel, server } = await connect(protocol, () => ({ text: 'Half', fault: 'stall' }))
    const controller = new AbortController()
    const reason = new Error('Stopped')
    await expect(callModel({}, { signal: controller.signal, onDelta: () => controller.abort(reason) })).rejects.toBe(
      reason,
    )
    await server.requests[0]!.closed
    await expect(callModel({}, { signal: controller.signal })).rejects.toBe(reason)
    expect(server.requests).toHaveLength(1)
  })

  test('estimates usage that the server omits', async () => {
    const { callModel } = await connect(protocol, () => ({ text: 'x'.repeat(400), usage: null }))
    const { usage } = await callModel({ messages: [buildUserMessage('y'.repeat(3998))] })
    expect(usage).toEqual({ input_tokens: 1000, output_tokens: 100, estimated: true })
  })

  test('reports a 503 with its retry delay after one request', async () => {
    const { callModel, server, settings } = await connect(protocol, () => ({
      status: 503,
      headers: { 'retry-after': '2' },
    }))
    expect(await getFailure(callModel())).toMatchObject({
      kind: 'provider',
      provider: settings.provider,
      httpStatus: 503,
      retryable: true,
      retryAfterMs: 2000,
    })
    expect(server.requests).toHaveLength(1)
  })

  test('keeps an echoed key out of a bounded error', async () => {
    const { callModel } = await connect(protocol, () => ({ status: 401, error: `Bad key ${KEY} `.repeat(5000) }))
    const failure = await getFailure(callModel())
    expect(failure).toMatchObject({ code: 'AUTHENTICATION_FAILED', retryable: false })
    expect(failure.message).toMatch(/Bad key \[redacted\].*Check apiKey/)
    expect(failure.message).not.toContain('canary')
    expect(failure.message.length).toBeLessThan(1000)
  })

  test('returns signed reasoning to its issuer and to no other', async () => {
    const script = () => ({ reasoning: { text: 'Let me think', signature: 'c2lnbmVk' }, calls: [buildLookupCall('a')] })
    const { callModel, server, settings } = await connect(protocol, script)
    const reply = await callModel({ tools })
    expect(reply.content[0]).toMatchObject({ type: 'reasoning', text: 'Let me think' })
    const messages = appendReply(reply)
    await callModel({ tools, messages })
    expect(JSON.stringify(server.requests[1]!.body)).toMatch(/(?=.*Let me think)(?=.*c2lnbmVk)/)

    const other = await startServer(script)
    await createModelCaller({ ...settings, baseURL: other.url })({ tools, messages })
    await createModelCaller({ ...settings, baseURL: other.url, preserveReasoningAsText: true })({ tools, messages })
    const [dropped, inlined] = other.requests.map(({ body }) => JSON.stringify(body))
    expect(dropped).not.toMatch(/Let me think|c2lnbmVk/)
    expect(inlined).toContain('<thinking>Let me think</thinking>')
    expect(inlined).not.toContain('c2lnbmVk')
  })

  test('stops sending signatures that the server no longer accepts', async () => {
    const { callModel } = await connect(protocol, ({ body }) =>
      JSON.stringify(body).includes('c2lnbmVk')
        ? { status: 400, error: 'Invalid `signature` in `thinking` block' }
        : { reasoning: { text: 'Hm', signature: 'c2lnbmVk' }, text: 'Fine' },
    )
    const messages = appendReply(await callModel())
    expect(await getFailure(callModel({ messages }))).toMatchObject({ code: 'FEATURE_REFUSED', retryable: true })
    expect((await callModel({ messages })).stop).toBe('end')
  })

  const schema = { type: 'object', properties: { n: { type: 'integer', minimum: 1 } }, required: ['n'] }

  test('requests a response schema until the server rejects it', async () => {
    const { callModel, server } = await connect(protocol, (request) =>
      request.schema ? { status: 400, error: 'response_format is not supported' } : '{"n":1}',
    )
    const request = { responseSchema: { name: 'the answer', schema } }
    expect(await getFailure(callModel(request))).toMatchObject({
      code: 'FEATURE_REFUSED',
      retryable: true,
      retryAfterMs: 0,
    })
    expect(server.requests[0]!.schema).toMatchObject({ properties: { n: { type: 'integer' } } })
    expect(getText((await callModel(request)).content)).toBe('{"n":1}')
  })

  test('a printed call is an error unless recovery is enabled, and a quoted one is an answer', async () => {
    const printed = '{"name": "lookup", "arguments": {"word": "a"}}'
    const { callModel, settings } = await connect(protocol, ({ prompt }) =>
      prompt === 'Hello' ? printed : `Send ${printed}`,
    )
    expect(await getFailure(callModel({ tools }))).toMatchObject({ code: 'TOOL_CALL_AS_TEXT', retryable: false })
    const recovering = createModelCaller({ ...settings, recoverTextToolCalls: true })
    expect((await recovering({ tools })).content).toMatchObject([{ type: 'tool_use', ...buildLookupCall('a') }])
    expect((await recovering({ tools, messages: [buildUserMessage('How?')] })).content).toMatchObject([
      { type: 'text' },
    ])
  })

  test('sends images, PDFs and text files', async () => {
    const { callModel, server } = await connect(protocol, () => 'Seen')
    const buildSource = (media_type: string, text: string) => ({
      type: 'base64' as const,
      media_type,
      data: btoa(text),
    })
    const content = [
      { type: 'image' as const, source: buildSource('image/png', 'a picture') },
      { type: 'file' as const, filename: 'a.pdf', source: buildSource('application/pdf', 'a document') },
      { type: 'file' as const, filename: 'b.csv', source: buildSource('text/csv', 'x,y') },
    ]
    await callModel({ messages: [{ role: 'user', content }] })
    const { body, prompt } = server.requests[0]!
    expect(JSON.stringify(body)).toContain(btoa('a picture'))
    expect(JSON.stringify(body)).toContain(btoa('a document'))
    expect(prompt).toBe('<file name="b.csv">\nx,y\n</file>')
  })

  test('extraBody overrides other fields', async () => {
    const { callModel, server } = await connect(protocol, () => 'Fine')
    await callModel({ sampling: { temperature: 1, extraBody: { temperature: 0.25 } } })
    const { body } = server.requests[0]!
    expect((body.additionalModelRequestFields ?? body).temperature).toBe(0.25)
  })

  test('never follows a redirect', async () => {
    const target = await startServer(() => 'Reached')
    const redirect = ({ path }: { path: string }) => ({ status: 307, headers: { location: target.url + path } })
    const { callModel, settings } = await connect(protocol, redirect)
    expect(await getFailure(callModel())).toMatchObject({ code: 'REDIRECT_REFUSED', retryable: false })
    const offline = createModelCaller({ ...settings, egressPolicies: [{ mode: 'offline' }] })
    expect(await getFailure(offline())).toMatchObject({ code: 'EGRESS_POLICY_DENIED', retryable: false })
    expect(target.requests).toEqual([])
  })
})

test.each(['anthropic', 'bedrock'] as const)(
  '%s gets no signature from before a rewrite of the context',
  async (protocol) => {
    const signatures = ['Zmlyc3Q=', 'c2Vjb25k', 'dGhpcmQ=']
    const { callModel, server } = await connect(protocol, () => ({
      reasoning: { text: 'Hm', signature: signatures[server.requests.length - 1]! },
      text: 'Fine',
    }))
    const rewritten = appendReply(await callModel())
    const messages = appendReply(await callModel({ messages: rewritten }), rewritten)
    await callModel({ messages, rewrittenThrough: rewritten.length })
    const sent = JSON.stringify(server.requests[2]!.body)
    expect(signatures.map((signature) => sent.includes(signature))).toEqual([false, true, false])
  },
)
