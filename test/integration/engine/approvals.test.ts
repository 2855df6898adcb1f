import { createHash } from 'node:crypto'
import stableStringify from 'fast-json-stable-stringify'
import { z } from 'zod'
import { defineTool } from '../../../dist'
import {
  buildCall,
  buildDecision,
  collect,
  getTaskTitle,
  replyByTask,
  sleep,
  useEngine,
  waitForApprovals,
  waitUntil,
} from '../../support/harness'

const setUp = useEngine()
const GATED = { requireApproval: { tools: 'consequential' } } as const
const PAY = replyByTask({ a: [[buildCall('pay', 'p')]] })
const getStatuses = ({ tasks }) => tasks.map(({ status }) => status)

describe('a tool call that needs approval', () => {
  test('suspends the run with its exact content until it is approved', async () => {
    const t = await setUp(PAY)
    const { fermata, team } = t.createLocalTeam()
    const suspended = await fermata.runTasks(team, [{ title: 'a' }], GATED)
    const [request] = suspended.pendingApprovals

    expect(suspended).toMatchObject({ success: false, status: { code: 'suspended' } })
    expect(request).toMatchObject({
      id: 'task-1.1.1',
      scope: 'tool_call',
      taskId: 'task-1',
      content: { toolName: 'pay', input: { id: 'p' } },
    })
    const { scope, boundary, content } = request
    expect(request.requestHash).toBe(
      createHash('sha256').update(stableStringify({ scope, boundary, content })).digest('hex'),
    )
    expect(t.readEffectLog()).toEqual([])

    const client = t.createClient()
    expect(
      await waitUntil(async () => (await client.listApprovals()).find(({ runId }) => runId === request.runId)),
    ).toEqual(request)
    const handle = client.getRun(request.runId)
    expect(await handle.decide(buildDecision(request))).toEqual({ outcome: 'applied' })
    expect(await handle.settled()).toMatchObject({
      success: true,
      approvalDecisions: [{ requestId: request.id, reviewer: { id: 'reviewer-1' } }],
    })
    expect(t.listEffectIds()).toEqual(['p'])
  })

  test('that is rejected returns the reason to the model', async () => {
    const t = await setUp(PAY)
    const { fermata, team } = t.createLocalTeam({ requireApproval: { tools: ['pay'] } })
    const handle = await fermata.startTasks(team, [{ title: 'a' }], { requireApproval: { tools: [] } })
    await handle.decide(buildDecision((await waitForApprovals(handle))[0], 'reject', { reason: 'Too much.' }))
    expect((await handle.result()).success).toBe(true)
    expect(t.model.requests[1].results[0].content).toMatch(/rejected.*Too much/)
    expect(t.readEffectLog()).toEqual([])
  })

  test('releases its concurrency slot to other tasks', async () => {
    let finishSlow
    const slow = new Promise((resolve) => (finishSlow = resolve))
    const script = replyByTask({ A: [[buildCall('pay', 'a')]], B: [[buildCall('pay', 'b')]] })
    const t = await setUp(async (request) => (getTaskTitle(request) === 'C' ? slow : script(request)))
    const { fermata, team } = t.createLocalTeam({ maxConcurrency: 2 })
    const tasks = [{ title: 'A' }, { title: 'B' }, { title: 'C' }, { title: 'D', dependsOn: ['A', 'B', 'C'] }]
    const handle = await fermata.startTasks(team, tasks, GATED)
    const [a, b] = (await waitForApprovals(handle, 2)).sort((x, y) => x.id.localeCompare(y.id))

    await handle.decide(buildDecision(a))
    await waitUntil(async () => (await handle.status()).tasks[0].status === 'completed')
    const midway = await handle.status()
    expect(midway).toMatchObject({ state: 'running', pendingApprovals: [{ id: b.id }] })
    expect(getStatuses(midway)).toEqual(['completed', 'in_progress', 'in_progress', 'blocked'])

    finishSlow('C answered')
    expect(getStatuses(await handle.settled())).toEqual(['completed', 'in_progress', 'completed', 'blocked'])
    await handle.decide(buildDecision(b))
    expect((await handle.result()).success).toBe(true)
    expect(t.model.requests.map(getTaskTitle).sort()).toEqual(['A', 'A', 'B', 'B', 'C', 'D'])
  })

  test('accepts only the first of two decisions', async () => {
    const t = await setUp(PAY)
    const { fermata, team } = t.createLocalTeam()
    const [request] = (await fermata.runTasks(team, [{ title: 'a' }], GATED)).pendingApprovals
    const decide = (...args: [string?, object?]) =>
      t
        .createClient()
        .getRun(request.runId)
        .decide(buildDecision(request, ...args))

    expect(await decide('approve', { requestHash: 'f'.repeat(64) })).toEqual({ outcome: 'stale' })
    expect(await decide('approve', { requestId: 'task-9.1.1' })).toEqual({ outcome: 'stale' })
    const outcomes = await Promise.all([decide(), decide()])
    expect(outcomes.map(({ outcome }) => outcome).sort()).toEqual(['applied', 'conflict'])
    await fermata.getRun(request.runId).result()
    expect(await decide('reject')).toMatchObject({ outcome: 'conflict', standing: { decision: 'approve' } })
    expect(t.listEffectIds()).toEqual(['p'])
  })

  test('suspends the run promptly while its events are being watched', async () => {
    const { fermata, team } = (await setUp(PAY)).createLocalTeam()
    const handle = await fermata.startTasks(team, [{ title: 'a' }], GATED)
    const watched = collect(handle.events())
    expect((await handle.settled()).status.code).toBe('suspended')
    await handle.cancel()
    expect((await watched).at(-1)).toMatchObject({ type: 'run_end', status: 'cancelled' })
  }, 15_000)

  test('is withdrawn when the run is cancelled', async () => {
    const t = await setUp(PAY)
    const { fermata, team } = t.createLocalTeam()
    const handle = await fermata.startTasks(team, [{ title: 'a' }], GATED)
    const [request] = await waitForApprovals(handle)
    await handle.cancel()
    expect(await handle.result()).toMatchObject({ status: { code: 'cancelled' }, pendingApprovals: [] })
    expect(await handle.decide(buildDecision(request))).toEqual({ outcome: 'stale' })
  })

  test('runs with the reviewed default value, even if the schema would now generate another', async () => {
    const t = await setUp(({ turn }) => (turn === 0 ? { calls: [{ name: 'send', input: {} }] } : 'ok'))
    let amount = 5
    const execute = jest.fn(() => 'sent')
    const inputSchema = z.object({ amount: z.number().default(() => amount) })
    const send = defineTool({ name: 'send', description: '', inputSchema, consequential: true, execute })
    const handle = await t.createFermata().startAgent({ name: 'a', customTools: [send] }, 'Send.', GATED)
    const [request] = await waitForApprovals(handle)
    expect(request.content).toMatchObject({ input: { amount: 5 }, rawInput: {} })
    amount = 5000
    await handle.decide(buildDecision(request))
    await handle.result()
    expect(execute).toHaveBeenCalledWith({ amount: 5 }, expect.anything())
  })

  test('by a misspelt name is an error, because the real tool would run ungated', async () => {
    const { fermata, team } = (await setUp(PAY)).createLocalTeam()
    await expect(fermata.runTasks(team, [{ title: 'a' }], { requireApproval: { tools: ['pya'] } })).rejects.toThrow(
      /"pya", which no agent has/,
    )
  })
})

