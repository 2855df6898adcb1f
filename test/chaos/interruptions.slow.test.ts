import { execFile } from 'node:child_process'
import { randomUUID } from 'node:crypto'
import { getEventListeners } from 'node:events'
import { connect, createServer } from 'node:net'
import { promisify } from 'node:util'
import { FermataClient } from '../../dist/client'
import { TemporalConnection } from '../../dist/history/connection/temporal-connection'
import { resolveTarget } from '../../dist/history/connection/temporal-options'
import { startGrpcProxy } from '../support/grpc-proxy'
import {
  buildCall,
  buildDecision,
  replyByTask,
  sleep,
  useEngine,
  waitForApprovals,
  waitUntil,
} from '../support/harness'
import { NAMESPACE } from '../support/shared-server'

const setUp = useEngine()
const GATED = { requireApproval: { tools: 'consequential' } } as const
const ONE_TASK = [{ title: 'a' }]

async function resetAt(t, handle, executionIndex, pick: (completions: any[]) => any) {
  const { id: runId, history } = (await handle.history()).executions.at(executionIndex)
  const workflowTaskFinishEventId = pick(
    history.events.filter((event) => event.workflowTaskCompletedEventAttributes),
  ).eventId
  const request = {
    namespace: NAMESPACE,
    workflowExecution: { workflowId: handle.id, runId },
    workflowTaskFinishEventId,
  }
  await (await t.createRawClient()).workflowService.resetWorkflowExecution({
    ...request,
    reason: 'test',
    requestId: randomUUID(),
  })
}

describe('a reset', () => {
  test('to the end of an earlier execution still requires approval before an effect', async () => {
    const titles = [...'abcdef']
    const t = await setUp(
      replyByTask(Object.fromEntries(titles.map((title) => [title, [[buildCall('write', title)]]]))),
      {
        maxHistoryEvents: 20,
      },
    )
    const { fermata, team } = t.createLocalTeam()
    const handle = await fermata.startTasks(
      team,
      titles.map((title, index) => ({ title, dependsOn: titles.slice(0, index) })),
    )
    await handle.result()
    await resetAt(t, handle, 0, (completions) => completions.at(-1))
    expect((await fermata.getRun(handle.id).settled()).pendingApprovals).toMatchObject([{ scope: 'uncertain_effect' }])
    expect(t.listEffectIds()).toEqual(titles)
  })

  test('to before an approval leaves the new request pending', async () => {
    const t = await setUp(replyByTask({ a: [[buildCall('pay', 'p')]] }))
    const { fermata, team } = t.createLocalTeam()
    const handle = await fermata.startTasks(team, ONE_TASK, GATED)
    await handle.decide(buildDecision((await waitForApprovals(handle))[0]))
    await handle.result()
    await resetAt(t, handle, 0, (completions) => completions[0])
    expect(await handle.decide(buildDecision((await waitForApprovals(handle))[0], 'reject'))).toEqual({
      outcome: 'applied',
    })
  })
})

describe('migrating runs', () => {
  test('works for concurrent runs after an abandoned attempt', async () => {
    const t = await setUp(replyByTask({ a: [[buildCall('pay', 'p')]] }))
    const first = t.createLocalTeam()
    const results = await Promise.all([1, 2, 3].map(() => first.fermata.runTasks(first.team, ONE_TASK, GATED)))
    const ids = results.map(({ identity }) => identity.runId)
    await (await t.createRawClient()).workflow.getHandle(ids[0]).signal('resume', { taskQueue: 'nobody-polls-this' })
    expect((await first.fermata.restore(first.team, { runId: ids[0] })).status.code).toBe('suspended')
    await first.fermata.close()

    const { fermata, team } = t.createLocalTeam()
    const restored = await Promise.all(ids.map((runId) => fermata.restore(team, { runId })))
    expect(restored.map(({ pendingApprovals }) => pendingApprovals.length)).toEqual([1, 1, 1])
  })

  test('from a live process lets its effect finish', async () => {
    const t = await setUp(replyByTask({ a: [[buildCall('write', 'w', { ms: 5000 })]] }))
    const [first, second] = [t.createLocalTeam(), t.createLocalTeam()]
    const { id: runId } = await first.fermata.startTasks(first.team, ONE_TASK)
    await waitUntil(() => t.readEffectLog().length === 1)
    expect((await second.fermata.runTasks(second.team, ONE_TASK, { runId })).success).toBe(true)
    expect(t.listEffectIds()).toEqual(['w'])
  })
})

test.each(['onToolCall', 'beforeRun'])('an %s that never returns does not block a cancellation', async (hook) => {
  const t = await setUp(replyByTask({ a: [[buildCall('peek', 'p')]] }))
  const callback = jest.fn(() => new Promise(() => {}))
  const { fermata, team } = t.createLocalTeam({ agent: { [hook]: callback } })
  const handle = await fermata.startTasks(team, ONE_TASK)
  await waitUntil(() => callback.mock.calls.length > 0)
  await handle.cancel()
  expect((await handle.result()).status.code).toBe('cancelled')
})

