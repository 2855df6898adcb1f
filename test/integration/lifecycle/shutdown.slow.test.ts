import { randomUUID } from 'node:crypto'
import { join } from 'node:path'
import { startGrpcProxy } from '../../support/grpc-proxy'
import { buildCall, replyByTask, useEngine, waitForApprovals, waitUntil } from '../../support/harness'
import { closeAfterTest, ONE_TASK, startScenario } from './support'

const setUp = useEngine()
const HANGING_TOOL = replyByTask({ a: [[buildCall('write', 'w', { firstTime: 'hang' })]] })

function buildInput(t, options = {}) {
  return { effectLogPath: join(t.directory, 'ledger'), options: { ...t.options, shutdownTimeoutMs: 500, ...options } }
}

test('close() aborts a tool that never returns, so that the process can exit', async () => {
  const t = await setUp(HANGING_TOOL)
  const runId = randomUUID()
  const { child, exited, getLog } = startScenario('closeOnMessage', { ...buildInput(t), runId })
  await waitUntil(() => t.readEffectLog().length === 1)
  child.send('close')
  expect(await exited).toEqual([0, null])
  expect(getLog()).toBe('')

  const { fermata, team } = t.createLocalTeam()
  expect((await fermata.restore(team, { runId })).pendingApprovals).toMatchObject([{ scope: 'uncertain_effect' }])
  expect(t.listEffectIds()).toEqual(['w'])
})

test('SIGTERM ends a worker whose tool never returns', async () => {
  const t = await setUp(HANGING_TOOL)
  const { child, exited } = startScenario('worker', buildInput(t, { temporal: t.fleet }))
  const handle = await t.createClient().startTasks('ops', ONE_TASK)
  await waitUntil(() => t.readEffectLog().length === 1)
  child.kill('SIGTERM')
  expect(await exited).toEqual([0, null])
  await t.startWorker()
  expect(await waitForApprovals(handle)).toMatchObject([{ scope: 'uncertain_effect' }])
})

describe('when the server does not respond', () => {
  async function startBehindProxy(scenario: string) {
    const t = await setUp(HANGING_TOOL)
    let isSilent = false
    const proxy = await startGrpcProxy(t.fleet.address, () => (isSilent ? { holdUntil: new Promise(() => {}) } : {}))
    const input = buildInput(t, { temporal: { ...t.fleet, address: closeAfterTest(proxy).address } })
    const started = startScenario(scenario, input)
    if (scenario === 'worker') await t.createClient().startTasks('ops', ONE_TASK)
    await waitUntil(() => t.readEffectLog().length === 1)
    isSilent = true
    return started
  }

  test('close() resolves with a warning', async () => {
    const { child, messages, getLog } = await startBehindProxy('closeOnMessage')
    child.send('close')
    await waitUntil(
      () => messages.includes('closed') && getLog().includes('did not stop within shutdownTimeoutMs'),
      20_000,
    )
  })

  test('SIGTERM ends the worker', async () => {
    const { child, exited } = await startBehindProxy('worker')
    child.kill('SIGTERM')
    expect(await exited).toEqual([null, 'SIGTERM'])
  })
})

describe('when the native worker fails', () => {
  test.each(['completeWorkflowActivation', 'completeActivityTask'])(
    'in %s, run() rejects with the cause',
    async (corruptedMethod) => {
      const t = await setUp(replyByTask({}))
      const { exited, getLog } = startScenario('worker', { ...buildInput(t, { temporal: t.fleet }), corruptedMethod })
      await t.createClient().startTasks('ops', ONE_TASK)
      expect(await exited).toEqual([1, null])
      expect(getLog()).toMatch(/FermataError: The worker .* has failed: Cannot decode/)
    },
  )

  test('the waiting and later calls of a Fermata reject with the cause', async () => {
    const { messages } = startScenario('failingFermata', buildInput(await setUp(replyByTask({}))))
    await waitUntil(() => messages.includes('closed'))
    const failure = { code: 'WORKER_FAILED', message: expect.stringContaining('Cannot decode') }
    expect(messages).toEqual([failure, failure, 'closed'])
  })
})
