import { z } from 'zod'
import { buildCall, buildDecision, collect, getTaskTitle, useEngine, waitForApprovals } from '../../support/harness'

const setUp = useEngine()

describe('a failing model call', () => {
  test.each([
    ['a 503', { status: 503 }, 3, 'PROVIDER_UNAVAILABLE'],
    ['a 401', { status: 401 }, 1, 'AUTHENTICATION_FAILED'],
    [
      'a context overflow',
      { status: 400, error: { code: 'context_length_exceeded', message: 'Too long' } },
      1,
      'CONTEXT_LENGTH_EXCEEDED',
    ],
    ['a wait of nine days', { status: 429, headers: { 'retry-after': `${9 * 86_400}` } }, 1, 'QUOTA_EXHAUSTED'],
  ])('with %s uses the expected number of its three attempts', async (_name, reply, requests, code) => {
    const t = await setUp(() => reply)
    expect((await t.createFermata().runAgent({ name: 'a', maxModelAttempts: 3 }, 'Go.')).errorInfo?.code).toBe(code)
    expect(t.model.requests).toHaveLength(requests)
  })

  test('never returns a partial answer as the result', async () => {
    const faults = ['close', 'error-event', 'stall', 'drop']
    const t = await setUp(() => (faults.length > 0 ? { text: 'Half an', fault: faults.shift() } : 'A whole answer.'))
    const result = await t.createFermata().runAgent({ name: 'a', idleTimeoutMs: 1000 }, 'Go.')
    expect([result.output, result.messages.length, t.model.requests.length]).toEqual(['A whole answer.', 2, 5])
  })

  test("delays its own and its siblings' calls by the server's Retry-After", async () => {
    const times: Record<string, number> = {}
    const t = await setUp((request) => {
      const key = `${getTaskTitle(request)}${request.turn}`
      const isFirst = !(key in times)
      times[key] = Date.now()
      if (key !== 'limited0') return request.turn === 0 ? { calls: [buildCall('peek', 'p', { ms: 1000 })] } : 'ok'
      if (isFirst) times.refused = Date.now()
      return isFirst ? { status: 429, headers: { 'retry-after': '3' } } : 'ok'
    })
    const { fermata, team } = t.createLocalTeam()
    expect((await fermata.runTasks(team, [{ title: 'sibling' }, { title: 'limited' }])).success).toBe(true)
    expect(Math.min(times.limited0, times.sibling1) - times.refused).toBeGreaterThanOrEqual(2990)
  })
})

test('malformed arguments run no tool and leave the transcript valid', async () => {
  const t = await setUp(({ turn }) =>
    turn < 3 ? { calls: [{ name: 'write', rawArguments: ['{"id": "a', '[1]', '{"id": "c"}'][turn] }] } : 'ok',
  )
  const result = await t.createFermata().runAgent(t.buildOpsTeam().agents[0], 'Go.')
  expect(result.toolCalls.map(({ isError }) => isError)).toEqual([true, true, false])
  expect([t.listEffectIds(), t.model.refusals]).toEqual([['c'], []])
})

test('a custom adapter that returns invalid data or ignores its signal cannot hang or corrupt a run', async () => {
  const fermata = (await setUp(() => '')).createFermata()
  const executeRun = (chat) =>
    fermata.runAgent({ name: 'a', adapter: { name: 'mine', chat }, callTimeoutMs: 100, maxModelAttempts: 1 }, 'Go.')
  expect((await executeRun(async () => ({ content: 'hello' }))).errorInfo?.code).toBe('INVALID_REPLY')
  expect((await executeRun(() => new Promise(() => {}))).errorInfo?.code).toBe('LLM_CALL_TIMEOUT')
})

test('text before an unmatched closing reasoning tag is excluded from the output', async () => {
  const t = await setUp(() => ({ text: ['{"total": 41}\n', '</think>\n\n', '{"total": 42}'] }))
  const result = await t.createFermata().runAgent({ name: 'a', outputSchema: z.object({ total: z.number() }) }, 'Go.')
  expect([result.output, result.structured]).toEqual(['{"total": 42}', { total: 42 }])
})

