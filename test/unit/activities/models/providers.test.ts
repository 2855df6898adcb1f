import { createServer } from 'node:http'
import type { AddressInfo } from 'node:net'
import type { ModelSettings, Sampling } from '../../../../activities/models/adapter'
import { resolveEndpoint } from '../../../../activities/models/endpoint'
import { PROVIDERS } from '../../../../activities/models/providers'
import type { JsonObject, LLMMessage, MediaSource } from '../../../../common/conversation/messages'
import type { Protocol } from '../../../support/model-server/types'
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
const call = { name: 'lookup', input: { word: 'a' } }

test.each<[ModelSettings, string]>([
  [{}, 'responses'],
  [{ api: 'chat' }, 'chat'],
  [{ baseURL: 'http://localhost:11434/v1' }, 'chat'],
  [{ baseURL: 'http://localhost:11434/v1', api: 'responses' }, 'responses'],
])('openai with %j uses the protocol %s', (settings, protocol) => {
  expect(resolveEndpoint('openai', PROVIDERS.openai!, { ...settings, apiKey: KEY }, {}).protocol).toBe(protocol)
})

test.each<[Protocol, ModelSettings, Sampling, object]>([
  ['chat', {}, { thinking: { effort: 'high' } }, { reasoning_effort: 'high' }],
  ['chat', {}, { thinking: { enabled: false } }, { reasoning_effort: 'none' }],
  ['chat', {}, { topK: 4, minP: 0.1, maxTokens: 9 }, { top_k: 4, min_p: 0.1, max_tokens: 9 }],
  ['chat', { provider: 'deepseek' }, { thinking: { enabled: false } }, { thinking: { type: 'disabled' } }],
  [
    'chat',
    { provider: 'deepseek' },
    { thinking: { effort: 'max' } },
    { thinking: { type: 'enabled' }, reasoning_effort: 'max' },
  ],
  ['responses', {}, { thinking: { budgetTokens: 1024 } }, { reasoning: { effort: 'low' }, store: false }],
  [
    'anthropic',
    { model: 'claude-haiku-4-5' },
    { thinking: { enabled: true } },
    { thinking: { budget_tokens: 1024 }, max_tokens: 5120 },
  ],
  [
    'anthropic',
    {},
    { thinking: { budgetTokens: 9000 }, maxTokens: 4000 },
    { thinking: { budget_tokens: 2000 }, max_tokens: 4000 },
  ],
  [
    'anthropic',
    { model: 'claude-opus-5-6' },
    { thinking: { effort: 'max' } },
    { thinking: { type: 'adaptive' }, output_config: { effort: 'max' } },
  ],
  [
    'anthropic',
    {},
    { parallelToolCalls: false },
    { tool_choice: { disable_parallel_tool_use: true }, max_tokens: 4096 },
  ],
  [
    'gemini',
    {},
    { thinking: { budgetTokens: 500, effort: 'low' } },
    { generationConfig: { thinkingConfig: { thinkingBudget: 500 } } },
  ],
  ['gemini', {}, { thinking: { effort: 'low' } }, { generationConfig: { thinkingConfig: { thinkingLevel: 'LOW' } } }],
  [
    'bedrock',
    { model: 'us.anthropic.claude-haiku-4-5-v1:0' },
    { thinking: { budgetTokens: 2000 } },
    { additionalModelRequestFields: { thinking: { budget_tokens: 2000 } } },
  ],
])('%s %j maps %j', async (protocol, settings, sampling, fields) => {
  const { callModel, server } = await connect(protocol, () => 'Fine', settings)
  await callModel({ sampling, tools })
  expect(server.requests[0]!.body).toMatchObject(fields)
})

test.each(['anthropic', 'bedrock'] as const)("%s enables Claude's prompt caching by default", async (protocol) => {
  const { callModel, server, settings } = await connect(protocol, () => 'Fine', { model: 'claude-opus-5-6' })
  await callModel({ system: 'Be brief.' })
  await createModelCaller({ ...settings, promptCaching: false })({ system: 'Be brief.' })
  expect(server.requests.map(({ body }) => JSON.stringify(body).match(/cache_control|cachePoint/g)?.length)).toEqual([
    2,
    undefined,
  ])
})

test.each([
  ['stream_options', "Unknown field 'stream_options'"],
  ['max_tokens', "'max_tokens' is not supported with this model. Use 'max_completion_tokens' instead."],
])('stops sending %s after a server rejects it', async (field, error) => {
  const { callModel, server } = await connect('chat', ({ body }) => (field in body ? { status: 400, error } : 'Fine'))
  const request = { sampling: { maxTokens: 50 } }
  expect(await getFailure(callModel(request))).toMatchObject({ code: 'FEATURE_REFUSED', retryable: true })
  await callModel(request)
  expect(server.requests[1]!.maxTokens).toBe(50)
})