test('an effect interrupted by a timeout or a cancellation has an unknown outcome in the result', async () => {
  const t = await setUp(
    replyByTask({
      a: [[buildCall('pay', 'timed', { firstTime: 'hang' })]],
      b: [[buildCall('pay', 'cancelled', { firstTime: 'hang' })]],
    }),
  )
  const timed = t.createLocalTeam({ agent: { timeoutMs: 2000 } })
  const result = await timed.fermata.runTasks(timed.team, ONE_TASK)
  expect(result.status.message).toContain('during "pay", whose outcome is unknown')

  const { fermata, team } = t.createLocalTeam()
  const handle = await fermata.startTasks(team, [{ title: 'b' }])
  await waitUntil(() => t.readEffectLog().length === 2)
  await handle.cancel()
  for (const { taskResults } of [result, await handle.result()]) {
    expect(taskResults.get('task-1')?.toolCalls).toMatchObject([
      { toolName: 'pay', output: expect.stringContaining('unknown') },
    ])
  }
})

test('an idempotent tool that blocks every worker is not retried indefinitely', async () => {
  const t = await setUp(replyByTask({ a: [[buildCall('upsert', 'x', { blockMs: 2400 })]] }))
  await t.startWorker({ overrides: { heartbeatTimeoutMs: 1000 } })
  expect((await t.createClient().runTasks('ops', ONE_TASK)).errorInfo?.code).toBe('WORKER_LOST')
}, 120_000)

test('client calls handle a missing worker, a short outage and close() during an outage', async () => {
  const t = await setUp(replyByTask({}))
  const sockets: any[] = []
  const proxy = createServer((socket) => {
    const upstream = connect(Number(t.fleet.address.split(':')[1]), '127.0.0.1')
    sockets.push(
      socket.on('error', () => {}),
      upstream.on('error', () => {}),
    )
    socket.pipe(upstream).pipe(socket)
  })
  await new Promise<void>((resolve) => proxy.listen(0, '127.0.0.1', resolve))
  const { port } = proxy.unref().address() as any
  const client = new FermataClient({ temporal: { ...t.fleet, address: `127.0.0.1:${port}` } })
  const handle = await client.startTasks('ops', ONE_TASK)
  const waiting = handle.result().catch((error) => error)
  await waitUntil(async () =>
    (await handle.status()).message?.includes(`No worker on the task queue "${t.fleet.taskQueue}"`),
  )

  const disconnectProxy = async () => {
    proxy.close()
    for (const socket of sockets) socket.destroy()
    await sleep(200)
  }
  await disconnectProxy()
  const pendingStatus = handle.status()
  await sleep(300)
  proxy.listen(port, '127.0.0.1')
  expect((await pendingStatus).state).toBe('running')

  await disconnectProxy()
  const unanswered = handle.status().catch((error) => error)
  await sleep(300)
  await client.close()
  expect([await waiting, await unanswered]).toMatchObject([{ code: 'CLOSED' }, { code: 'CLOSED' }])
})

test('a client that is closed between two attempts of a request makes no further attempt', async () => {
  const t = await setUp(replyByTask({}))
  const { id } = await t.createClient().startTasks('ops', ONE_TASK)
  let attemptCount = 0
  const proxy = await startGrpcProxy(t.fleet.address, ({ body }) => {
    if (!body.includes(id)) return undefined
    attemptCount++
    return { failWith: 'UNAVAILABLE' }
  })
  const script = `
    const { FermataClient } = require(${JSON.stringify(require.resolve('../../dist/client'))})
    const client = new FermataClient({ temporal: { address: '${proxy.address}', namespace: '${NAMESPACE}' } })
    client.getRun('${id}').status().catch((error) => console.log(error.code))
    process.stdin.resume().on('end', () => client.close())`
  const exited = promisify(execFile)(process.execPath, ['-e', script], { env: process.env })
  try {
    await waitUntil(() => attemptCount >= 3)
    exited.child.stdin!.end()
    // The process exits only when no timer is left. An attempt on the closed channel would be an uncaught exception.
    expect((await exited).stdout).toBe('CLOSED\n')
  } finally {
    exited.child.kill()
    await proxy.close()
  }
})

test('a client retains no state for completed requests', async () => {
  const t = await setUp(() => '')
  const server = await TemporalConnection.connect(resolveTarget(t.fleet))
  for (let count = 0; count < 20; count++) await server.call(undefined, () => server.service.getSystemInfo({}))
  const listeners = getEventListeners(server.closed, 'abort')
  await server.close()
  expect(listeners).toEqual([])
})