test.each([
  ['two candidates', '{"total": 41} No, it is {"total": 42}', 'exactly one'],
  ['an inexact integer', '{"total": 1234567890123456789}', 'as a string'],
])('a structured answer with %s goes back to the model', async (_name, reply, correction) => {
  const t = await setUp(({ turn }) => (turn === 0 ? reply : '{"total": 42}'))
  const result = await t.createFermata().runAgent({ name: 'a', outputSchema: z.object({ total: z.number() }) }, 'Go.')
  expect(result.structured).toEqual({ total: 42 })
  expect(t.model.requests[1].lastUser).toContain(correction)
})

test('an inexact integer from a custom adapter invalidates its call', async () => {
  const t = await setUp(() => '')
  const use = { type: 'tool_use', id: 'c', name: 'write', input: { id: 'a', row: 2 ** 60 } }
  const chat = async ({ messages }): Promise<any> => ({
    content: [messages.length === 1 ? use : { type: 'text', text: 'ok' }],
    stop: 'end',
    usage: { input_tokens: 1, output_tokens: 1 },
  })
  const result = await t
    .createFermata()
    .runAgent({ ...t.buildOpsTeam().agents[0], adapter: { name: 'mine', chat } }, 'Go.')
  expect(result.toolCalls).toMatchObject([{ isError: true, output: expect.stringContaining('"row"') }])
  expect(t.listEffectIds()).toEqual([])
})

test('a truncated prompt fails the run with its usage counted', async () => {
  const t = await setUp(() => ({ calls: [buildCall('write', 'a')], usage: { input_tokens: 4096 } }))
  const handle = await t.createFermata().startAgent(t.buildOpsTeam().agents[0], 'word '.repeat(10_000))
  const result = await handle.result()
  expect(result.errorInfo).toMatchObject({
    code: 'CONTEXT_LENGTH_EXCEEDED',
    retryable: false,
    message: expect.stringContaining('contextWindow'),
  })
  expect(result.tokenUsage).toEqual({ input_tokens: 4096, output_tokens: 5 })
  expect([t.model.requests.length, result.messages.length, t.listEffectIds()]).toEqual([1, 1, []])
  expect((await handle.verify()).failures).toEqual([])
})

test("a sliding window keeps a later prompt, a message and a reviewer's reason", async () => {
  let turn = 0
  const t = await setUp(() => (++turn < 6 ? { calls: [buildCall(turn === 2 ? 'pay' : 'peek', `${turn}`)] } : 'Done.'))
  const agent = { ...t.buildOpsTeam().agents[0], contextStrategy: { type: 'sliding-window', maxTurns: 1 } }
  const messages: any = [
    { role: 'user', content: 'First question.' },
    { role: 'assistant', content: 'First answer.' },
    { role: 'user', content: 'Second question.' },
  ]
  const handle = await t.createFermata().startAgent(agent, messages, { requireApproval: { tools: ['pay'] } })
  const [request] = await waitForApprovals(handle)
  await handle.send(agent.name, 'Use euros.')
  await handle.decide(buildDecision(request, 'reject', { reason: 'Wrong account.' }))
  expect((await handle.result()).output).toBe('Done.')
  const last = t.model.requests.at(-1)
  expect(JSON.stringify(last?.body.messages)).toMatch(/Second question.*Wrong account.*Use euros/)
  expect([last?.turn, t.model.refusals, (await handle.verify()).failures]).toEqual([1, [], []])
})