describe('the onToolCall gate', () => {
  test('gives every call a result in call order, whether it completes, throws, is denied or times out', async () => {
    const calls = [
      buildCall('write', 'fine', { ms: 100 }),
      buildCall('write', 'throws', { fail: true }),
      buildCall('pay', 'denied'),
      { name: 'hang', input: {} },
    ]
    const t = await setUp(({ turn }) => (turn === 0 ? { calls } : 'ok'))
    const hang = defineTool({
      name: 'hang',
      description: '',
      inputSchema: z.object({}),
      readOnly: true,
      timeoutMs: 50,
      execute: () => new Promise(() => {}),
    })
    const [agent] = t.buildOpsTeam().agents
    const onToolCall = ({ consequential }) =>
      consequential ? { action: 'deny', reason: 'No payments today.' } : { action: 'allow' }
    const result = await t
      .createFermata({ onToolCall })
      .runAgent({ ...agent, customTools: [...agent.customTools, hang] }, 'Go.')

    expect(result.success).toBe(true)
    expect(t.model.requests[1].results.map(({ content }) => content)).toEqual([
      'fine done',
      expect.stringContaining('throws broke'),
      expect.stringContaining('No payments today.'),
      expect.stringContaining('timed out after 50 ms'),
    ])
  })

  test.each([
    ['throws', () => Promise.reject(new Error('down'))],
    ['answers nonsense', () => 'yes'],
  ])('denies when it %s', async (_name, onToolCall) => {
    const t = await setUp(PAY)
    const { fermata, team } = t.createLocalTeam({ onToolCall })
    await fermata.runTasks(team, [{ title: 'a' }])
    expect(t.model.requests[1].results[0].content).toContain('denied')
    expect(t.readEffectLog()).toEqual([])
  })

  test('is not called again after the decision on a call that it suspended', async () => {
    const t = await setUp(PAY)
    const onToolCall = jest.fn(() => ({ action: 'suspend', reason: 'Over the limit.' }))
    const { fermata, team } = t.createLocalTeam({ onToolCall })
    const handle = await fermata.startTasks(team, [{ title: 'a' }])
    const [request] = await waitForApprovals(handle)
    expect(request.reason).toBe('Over the limit.')
    await handle.decide(buildDecision(request))
    await handle.result()
    expect(onToolCall.mock.calls).toEqual([
      [expect.objectContaining({ toolName: 'pay', input: { id: 'p' }, taskId: 'task-1', runId: handle.id })],
    ])
    expect(t.listEffectIds()).toEqual(['p'])
  })
})