test.each<[string, JsonObject]>([
  ['an optional field', { type: 'object', properties: { n: { type: 'number' } } }],
  ['a map', { type: 'object', additionalProperties: { type: 'number' } }],
])('a schema with %s is sent to OpenAI unchanged and non-strict', async (_name, schema) => {
  const { callModel, server } = await connect('responses', () => '{}')
  await callModel({ responseSchema: { name: 'answer', schema } })
  expect(server.requests[0]!.body.text.format).toEqual({ type: 'json_schema', name: 'answer', schema, strict: false })
})

test('no response schema is requested if it would empty a map or disable tools', async () => {
  const claude = await connect('anthropic', () => '{}')
  await claude.callModel({ responseSchema: { name: 'a', schema: { type: 'object', additionalProperties: true } } })
  const local = await connect('chat', () => '{}')
  await local.callModel({ tools, responseSchema: { name: 'a', schema: LOOKUP.inputSchema } })
  expect([claude, local].map(({ server }) => server.requests[0]!.schema)).toEqual([undefined, undefined])
})

test('Claude gets interleaved and redacted thinking back unchanged and in order', async () => {
  const content = [
    { type: 'thinking', thinking: '', signature: 'first' },
    { type: 'tool_use', id: 'a', ...call },
    { type: 'redacted_thinking', data: 'hidden' },
    { type: 'thinking', thinking: ' More\n', signature: 'second' },
    { type: 'tool_use', id: 'b', ...call },
  ]
  const events = [
    ...content.map((content_block, index) => ({ type: 'content_block_start', index, content_block })),
    { type: 'message_delta', delta: { stop_reason: 'tool_use' } },
    { type: 'message_stop' },
  ]
  const { callModel, server } = await connect('anthropic', () => ({ events }))
  await callModel({ tools, messages: appendReply(await callModel({ tools })) })
  expect(server.requests[1]!.body.messages[1].content).toEqual(content)
})

test('OpenAI gets the phase of each message back', async () => {
  const output = [{ type: 'message', phase: 'commentary', content: [{ type: 'output_text', text: 'Looking' }] }]
  const events = [{ type: 'response.completed', response: { output } }]
  const { callModel, server } = await connect('responses', () => ({ events }))
  await callModel({ messages: appendReply(await callModel()) })
  expect(server.requests[1]!.body.input[1]).toMatchObject({ content: 'Looking', phase: 'commentary' })
})

test.each([
  ['chat', (body: any) => body.messages[1].tool_calls.map((c: any) => c.extra_content?.google.thought_signature)],
  ['gemini', (body: any) => body.contents[1].parts.map((part: any) => part.thoughtSignature)],
] as const)(
  '%s returns a signature on its original call, only to the model that issued it',
  async (protocol, signatures) => {
    const { callModel, server } = await connect(protocol, () => ({ calls: [{ ...call, signature: 'c2ln' }, call] }))
    const messages = appendReply(await callModel({ tools }))
    await callModel({ tools, messages })
    await callModel({ tools, messages, model: 'another' })
    expect(signatures(server.requests[1]!.body)).toEqual(['c2ln', undefined])
    expect(JSON.stringify(server.requests[2]!.body)).not.toContain('c2ln')
  },
)

test('DeepSeek gets reasoning_content on every turn that called a tool', async () => {
  const script = ({ turn }: { turn: number }) => ({
    reasoning: turn === 1 ? undefined : { text: `Step ${turn}` },
    calls: [call],
  })
  const { callModel, server } = await connect('chat', script, { provider: 'deepseek' })
  let messages = [buildUserMessage('Hello')]
  for (let turn = 0; turn < 4; turn++) messages = appendReply(await callModel({ tools, messages }), messages)
  const replies = server.requests[3]!.body.messages.filter(({ role }: LLMMessage) => role === 'assistant')
  expect(replies.map((reply: any) => reply.reasoning_content)).toEqual(['Step 0', '', 'Step 2'])
})

test.each<[Protocol, MediaSource]>([
  ['chat', { type: 'url', url: 'https://files.example/a.pdf' }],
  ['bedrock', { type: 'url', url: 'https://files.example/a.pdf' }],
  ['anthropic', { type: 'base64', media_type: 'application/zip', data: 'AAAA' }],
])('%s rejects the file %j before any request', async (protocol, source) => {
  const { callModel, server } = await connect(protocol, () => 'Unreached')
  const failure = await getFailure(
    callModel({ messages: [{ role: 'user', content: [{ type: 'file', filename: 'a', source }] }] }),
  )
  expect(failure).toMatchObject({ code: 'UNSUPPORTED_CONTENT', retryable: false })
  expect(server.requests).toEqual([])
})

