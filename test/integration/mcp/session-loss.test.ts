import { buildDecision, replyByTask, useEngine, waitForApprovals, waitUntil } from '../../support/harness'
import { connect, startHttpNotebook } from '../../support/mcp/servers'

const setUp = useEngine()
const LOSS_ERROR = { isError: true, data: expect.stringMatching(/not sent.*session.*was lost/) }

test("after a session loss, no call of a conversation's next turn is sent", async () => {
  const server = await startHttpNotebook()
  const { call } = await connect(server.options)
  await call('set', { value: 'one' }, { toolCallId: 'task-1.1.1' })
  server.sessions.clear()
  for (const toolCallId of ['task-1.2.1', 'task-1.2.2', 'task-2.1.1'])
    expect(await call('set', { value: 'two' }, { toolCallId })).toEqual(LOSS_ERROR)
  expect(server.calls).toEqual(['set'])
  for (const toolCallId of ['task-1.3.1', 'task-2.2.1'])
    expect((await call('get', {}, { toolCallId })).data).toBe('empty')
})

test('a stateless session is replaced without an error', async () => {
  const server = await startHttpNotebook()
  const { call } = await connect({ ...server.options, sessions: 'stateless' })
  await call('get')
  server.sessions.clear()
  expect(await call('get')).toEqual({ data: 'empty' })
})

test('a call that follows one on another worker reports a lost session', async () => {
  const server = await startHttpNotebook()
  const [first, second] = [await connect(server.options), await connect(server.options)]
  const buildContext = (turn: number, previousTurn?: number) => ({
    toolCallId: `task-1.${turn}.1`,
    findLastCallId: () => previousTurn && `task-1.${previousTurn}.1`,
  })
  await first.call('set', { value: 'one' }, buildContext(1))
  expect(await second.call('get', {}, buildContext(2, 1))).toEqual(LOSS_ERROR)
  expect((await second.call('set', { value: 'two' }, buildContext(3, 1))).data).toBe('kept')
  expect((await second.call('get', {}, buildContext(4, 3))).data).toBe('two')
  expect(await first.call('get', {}, buildContext(5, 4))).toEqual(LOSS_ERROR)
})

test('a run whose worker has restarted gets a lost session error', async () => {
  const server = await startHttpNotebook()
  const [first, second] = [await connect(server.options), await connect(server.options)]
  const get = { name: 'get', input: {} }
  const t = await setUp(replyByTask({ a: [[{ name: 'set', input: { value: 'one' } }], [get], [get]] }))
  // A new connection has no memory of the run, like a new worker.
  const { fermata, team } = t.createLocalTeam({
    agent: { customTools: [first.findTool('set'), second.findTool('get')] },
  })
  const { toolCalls } = (await fermata.runTasks(team, [{ title: 'a' }])).taskResults.get('task-1')!
  expect(toolCalls.slice(1).map(({ output }) => output)).toEqual([LOSS_ERROR.data, expect.stringMatching(/empty$/)])
  expect(server.calls).toEqual(['set', 'get'])
})

test('a waiting run keeps its session while more than maxSessions other runs start and end', async () => {
  const server = await startHttpNotebook()
  const { tools } = await connect({ ...server.options, maxSessions: 2 })
  const set = { name: 'set', input: { value: 'one' } }
  const t = await setUp(replyByTask({ waits: [[set], [{ name: 'get', input: {} }]], ends: [[set]] }))
  const { fermata, team } = t.createLocalTeam({ agent: { customTools: tools } })
  const handle = await fermata.startTasks(team, [{ title: 'waits' }], { requireApproval: { tools: ['get'] } })
  const [request] = await waitForApprovals(handle)
  for (let runCount = 0; runCount < 2; runCount++) {
    await fermata.runTasks(team, [{ title: 'ends' }])
    await waitUntil(() => server.sessions.size === 1)
  }
  await handle.decide(buildDecision(request))
  expect((await handle.result()).taskResults.get('task-1')?.toolCalls[1].output).toBe('one')
})

test.each([
  [-32603, 'Internal error'],
  [-32000, 'Connection closed'],
])('the JSON-RPC error %i "%s" is an unknown outcome that keeps the session', async (code, message) => {
  const { call } = await connect((await startHttpNotebook()).options)
  await call('set', { value: 'one' })
  await expect(call('refuse', { code, message })).rejects.toMatchObject({ code: 'OUTCOME_UNKNOWN' })
  expect(await call('get')).toEqual({ data: 'one' })
})

test('HTTP 408 is an unknown outcome', async () => {
  const server = await startHttpNotebook()
  const { call } = await connect(server.options)
  server.refuseWith = 408
  await expect(call('set', { value: 'one' })).rejects.toMatchObject({ code: 'OUTCOME_UNKNOWN' })
})

test("a tool's timeout exceeds requestTimeoutMs, up to the maximum timer delay", async () => {
  const { options } = await startHttpNotebook()
  const getTimeout = async (requestTimeoutMs: number) =>
    (await connect({ ...options, requestTimeoutMs })).findTool('get').timeoutMs
  expect(await getTimeout(3_600_000)).toBeGreaterThan(3_600_000)
  expect(await getTimeout(2_000_000_000)).toBe(2 ** 31 - 1)
})
