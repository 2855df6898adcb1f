import { buildCall, collect, getTaskTitle, replyByTask, useEngine, waitUntil } from '../../support/harness'
import { range } from '../../support/random'

const setUp = useEngine()
const sumTokens = ({ input_tokens, output_tokens }) => input_tokens + output_tokens

/** Bills the maximum plausible usage: one token for each input character, and the full output limit. */
function createBillingModel(reply: (request) => object) {
  const bill = { input_tokens: 0, output_tokens: 0 }
  const respond = (request) => {
    const texts = request.body.messages.map(
      ({ content, tool_calls = [] }) => (content ?? '') + tool_calls.map((each) => each.function.arguments).join(''),
    )
    const usage = {
      input_tokens: texts.join('').length + JSON.stringify(request.body.tools ?? '').length,
      output_tokens: request.maxTokens,
    }
    bill.input_tokens += usage.input_tokens
    bill.output_tokens += usage.output_tokens
    return { ...reply(request), usage, delayMs: 20 }
  }
  return { bill, respond }
}

const replyWithoutEnding = (request) =>
  (request.turn < 1 && getTaskTitle(request) === 't0') || getTaskTitle(request) !== 't0'
    ? { calls: [buildCall('peek', 'p', { bytes: 400 })] }
    : { text: 'Done.' }
const FIFTY_TASKS = range(50).map((n) => ({ title: `t${n}` }))

test('fifty parallel agents use most of a token budget without exceeding it', async () => {
  const { bill, respond } = createBillingModel(replyWithoutEnding)
  const { fermata, team } = (await setUp(respond)).createLocalTeam(
    { maxConcurrency: 50, agent: { maxTokens: 300 } },
    { maxTokenBudget: 900_000, maxHistoryEvents: 1 },
  )
  const handle = await fermata.startTasks(team, [...FIFTY_TASKS, { title: 'after', dependsOn: ['t1'] }], {
    maxTokenBudget: 500_000,
  })
  const result = await handle.result()

  expect(result).toMatchObject({
    status: { code: 'budget_exhausted' },
    errorInfo: { code: 'TOKEN_BUDGET_EXCEEDED' },
    totalTokenUsage: bill,
  })
  expect(sumTokens(bill)).toBeLessThanOrEqual(500_000)
  expect(sumTokens(bill)).toBeGreaterThan(490_000)
  expect(result.taskResults.get('task-1')).toMatchObject({ success: true, output: 'Done.' })
  expect(result.taskResults.get('task-2')).toMatchObject({
    budgetExceeded: true,
    toolCalls: expect.arrayContaining([expect.anything()]),
  })
  expect((await collect(handle.events())).map(({ type }) => type)).toContain('budget_exceeded')
  const { failures, executions } = await handle.verify()
  expect([failures, executions > 1]).toEqual([[], true])
})

test('a cost budget is enforced with estimateCost', async () => {
  const { bill, respond } = createBillingModel(replyWithoutEnding)
  const estimateCost = jest.fn((usage) => usage.input_tokens * 1e-6 + usage.output_tokens * 5e-6)
  const { fermata, team } = (await setUp(respond)).createLocalTeam(
    { maxConcurrency: 50, agent: { maxTokens: 300 } },
    { estimateCost },
  )
  const result = await fermata.runTasks(team, FIFTY_TASKS, { maxCostBudget: 0.4 })
  expect(result.errorInfo?.code).toBe('COST_BUDGET_EXCEEDED')
  expect(result.totalCost).toBeCloseTo(estimateCost(bill), 9)
  expect(result.totalCost).toBeLessThanOrEqual(0.4)
  expect(estimateCost).toHaveBeenCalledWith(expect.anything(), {
    agentName: 'operator',
    model: 'test',
    provider: 'openai',
    phase: 'worker',
    taskId: 'task-1',
  })
})

test('a cost budget without estimateCost requires a list price', async () => {
  const t = await setUp(() => ({ text: 'ok', usage: { input_tokens: 100, output_tokens: 10 } }))
  const fermata = t.createFermata()
  expect((await fermata.runAgent({ name: 'a', model: 'gpt-4o' }, 'Go.', { maxCostBudget: 1 })).totalCost).toBeCloseTo(
    100 * 2.5e-6 + 10 * 1e-5,
    9,
  )
  expect((await fermata.runAgent({ name: 'a' }, 'Go.', { maxCostBudget: 1 })).errorInfo?.code).toBe('UNKNOWN_PRICE')
  expect(() => t.createLocalTeam({}, { maxCostBudget: 1 })).toThrow(/needs a price for openai model "test"/)
  expect(t.model.requests).toHaveLength(1)
})

test("the planner and the synthesis share the run's budget", async () => {
  const { bill, respond } = createBillingModel(({ prompt }) => ({
    text: prompt.startsWith('Plan') ? '[{"title": "a"}]' : 'ok',
  }))
  const t = await setUp(respond)
  const { fermata, team } = t.createLocalTeam({
    agents: [{ name: 'a', maxTokens: 3000 }],
    coordinator: { maxTokens: 500 },
  })
  const result = await fermata.runTeam(team, 'Go.', { mode: 'team', maxTokenBudget: 4500 })
  expect(result).toMatchObject({
    status: { code: 'budget_exhausted' },
    output: undefined,
    tasks: [{ status: 'completed' }],
  })
  expect(sumTokens(bill)).toBeLessThanOrEqual(4500)
  expect(t.model.requests).toHaveLength(2)
})

test("an agent's budget fails only its task", async () => {
  const { respond } = createBillingModel(replyWithoutEnding)
  const { fermata, team } = (await setUp(respond)).createLocalTeam({
    maxConcurrency: 1,
    agent: { maxTokens: 100, maxTokenBudget: 9000 },
  })
  const result = await fermata.runTasks(team, [{ title: 't1' }, { title: 't0' }])
  expect(result.tasks.map(({ status }) => status)).toEqual(['failed', 'completed'])
  expect(result.status.code).toBe('budget_exhausted')
  expect(sumTokens(result.taskResults.get('task-1')!.tokenUsage)).toBeLessThanOrEqual(9000)
})

test('a reply truncated by the budget is a budget failure', async () => {
  const t = await setUp(() => ({ text: 'Half', stop: 'max_tokens' }))
  expect((await t.createFermata().runAgent({ name: 'a' }, 'Go.', { maxTokenBudget: 1000 })).status.code).toBe(
    'budget_exhausted',
  )
  expect(t.model.requests[0].maxTokens).toBeLessThan(1000)
})

test('the budget applies when the server reports no usage', async () => {
  const t = await setUp(() => ({ calls: [buildCall('peek', 'p', { bytes: 1000 })], usage: null }))
  const result = await t.createFermata().runAgent(t.buildOpsTeam().agents[0], 'Go.', { maxTokenBudget: 20_000 })
  expect(result.status.code).toBe('budget_exhausted')
})

test('a call interrupted by a crash is charged exactly its reservation', async () => {
  const t = await setUp((request) => (t.model.requests.length === 1 ? { fault: 'stall' } : replyByTask({})(request)))
  const team = { agents: [{ name: 'a', maxTokens: 4000 }] }
  const worker = await t.startWorker({ team })
  const handle = await t.createClient().startTasks('ops', [{ title: 'a' }], { maxTokenBudget: 6000 })
  await waitUntil(() => t.model.requests.length === 1)
  await worker.kill()
  await t.startWorker({ team })
  expect((await handle.result()).success).toBe(true)
  const [first, second] = t.model.requests.map(({ maxTokens }) => maxTokens!)
  expect([first, second < 2000, second > 1800]).toEqual([4000, true, true])
})