test('an old message is not converted again', async () => {
  const { callModel, server } = await connect('chat', () => 'Fine')
  const text = jest.fn(() => 'Old')
  const old = buildUserMessage('')
  Object.defineProperty(old.content[0], 'text', { get: text, enumerable: true })
  const reply = await callModel({ messages: [old] })
  text.mockClear()
  await callModel({ messages: [old, ...appendReply(reply, [])] })
  expect(text).not.toHaveBeenCalled()
  expect(server.requests[1]!.prompt).toBe('Old')
})

test('Azure addresses a deployment, or its v1 API', async () => {
  const server = await startServer(() => 'Fine')
  const env = { AZURE_OPENAI_ENDPOINT: `${server.url}/`, AZURE_OPENAI_API_KEY: KEY }
  await createModelCaller({ model: 'azure-openai/mine' }, env)()
  await createModelCaller(
    { model: 'azure-openai/mine' },
    { ...env, AZURE_OPENAI_DEPLOYMENT: 'd', AZURE_OPENAI_API_VERSION: 'v' },
  )()
  await createModelCaller({ model: 'azure-openai/mine', api: 'responses' }, env)()
  expect(server.requests.map(({ path }) => path)).toEqual([
    '/openai/deployments/mine/chat/completions?api-version=2024-10-21',
    '/openai/deployments/d/chat/completions?api-version=v',
    '/openai/v1/responses',
  ])
  expect(server.requests[0]!.headers['api-key']).toBe(KEY)
  expect(server.requests[0]!.headers.authorization).toBeUndefined()
})

test('Bedrock signs with AWS credentials only for the URL set in the same environment', async () => {
  const [paired, other] = [await startServer(() => 'Fine'), await startServer(() => 'Fine')]
  const env = { AWS_REGION: 'us-east-1', AWS_ENDPOINT_URL_BEDROCK_RUNTIME: paired.url }
  const signing = { ...env, AWS_ACCESS_KEY_ID: 'made-up-id', AWS_SECRET_ACCESS_KEY: KEY }
  await createModelCaller({ model: 'bedrock/a.b:0' }, signing)()
  await createModelCaller({ model: 'bedrock/a.b:0', baseURL: other.url }, signing)()
  expect(paired.requests[0]!.model).toBe('a.b:0')
  expect(paired.requests[0]!.headers.authorization).toMatch(/^AWS4-HMAC-SHA256 Credential=made-up-id.*[=;]host;/)
  expect(JSON.stringify(other.requests[0]!.headers)).not.toContain('made-up-id')
})

test('Copilot exchanges its token once, subject to the egress policy', async () => {
  const api = await startServer(({ turn }) => (turn === 0 ? 'Fine' : { status: 401, error: 'Bad short-lived-token' }))
  const exchanges: unknown[] = []
  const github = createServer((request, response) => {
    exchanges.push(request.headers.authorization)
    response.end(
      JSON.stringify({ token: 'short-lived-token', expires_at: Date.now() / 1000 + 1800, endpoints: { api: api.url } }),
    )
  })
  await new Promise<void>((resolve) => github.listen(0, '127.0.0.1', resolve))
  const GITHUB_API_URL = `http://127.0.0.1:${(github.address() as AddressInfo).port}`
  const createCopilotCaller = (...allowedOrigins: string[]) =>
    createModelCaller(
      { model: 'copilot/x', egressPolicies: [{ mode: 'allowlist', allowedOrigins }] },
      { GITHUB_TOKEN: KEY, GITHUB_API_URL },
    )
  try {
    expect((await getFailure(createCopilotCaller(api.url)())).code).toBe('EGRESS_POLICY_DENIED')
    expect(exchanges).toEqual([])
    expect((await getFailure(createCopilotCaller(GITHUB_API_URL)())).code).toBe('EGRESS_POLICY_DENIED')
    expect(api.requests).toEqual([])
    const callModel = createCopilotCaller(api.url, GITHUB_API_URL)
    expect((await getFailure(callModel({ messages: appendReply(await callModel()) }))).message).toContain(
      'Bad [redacted]',
    )
    expect(exchanges).toEqual([`token ${KEY}`])
    expect(api.requests[0]!.headers.authorization).toBe('Bearer short-lived-token')
  } finally {
    github.close().closeAllConnections()
  }
})
