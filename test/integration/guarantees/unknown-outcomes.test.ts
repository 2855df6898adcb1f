import { once } from 'node:events'
import { createServer } from 'node:http'
import type { AddressInfo } from 'node:net'
import { buildCall, buildDecision, replyByTask, useEngine, waitForApprovals, waitUntil } from '../../support/harness'
import { NAMESPACE } from '../../support/shared-server'
import { buildToolUse, createTool, expectVerified, ONE_TASK, replyWithTurns } from './support'

const setUp = useEngine()

/** A payment server that charges, and drops the first connection before it answers. */
async function startPaymentServer() {
  const keys: unknown[] = []
  const server = createServer((request, response) => {
    if (keys.push(request.headers['idempotency-key']) === 1) request.socket.destroy()
    else response.end('charged')
  }).listen(0, '127.0.0.1')
  await once(server, 'listening')
  const url = `http://127.0.0.1:${(server.address() as AddressInfo).port}`
  const execute = async (_input, { idempotencyKey }) => {
    try {
      return await (await fetch(url, { method: 'POST', headers: { 'idempotency-key': idempotencyKey } })).text()
    } catch (cause) {
      throw new Error('The charge failed', { cause })
    }
  }
  return { keys, execute, [Symbol.asyncDispose]: () => server[Symbol.asyncDispose]() }
}

describe('a tool whose request is sent and whose response is lost', () => {
  const chargeTwice = replyWithTurns([buildToolUse('charge', { cents: 5 })], [buildToolUse('charge', { cents: 5 })])

  test('needs a decision each time the model makes the call', async () => {
    await using payments = await startPaymentServer()
    const t = await setUp(chargeTwice)
    const customTools = [createTool('charge', { execute: payments.execute })]
    const run = await t.createFermata().startAgent({ name: 'a', customTools }, 'Go.')
    for (const reason of ['outcome is unknown', 'repeats a call']) {
      const { pendingApprovals } = await run.settled()
      expect(pendingApprovals).toMatchObject([{ scope: 'uncertain_effect', reason: expect.stringContaining(reason) }])
      await run.decide(buildDecision(pendingApprovals[0], 'reject'))
    }
    await run.result()
    expect(payments.keys).toHaveLength(1)
    await expectVerified(run)
  })

  test('keeps its idempotency key until it succeeds', async () => {
    await using payments = await startPaymentServer()
    const t = await setUp(replyWithTurns(...Array(3).fill([buildToolUse('charge', { cents: 5 })])))
    const customTools = [createTool('charge', { idempotent: true, execute: payments.execute })]
    expect((await t.createFermata().runAgent({ name: 'a', customTools }, 'Go.')).success).toBe(true)
    const [first, second, third] = payments.keys
    expect(second).toBe(first)
    expect(third).not.toBe(first)
  })
})

test('a refused connection is an error result that names its cause', async () => {
  const payments = await startPaymentServer()
  await payments[Symbol.asyncDispose]()
  const t = await setUp(replyWithTurns([buildToolUse('charge')]))
  const customTools = [createTool('charge', { execute: payments.execute })]
  expect(await t.createFermata().runAgent({ name: 'a', customTools }, 'Go.')).toMatchObject({
    success: true,
    toolCalls: [{ isError: true, output: expect.stringContaining('ECONNREFUSED') }],
  })
})

describe('an agent that takes over after another has paid and failed', () => {
  const payThenFail = (request) => {
    if (request.system.startsWith('You supervise'))
      return JSON.stringify({ reason: 'Again.', addTasks: [{ title: 'b', assignee: 'backup', replaces: 'task-1' }] })
    if (request.turn === 0) return { calls: [buildCall('pay', 'invoice')] }
    return request.system === 'backup' ? 'Paid.' : { status: 400 }
  }
  const createTeamWithFallback = (t, { agent = {}, ...team }) => {
    const [operator] = t.buildOpsTeam().agents
    return t.createLocalTeam({ agent, others: [{ ...operator, name: 'backup', systemPrompt: 'backup' }], ...team })
  }

  test.each([
    ['as its fallback', { agent: { fallback: 'backup' } }],
    ['in a replacement task', { recovery: { mode: 'repairable', replanner: 'model' } }],
  ])('%s needs approval to pay', async (_name, config) => {
    const t = await setUp(payThenFail)
    const { fermata, team } = createTeamWithFallback(t, config)
    const run = await fermata.startTasks(team, [{ title: 'a', assignee: 'operator' }])
    const [request] = await waitForApprovals(run)
    expect(request).toMatchObject({ scope: 'uncertain_effect', agentName: 'backup' })
    await run.decide(buildDecision(request, 'reject'))
    expect((await run.result()).success).toBe(true)
    expect(t.listEffectIds()).toEqual(['invoice'])
    await expectVerified(run)
  })

  test('needs no approval if the first agent only read', async () => {
    const t = await setUp((request) =>
      request.turn === 0 && request.system !== 'backup' ? { calls: [buildCall('peek', 'read')] } : payThenFail(request),
    )
    const { fermata, team } = createTeamWithFallback(t, { agent: { fallback: 'backup' } })
    expect((await fermata.runTasks(team, [{ title: 'a', assignee: 'operator' }])).success).toBe(true)
    expect(t.listEffectIds()).toEqual(['read', 'invoice'])
  })
})

