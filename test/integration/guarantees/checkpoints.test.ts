import { temporal } from '@temporalio/proto'
import { startGrpcProxy } from '../../support/grpc-proxy'
import { buildCall, buildDecision, replyByTask, useEngine, waitForApprovals, waitUntil } from '../../support/harness'
import { expectVerified, ONE_TASK, runTemporalCli } from './support'

const setUp = useEngine()
const HEARTBEAT = 'RecordActivityTaskHeartbeat'
const { RecordActivityTaskHeartbeatRequest } = temporal.api.workflowservice.v1

/** Rejects every request until the run ends, and returns the scopes of the requests. */
async function rejectUntilEnd(run) {
  const scopes: string[] = []
  for (let result = await run.settled(); result.pendingApprovals.length > 0; result = await run.settled()) {
    for (const request of result.pendingApprovals) {
      scopes.push(request.scope)
      await run.decide(buildDecision(request, 'reject'))
    }
  }
  return scopes
}

/** Starts a worker behind a proxy that keeps every heartbeat, and can deliver them again in any order. */
async function startRecordedWorker(t, getAction = (_index): any => undefined) {
  const heartbeats: Buffer[] = []
  const proxy = await startGrpcProxy(t.fleet.address, ({ method, body }) =>
    method === HEARTBEAT ? getAction(heartbeats.push(body) - 1) : undefined,
  )
  const worker = await t.startWorker({ overrides: { temporal: { ...t.fleet, address: proxy.address } } })
  const { workflowService } = await t.createRawClient()
  /** Delivers the heartbeats newest first, so that each activity is left with its oldest. */
  const replayOldest = async () => {
    for (const body of heartbeats.toReversed())
      await workflowService.recordActivityTaskHeartbeat(RecordActivityTaskHeartbeatRequest.decode(body)).catch(() => {})
  }
  return { worker, replayOldest, [Symbol.asyncDispose]: () => proxy.close() }
}

describe('a late copy of an earlier heartbeat cannot erase an intent', () => {
  const payAfterSlowReply = ({ turn }) =>
    [{ calls: [buildCall('peek', 'read')] }, { calls: [buildCall('pay', 'p', { firstTime: 'die' })], delayMs: 250 }][
      turn
    ] ?? 'ok'

  test.each([
    [
      'after the SDK retried it',
      (index) => (index === 0 ? { failWith: 'UNAVAILABLE', deliver: true, delayMs: 600 } : undefined),
    ],
    ['that nobody reported', () => undefined],
  ])('%s', async (_name, getAction) => {
    const t = await setUp(payAfterSlowReply)
    await using first = await startRecordedWorker(t, getAction)
    const run = await t.createClient().startTasks('ops', ONE_TASK)
    await first.worker.exited
    await first.replayOldest()
    await t.startWorker()
    expect(await rejectUntilEnd(run)).toEqual(['uncertain_effect'])
    expect(t.listEffectIds()).toEqual(['read', 'p'])
    await expectVerified(run)
  })

  test('in a burst of rapid effects that share an activity', async () => {
    const turns = Array.from({ length: 60 }, (_, index) => [buildCall('write', `w${index}`)])
    const t = await setUp(replyByTask({ a: [...turns, [buildCall('pay', 'p', { firstTime: 'die' })]] }))
    await using first = await startRecordedWorker(t)
    const run = await t.createClient().startTasks('ops', ONE_TASK)
    await first.worker.exited
    await first.replayOldest()
    await t.startWorker()
    expect(new Set(await rejectUntilEnd(run))).toEqual(new Set(['uncertain_effect']))
    expect(t.listEffectIds()).toEqual([...turns.map(([{ input }]) => input.id), 'p'])
    await expectVerified(run)
  })
})

describe('an operator who discards the checkpoint of an effect in flight makes its outcome unknown', () => {
  async function crashInEffect() {
    const t = await setUp(
      replyByTask({ a: [[buildCall('pay', 'p', { firstTime: 'hang' })], [buildCall('write', 'later')]] }),
    )
    const worker = await t.startWorker({ overrides: { heartbeatTimeoutMs: 4000 } })
    const run = await t.createClient().startTasks('ops', ONE_TASK)
    await waitUntil(() => t.readEffectLog().length === 1)
    const { raw } = await (await t.createRawClient()).workflow.getHandle(run.id).describe()
    await worker.kill()
    const activity = ['--workflow-id', run.id, '--activity-id', raw.pendingActivities?.[0]?.activityId]
    return { t, run, operate: (verb, ...flags) => runTemporalCli(t, 'activity', verb, ...activity, ...flags) }
  }

  test.each(['null', '{"stop": {"type": "done"}}'])('by completing the activity with %s', async (result) => {
    const { t, run, operate } = await crashInEffect()
    await operate('complete', '--result', result)
    await t.startWorker()
    expect(await waitForApprovals(run)).toMatchObject([{ scope: 'uncertain_effect', toolName: 'pay' }])
    expect(t.listEffectIds()).toEqual(['p'])
    await expectVerified(run)
  })

  test('by unpausing it with --reset-heartbeats, without affecting later calls', async () => {
    const { t, run, operate } = await crashInEffect()
    await operate('pause')
    await operate('unpause', '--reset-heartbeats')
    await t.startWorker()
    expect(await rejectUntilEnd(run)).toEqual(['uncertain_effect'])
    expect(t.listEffectIds()).toEqual(['p', 'later'])
    await expectVerified(run)
  })
})

test('a deploy that marks a tool idempotent does not repeat a call that started before it', async () => {
  const t = await setUp(replyByTask({ a: [[buildCall('write', 'w', { firstTime: 'die' })]] }))
  const worker = await t.startWorker()
  const run = await t.createClient().startTasks('ops', ONE_TASK)
  await worker.exited
  const customTools = t.buildOpsTeam().agents[0].customTools.map((tool) => ({ ...tool, idempotent: true }))
  const { fermata, team } = t.createLocalTeam({ agent: { customTools } }, { temporal: t.fleet })
  await fermata.restore(team, { runId: run.id })
  expect(await rejectUntilEnd(run)).toEqual(['uncertain_effect'])
  expect(t.listEffectIds()).toEqual(['w'])
  await expectVerified(run)
})

test('a lost activity with only a cost budget is not charged against a token limit', async () => {
  const t = await setUp(({ prompt }) => (t.model.requests.length === 1 ? { fault: 'stall' } : prompt))
  const { fermata, team } = t.createLocalTeam({}, { estimateCost: () => 1 })
  const tasks = [{ title: 'a' }, { title: 'b', dependsOn: ['a'] }]
  const run = await fermata.startTasks(team, tasks, { maxCostBudget: 100 })
  await waitUntil(() => t.model.requests.length === 1)
  const { activity, workflow } = await t.createRawClient()
  const { raw } = await workflow.getHandle(run.id).describe()
  await activity.fail({ workflowId: run.id, activityId: raw.pendingActivities![0]!.activityId! }, new Error('lost'))
  expect((await run.result()).status).toEqual({ code: 'ok' })
})