test('a side effect that times out has an unknown outcome', async () => {
  const t = await setUp(({ turn }) => (turn === 0 ? { calls: [{ name: 'slow', input: {} }] } : 'ok'))
  const execute = jest.fn(() => sleep(300, 'late'))
  const slow = defineTool({ name: 'slow', description: '', inputSchema: z.object({}), timeoutMs: 30, execute })
  const handle = await t.createFermata().startAgent({ name: 'a', customTools: [slow] }, 'Go.')
  const [request] = await waitForApprovals(handle)
  expect(request.scope).toBe('uncertain_effect')
  await handle.decide(buildDecision(request, 'reject'))
  expect((await handle.result()).toolCalls[0].output).toContain('outcome of this call is unknown')
  expect(execute).toHaveBeenCalledTimes(1)
})

describe('plan and dispatch gates', () => {
  const chain = [{ title: 'a' }, { title: 'b', dependsOn: ['a'] }, { title: 'c', dependsOn: ['b'] }]

  test('a rejected plan ends the run before any task starts', async () => {
    const t = await setUp(replyByTask({}))
    const { fermata, team } = t.createLocalTeam({}, { requireApproval: { plan: true } })
    const handle = await fermata.startTasks(team, chain, { requireApproval: { plan: false } })
    const [request] = await waitForApprovals(handle)
    expect(request.content.tasks).toMatchObject([{ id: 'task-1' }, { dependsOn: ['task-1'] }, { title: 'c' }])
    await handle.decide(buildDecision(request, 'reject'))
    const result = await handle.result()
    expect([result.status.code, ...getStatuses(result)]).toEqual(['rejected', 'skipped', 'skipped', 'skipped'])
    expect(t.model.requests).toEqual([])
  })

  test("single mode does not bypass a team's plan gate", async () => {
    const { fermata, team } = (await setUp(replyByTask({}))).createLocalTeam({ requireApproval: { plan: true } })
    const { pendingApprovals } = await fermata.runTeam(team, 'Pay\neveryone.', { mode: 'single' })
    expect(pendingApprovals).toMatchObject([{ scope: 'plan', content: { tasks: [{ description: 'Pay\neveryone.' }] } }])
  })

  test('callbacks can allow, suspend or deny based on the completed tasks', async () => {
    const t = await setUp(replyByTask({}))
    const onPlanReady = jest.fn(() => true)
    const seen: unknown[] = []
    const onTaskDispatch = ({ task, completed }) => {
      seen.push([task.title, completed.map(({ title }) => title)])
      return { a: true, b: { action: 'suspend' }, c: { action: 'deny', reason: 'Enough.' } }[task.title]
    }
    const { fermata, team } = t.createLocalTeam({}, { onPlanReady, onTaskDispatch })
    const handle = await fermata.startTasks(team, chain)
    const [request] = await waitForApprovals(handle)
    expect(request).toMatchObject({
      id: 'task-2.dispatch',
      scope: 'task_dispatch',
      content: { task: { assignee: 'operator' } },
    })
    await handle.decide(buildDecision(request))

    const result = await handle.result()
    expect(result.status).toEqual({ code: 'rejected', message: expect.stringContaining('Enough.') })
    expect(getStatuses(result)).toEqual(['completed', 'completed', 'skipped'])
    expect(seen).toEqual([
      ['a', []],
      ['b', ['a']],
      ['c', ['a', 'b']],
    ])
    expect(onPlanReady).toHaveBeenCalledTimes(1)
    expect((await handle.verify()).failures).toEqual([])
  })

  test('a rejected dispatch ends the run after its running tasks finish', async () => {
    const t = await setUp(() => ({ text: 'ok', delayMs: 700 }))
    const { fermata, team } = t.createLocalTeam({ requireApproval: { tasks: true } })
    const handle = await fermata.startTasks(team, [{ title: 'a' }, { title: 'b' }, { title: 'c' }])
    const [a, b, c] = await waitForApprovals(handle, 3)
    await handle.decide(buildDecision(a))
    await handle.decide(buildDecision(b, 'reject'))
    expect(getStatuses(await handle.result())).toEqual(['completed', 'skipped', 'skipped'])
    expect(await collect(handle.events())).toContainEqual(
      expect.objectContaining({ type: 'approval_withdrawn', requestId: c.id }),
    )
  })
})