describe('a fork', () => {
  test('is refused after a reset that discarded the manifest', async () => {
    const t = await setUp(replyByTask({ a: [[buildCall('pay', 'p')]] }))
    const { fermata, team } = t.createLocalTeam()
    const { identity } = await fermata.runTasks(team, ONE_TASK)
    await fermata.close()
    const { workflow, workflowService } = await t.createRawClient()
    await workflowService.resetWorkflowExecution({
      namespace: NAMESPACE,
      workflowExecution: { workflowId: identity.runId },
      workflowTaskFinishEventId: 4 as any,
      requestId: identity.runId,
    })
    await workflow.getHandle(identity.runId).terminate()
    const run = t.createClient().getRun(identity.runId)
    expect((await run.previewFork()).effects).toEqual([{ task: 'task-1', toolName: '*' }])
    await expect(run.fork()).rejects.toMatchObject({ code: 'FORK_REDOES_EFFECTS' })
  })

  test('of a run that was terminated during an effect is rejected', async () => {
    const t = await setUp(replyByTask({ a: [[buildCall('pay', 'p', { ms: 500 })]] }))
    const { fermata, team } = t.createLocalTeam()
    const run = await fermata.startTasks(team, ONE_TASK)
    await waitUntil(() => t.readEffectLog().length === 1)
    await (await t.createRawClient()).workflow.getHandle(run.id).terminate()
    await run.result()
    expect((await run.previewFork()).effects).toEqual([
      { task: 'task-1', agent: 'operator', toolName: 'pay', input: { id: 'p', ms: 500 } },
    ])
    await expect(run.fork()).rejects.toMatchObject({ code: 'FORK_REDOES_EFFECTS' })
  })

  test('of a run that was terminated during its first model call is allowed', async () => {
    const t = await setUp(() => (t.model.requests.length === 1 ? { fault: 'stall' } : 'ok'))
    const { fermata, team } = t.createLocalTeam()
    const run = await fermata.startTasks(team, ONE_TASK)
    await waitUntil(() => t.model.requests.length === 1)
    await (await t.createRawClient()).workflow.getHandle(run.id).terminate()
    await run.result()
    expect((await (await run.fork()).result()).success).toBe(true)
  })

  test.each([undefined, 20])(
    'of a reset and cancelled run is rejected, with maxHistoryEvents %s',
    async (maxHistoryEvents) => {
      const t = await setUp(replyByTask({ a: [[buildCall('pay', 'p')]] }))
      const { fermata, team } = t.createLocalTeam({}, { maxHistoryEvents })
      const run = await fermata.startTasks(team, ONE_TASK)
      await run.result()
      const { workflowService } = await t.createRawClient()
      const [{ id: runId }] = (await run.history()).executions
      await workflowService.resetWorkflowExecution({
        namespace: NAMESPACE,
        workflowExecution: { workflowId: run.id, runId },
        workflowTaskFinishEventId: 4 as any,
        requestId: run.id,
      })
      await waitForApprovals(run)
      await run.cancel()
      await run.result()
      await expect(run.fork()).rejects.toMatchObject({ code: 'FORK_REDOES_EFFECTS' })
      expect(t.listEffectIds()).toEqual(['p'])
    },
  )
})

test('a workflow retry needs approval to repeat the effects of the first attempt', async () => {
  const t = await setUp(({ turn }) => (turn === 0 ? { calls: [buildCall('pay', 'p')] } : { fault: 'stall' }))
  await t.startWorker()
  const raw = await (await t.createRawClient()).workflow.start('teamRun', {
    workflowId: 'retried',
    taskQueue: t.fleet.taskQueue,
    args: [{ team: 'ops', tasks: ONE_TASK }],
    workflowRunTimeout: '4s',
    retry: { maximumAttempts: 2, initialInterval: 1 },
  })
  await waitUntil(async () => (await raw.describe()).runId !== raw.firstExecutionRunId)
  expect(await waitForApprovals(t.createClient().getRun('retried'))).toMatchObject([{ scope: 'uncertain_effect' }])
  expect(t.listEffectIds()).toEqual(['p'])
})

test("a task that a patch adds without `replaces` needs approval to repeat the failed task's effect", async () => {
  const t = await setUp(({ system, turn }) => {
    if (system.startsWith('You supervise'))
      return JSON.stringify({ reason: 'Again.', addTasks: [{ title: 'b', assignee: 'operator' }] })
    return turn === 0 ? { calls: [buildCall('pay', 'invoice')] } : { status: 400 }
  })
  const { fermata, team } = t.createLocalTeam({ recovery: { mode: 'repairable', replanner: 'model' } })
  expect(await waitForApprovals(await fermata.startTasks(team, ONE_TASK))).toMatchObject([
    { scope: 'uncertain_effect' },
  ])
  expect(t.listEffectIds()).toEqual(['invoice'])
})

