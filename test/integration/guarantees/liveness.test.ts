import { FermataError, InMemoryStore } from '../../../dist'
import {
  buildCall,
  buildDecision,
  collect,
  getTaskTitle,
  replyByTask,
  useEngine,
  waitForApprovals,
  waitUntil,
} from '../../support/harness'
import { buildToolUse, createTool, expectVerified, ONE_TASK, replyWithTurns } from './support'

const setUp = useEngine()
const HALF_EMOJI = 'No 👎'.slice(0, 4)
const hang = () => new Promise(() => {})

describe('the worker still serves a healthy run after', () => {
  async function startHeldRun() {
    const t = await setUp(replyByTask({}))
    await t.startWorker()
    const client = t.createClient()
    const run = await client.startTasks('ops', ONE_TASK, { requireApproval: { plan: true } })
    const [request] = await waitForApprovals(run)
    return { t, run, request, runHealthy: async () => (await client.runTasks('ops', ONE_TASK)).status.code }
  }

  test('a rejection whose reason ends in a lone surrogate', async () => {
    const { run, request, runHealthy } = await startHeldRun()
    await run.decide(buildDecision(request, 'reject', { reason: HALF_EMOJI }))
    expect([(await run.result()).status.code, await runHealthy()]).toEqual(['rejected', 'ok'])
    await expectVerified(run)
  })

  test.each(['\ud800', '/_sys/x', 'temporal-sys-per-ns-tq'])(
    'a resume signal to the task queue %j',
    async (taskQueue) => {
      const { t, run, request, runHealthy } = await startHeldRun()
      await (await t.createRawClient()).workflow.getHandle(run.id).signal('resume', { taskQueue })
      await run.decide(buildDecision(request))
      expect([(await run.result()).status.code, await runHealthy()]).toEqual(['ok', 'ok'])
      expect(await collect(run.events())).toContainEqual(
        expect.objectContaining({ type: 'warning', message: expect.stringContaining('"taskQueue"') }),
      )
    },
  )
})

test('a model outage is retried beyond six attempts, with the retry shown in status', async () => {
  const t = await setUp(() => (t.model.requests.length <= 6 ? { status: 503, error: 'Overloaded' } : 'Back.'))
  const run = await t.createFermata().startAgent({ name: 'a' }, 'Go.')
  await waitUntil(async () => /Retrying a call of "a".*Overloaded/.test((await run.status()).message ?? ''))
  expect((await run.result()).output).toBe('Back.')
  await expectVerified(run)
})

describe('a function that never returns', () => {
  const timeouts = { defaultToolTimeoutMs: 100, callbackTimeoutMs: 100 }
  const timedOut = expect.stringContaining('callbackTimeoutMs of 100')

  test('causes an error result in a read-only tool and an unknown outcome in a side effect', async () => {
    const t = await setUp(replyWithTurns([buildToolUse('read')], [buildToolUse('write')]))
    const customTools = [createTool('read', { readOnly: true, execute: hang }), createTool('write', { execute: hang })]
    const result = await t.createFermata(timeouts).runAgent({ name: 'a', customTools }, 'Go.')
    expect(result.toolCalls[0]?.output).toContain('timed out after 100 ms')
    expect(result.pendingApprovals).toMatchObject([{ scope: 'uncertain_effect', toolName: 'write' }])
  })

  test.each([
    ['onPlanReady', { onPlanReady: hang }, 'rejected'],
    ['onTaskDispatch', { onTaskDispatch: hang }, 'rejected'],
    ['beforeRun', { agent: { beforeRun: hang } }, 'error'],
    ['afterRun', { agent: { afterRun: hang } }, 'error'],
    ['a custom context strategy', { agent: { contextStrategy: { type: 'custom', compress: hang } } }, 'error'],
    ['a replanner', { recovery: { mode: 'repairable', onTaskOutcome: hang } }, 'error'],
    ['a memory store', { sharedMemoryStore: Object.assign(new InMemoryStore(), { list: hang }) }, 'error'],
  ])('in %s ends the run with the timeout in the error', async (_name, config, code) => {
    const { fermata, team } = (await setUp(replyByTask({}))).createLocalTeam(config, timeouts)
    expect((await fermata.runTasks(team, ONE_TASK)).status).toEqual({ code, message: timedOut })
  })

  test('denies the call in onToolCall and is a miss in the result cache', async () => {
    const t = await setUp(replyByTask({ a: [[buildCall('pay', 'p')]] }))
    const { fermata, team } = t.createLocalTeam({ onToolCall: hang, resultCache: { get: hang, set: hang } }, timeouts)
    const { success, taskResults } = await fermata.runTasks(team, ONE_TASK)
    expect([success, taskResults.get('task-1')?.toolCalls[0]?.output, t.readEffectLog()]).toEqual([true, timedOut, []])
  })

  test('in a preview still raises the request', async () => {
    const t = await setUp(replyWithTurns([buildToolUse('write')]))
    const customTools = [createTool('write', { requireApproval: true, preview: hang })]
    const result = await t.createFermata(timeouts).runAgent({ name: 'a', customTools }, 'Go.')
    expect(result.pendingApprovals).toMatchObject([{ content: { preview: timedOut } }])
  })
})

test('a tool whose sandbox is unavailable fails the task without an uncertain effect', async () => {
  const t = await setUp(replyWithTurns([buildToolUse('shell')]))
  const execute = () => Promise.reject(new FermataError('SANDBOX_UNAVAILABLE', 'No sandbox.'))
  const run = await t.createFermata().startAgent({ name: 'a', customTools: [createTool('shell', { execute })] }, 'Go.')
  expect((await run.result()).errorInfo?.code).toBe('SANDBOX_UNAVAILABLE')
  expect((await run.previewFork()).effects).toEqual([])
})

test("a circuit breaker allows another trial when the trial task exhausts the agent's budget", async () => {
  const t = await setUp(
    (request) => ({ first: { status: 400 }, wait: { text: 'ok', delayMs: 50 } })[getTaskTitle(request)!] ?? 'ok',
  )
  const { fermata, team } = t.createLocalTeam({
    agents: [
      { name: 'flaky', maxTokenBudget: 2000, capabilities: ['work'] },
      { name: 'steady', capabilities: ['work'] },
    ],
    circuitBreaker: { failures: 1, cooldownMs: 1 },
    maxConcurrency: 1,
    schedulingStrategy: 'round-robin',
  })
  const { tasks } = await fermata.runTasks(team, [
    { title: 'first', type: 'work' },
    { title: 'wait', assignee: 'steady' },
    { title: 'trial', type: 'work', description: 'word '.repeat(2000) },
    { title: 'next', type: 'work' },
  ])
  expect(tasks.slice(2)).toMatchObject([
    { assignee: 'flaky', error: { kind: 'budget' } },
    { assignee: 'flaky', status: 'completed' },
  ])
})