describe('modelRouting', () => {
  const plan = JSON.stringify([
    { title: 'first', priority: 'critical' },
    { title: 'second', dependsOn: ['first'] },
    { title: 'third', role: 'review' },
  ])
  const respond = ({ prompt, model }) =>
    model.startsWith('down')
      ? { status: 429, headers: { 'retry-after': '600' } }
      : prompt.startsWith('Plan')
        ? plan
        : 'ok'

  test('uses the first matching rule, with immediate fallback in every phase', async () => {
    const t = await setUp(respond)
    const rules = [
      {
        match: { phase: 'coordinator' },
        route: { model: 'down-1', fallback: [{ model: 'down-2' }, { model: 'planner' }] },
      },
      { match: { phase: 'synthesis' }, route: { model: 'down-1', fallback: [{ model: 'writer' }] } },
      { match: { taskPriority: 'critical', leaf: false }, route: { model: 'down-3', fallback: [{ model: 'big' }] } },
      { match: { agent: 'operator', hasDependencies: true }, route: { model: 'small' } },
    ] as any
    const { fermata, team } = t.createLocalTeam({ maxConcurrency: 1 })
    expect((await fermata.runTeam(team, 'Go.', { mode: 'team', modelRouting: { rules } })).success).toBe(true)
    expect(t.model.requests.map(({ model }) => model)).toEqual([
      'down-1',
      'down-2',
      'planner',
      'down-3',
      'big',
      'test',
      'small',
      'writer',
    ])
  })

  test("sends another host neither the agent's key nor its signed reasoning", async () => {
    const other = await setUp(() => 'From the fallback.')
    const t = await setUp(({ turn }) =>
      turn === 0 ? { calls: [{ ...buildCall('peek', 'p'), signature: 'signed-by-first' }] } : { status: 503 },
    )
    const rules = [
      { match: {}, route: { model: 'first', fallback: [{ model: 'second', baseURL: other.model.baseURL }] } },
    ]
    expect(
      (await t.createFermata({ modelRouting: { rules } }).runAgent(t.buildOpsTeam().agents[0], 'Go.')).output,
    ).toBe('From the fallback.')
    expect(JSON.stringify(t.model.requests[1].body)).toContain('signed-by-first')
    const [{ headers, body }] = other.model.requests
    expect(JSON.stringify([headers, body])).not.toMatch(/signed-by-first|canary/)
  })
})

test('signed reasoning is sent back unchanged after migration to another process', async () => {
  const t = await setUp(({ turn }) =>
    turn === 0
      ? { reasoning: { text: 'Think é', signature: 'sig-1' }, calls: [buildCall('peek', 'a'), buildCall('pay', 'b')] }
      : 'ok',
  )
  const agent = { ...t.buildOpsTeam().agents[0], provider: 'anthropic', model: 'claude', baseURL: t.model.url }
  const first = t.createFermata()
  const handle = await first.startAgent(agent, 'Go.', { requireApproval: { tools: 'consequential' } })
  const [request] = await waitForApprovals(handle)
  await first.close()
  const second = t.createFermata()
  await second.getRun(handle.id).decide(buildDecision(request))
  await second.restore(agent, { runId: handle.id })
  expect(t.model.requests[1].body.messages[1].content).toMatchObject([
    { type: 'thinking', thinking: 'Think é', signature: 'sig-1' },
    { name: 'peek' },
    { name: 'pay' },
  ])
})

test("a run's egressPolicy can only narrow the orchestrator's", async () => {
  const t = await setUp(() => 'ok')
  const fermata = t.createFermata({ egressPolicy: { mode: 'offline' } })
  const buildAllowlist = (origin) => ({ egressPolicy: { mode: 'allowlist' as const, allowedOrigins: [origin] } })
  expect((await fermata.runAgent({ name: 'a' }, 'Go.', buildAllowlist(t.model.url))).success).toBe(true)

  const handle = await fermata.startAgent({ name: 'a' }, 'Go.', buildAllowlist('http://localhost:1'))
  expect(await handle.result()).toMatchObject({
    status: { code: 'rejected' },
    errorInfo: { code: 'EGRESS_POLICY_DENIED' },
  })
  expect((await collect(handle.events())).map(({ type }) => type)).not.toContain('task_retry')
  expect(t.model.requests).toHaveLength(1)
  expect(() => t.createLocalTeam({}, buildAllowlist('http://localhost:1'))).toThrow(/egressPolicy forbids/)
})