test('a third attempt needs approval when the approved repeat of an unknown call fails', async () => {
  const codes = ['ECONNRESET', 'ECONNREFUSED']
  const execute = () => Promise.reject(Object.assign(new Error('Failed.'), { code: codes.shift() }))
  const t = await setUp(replyWithTurns([buildToolUse('charge')], [buildToolUse('charge')]))
  const run = await t.createFermata().startAgent({ name: 'a', customTools: [createTool('charge', { execute })] }, 'Go.')
  await run.decide(buildDecision((await waitForApprovals(run))[0]))
  await waitUntil(() => t.model.requests.length === 2)
  expect(await waitForApprovals(run)).toMatchObject([{ reason: expect.stringContaining('The model repeats') }])
})

describe('a chat', () => {
  test.each([true, false])(
    'needs approval to repeat an unknown call of an earlier turn (idempotent: %s)',
    async (idempotent) => {
      let startCount = 0
      const execute = () => new Promise(() => startCount++)
      const t = await setUp(() => ({ calls: [buildToolUse('charge', { cents: 5 })] }))
      const fermata = t.createFermata()
      const agent = { name: 'a', customTools: [createTool('charge', { idempotent, execute, timeoutMs: 1000 })] }
      const chat = fermata.createChat(agent)
      const controller = new AbortController()
      const turn = chat.prompt('Pay.', { abortSignal: controller.signal })
      await waitUntil(() => startCount === 1)
      controller.abort()
      await turn
      const countBefore = startCount
      const { pendingApprovals } = await fermata.createChat(agent, { history: chat.history }).prompt('Again.')
      expect(pendingApprovals).toMatchObject([{ scope: 'uncertain_effect' }])
      expect(startCount).toBe(countBefore)
    },
  )

  test('recovers from a tool result that the provider rejects', async () => {
    const t = await setUp(({ body, turn }) => {
      if (JSON.stringify(body).includes('forbidden')) return { status: 400 }
      return turn === 0 ? { calls: [buildToolUse('read')] } : 'ok'
    })
    const customTools = [createTool('read', { readOnly: true, execute: () => 'forbidden' })]
    const chat = t.createFermata().createChat({ name: 'a', customTools })
    const results = await Promise.all(['a', 'b', 'c'].map((prompt) => chat.prompt(prompt)))
    expect(results.map(({ success }) => success)).toEqual([false, false, true])
    expect(t.model.requests.at(-1).results[0].content).toContain('The outcome is a success.')
  })

  const listBlockTypes = (history) => history.map(({ content }) => content.map(({ type }) => type).join('+'))

  test('keeps a failed turn that had a side effect in its history', async () => {
    const t = await setUp(({ turn, lastUser }) => {
      if (lastUser.includes('again')) return 'It is refunded already.'
      return turn === 0 ? { calls: [buildCall('pay', 'refund')] } : { status: 400 }
    })
    const chat = t.createFermata().createChat(t.buildOpsTeam().agents[0])
    expect((await chat.prompt('Refund me.')).success).toBe(false)
    expect((await chat.prompt('I ask again.')).output).toBe('It is refunded already.')
    expect(t.model.requests.at(-1).results).toMatchObject([{ content: 'refund done' }])
    expect(listBlockTypes(chat.history)).toEqual(['text', 'tool_use', 'tool_result+text', 'text'])
  })

  test('gives every call of a cancelled turn a result, so that its messages can start another run', async () => {
    const calls = [
      buildCall('write', 'done'),
      buildCall('pay', 'cut', { firstTime: 'hang' }),
      buildCall('write', 'never'),
    ]
    const t = await setUp(({ turn }) => (turn === 0 ? { calls } : 'ok'))
    const [agent] = t.buildOpsTeam().agents
    const fermata = t.createFermata()
    const chat = fermata.createChat(agent)
    const controller = new AbortController()
    const turn = chat.prompt('Go.', { abortSignal: controller.signal })
    await waitUntil(() => t.readEffectLog().length === 2)
    controller.abort()
    const { status, messages } = await turn
    expect([status.code, chat.history]).toEqual(['cancelled', messages])

    expect((await fermata.runAgent(agent, [...messages, { role: 'user', content: 'Well?' }])).success).toBe(true)
    expect(t.model.requests.at(-1).results.map(({ content }) => content)).toEqual([
      'done done',
      expect.stringContaining('unknown'),
      expect.stringContaining('ended before'),
    ])
  })

  test('drops a prompt that the provider rejects, which would fail every later turn', async () => {
    const t = await setUp(({ body }) => (JSON.stringify(body).includes('forbidden') ? { status: 400 } : 'ok'))
    const chat = t.createFermata().createChat({ name: 'a' })
    expect((await chat.prompt('Something forbidden.')).success).toBe(false)
    expect((await chat.prompt('Hello.')).success).toBe(true)
  })
})
