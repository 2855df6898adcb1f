import { randomUUID } from 'node:crypto'
import { temporal } from '@temporalio/proto'
import { getWorkflowBundle, loadWorkerModule } from '../../../dist/platform/native-runtime'
import { createWorker, createWorkerParts } from '../../../dist/worker'
import { buildCall, buildDecision, replyByTask, useEngine, waitForApprovals, waitUntil } from '../../support/harness'
import { NAMESPACE } from '../../support/shared-server'
import { advanceClock, closeAfterTest, GATED, getTaskQueue, ONE_TASK } from './support'

const setUp = useEngine()
const PAYMENT = replyByTask({ a: [[buildCall('pay', 'p')]] })
/** Longer than the restart grace period of a named queue, and shorter than a long poll. */
const AFTER_GRACE_PERIOD_MS = 35_000
const { COMMAND_TYPE_START_TIMER } = temporal.api.enums.v1.CommandType

/** Takes the run's next workflow task in place of a worker, and returns its token. */
async function pollWorkflowTask(raw, runId: string): Promise<Uint8Array> {
  const request = { namespace: NAMESPACE, taskQueue: { name: await getTaskQueue(raw, runId) } }
  const poll = () => raw.workflowService.pollWorkflowTaskQueue(request)
  return (await raw.withDeadline(Date.now() + 30_000, poll)).taskToken
}

test('settled() is suspended when a decision reaches a run whose script has exited', async () => {
  const t = await setUp(PAYMENT)
  const { fermata, team } = t.createLocalTeam()
  const { identity, pendingApprovals } = await fermata.runTasks(team, ONE_TASK, GATED)
  await fermata.close()

  const handle = t.createClient().getRun(identity.runId)
  await handle.decide(buildDecision(pendingApprovals[0]))
  const { status, success } = await handle.settled()
  expect({ success, ...status }).toEqual({
    success: false,
    code: 'suspended',
    message: expect.stringMatching(/process that owned it has ended.*restore/),
  })
  expect(await handle.status()).toMatchObject({ state: 'suspended', message: status.message })
})

test('a named queue without workers suspends a run only after the restart grace period', async () => {
  const t = await setUp(replyByTask({}))
  const handle = await t.createClient().startTasks('ops', ONE_TASK)
  advanceClock(20_000)
  expect((await handle.status()).state).toBe('running')
  advanceClock(AFTER_GRACE_PERIOD_MS)
  expect((await handle.settled()).status).toEqual({
    code: 'suspended',
    message: expect.stringContaining(`"${t.fleet.taskQueue}" is polling`),
  })
})

test('a run stays running while a worker with no free slots is alive', async () => {
  const t = await setUp(() => new Promise(() => {}))
  const worker = await t.startWorker({ overrides: { workerSlots: 2, heartbeatTimeoutMs: 300_000 } })
  const handle = await t.createClient().startTasks('ops', [{ title: 'a' }, { title: 'b' }, { title: 'c' }])
  await waitUntil(() => t.model.requests.length === 2)
  advanceClock(AFTER_GRACE_PERIOD_MS)
  expect(await handle.status()).toMatchObject({ state: 'running', message: expect.stringContaining('next task yet') })
  await worker.kill()
  expect((await handle.status()).state).toBe('suspended')
})

test('a paused activity is reported as a suspended run', async () => {
  const t = await setUp(replyByTask({}))
  const config = { ...t.options, temporal: t.fleet, teams: [t.buildOpsTeam()] } as any
  const { options } = closeAfterTest(await createWorkerParts(config))
  const workflowWorker = await loadWorkerModule().Worker.create({
    ...options,
    taskQueue: t.fleet.taskQueue,
    workflowBundle: getWorkflowBundle(),
    enableNonLocalActivities: false,
    maxEagerActivityReservationsPerWorkflowTask: 0,
  })
  const handle = await t.createClient().startTasks('ops', ONE_TASK)
  const raw = await t.createRawClient()
  const { activityId } = await workflowWorker.runUntil(
    waitUntil(async () => (await raw.workflow.getHandle(handle.id).describe()).raw.pendingActivities?.[0]),
  )
  const request = { namespace: NAMESPACE, execution: { workflowId: handle.id }, id: activityId }
  await raw.workflowService.pauseActivity(request)
  closeAfterTest(await createWorker(config))

  const message = expect.stringContaining(`An operator has paused activity ${activityId}`)
  expect((await handle.settled()).status).toEqual({ code: 'suspended', message })
  expect(await handle.status()).toMatchObject({ state: 'suspended', message })
  await raw.workflowService.unpauseActivity(request)
  expect((await handle.settled()).success).toBe(true)
})

test('a failed workflow task suspends the run with its message, until a fixed worker restores it', async () => {
  const t = await setUp(replyByTask({}))
  const handle = await t.createClient().startTasks('ops', ONE_TASK)
  const raw = await t.createRawClient()
  const taskToken = await pollWorkflowTask(raw, handle.id)
  const failure = { message: 'This run has stored format 99.' }
  await raw.workflowService.respondWorkflowTaskFailed({ namespace: NAMESPACE, taskToken, failure })

  const message = expect.stringMatching(/^The run waits .*: This run has stored format 99\.$/)
  expect(await handle.status()).toMatchObject({ state: 'suspended', message })
  expect((await handle.settled()).status).toEqual({ code: 'suspended', message })
  const { fermata, team } = t.createLocalTeam()
  expect((await fermata.restore(team, { runId: handle.id })).success).toBe(true)
})

test('restore returns suspended when its own worker fails the workflow task too', async () => {
  const t = await setUp(PAYMENT)
  const first = t.createLocalTeam()
  const { runId } = (await first.fermata.runTasks(first.team, ONE_TASK, GATED)).identity
  await first.fermata.close()
  const raw = await t.createRawClient()
  await raw.workflow.getHandle(runId).signal('resume', {})
  const taskToken = await pollWorkflowTask(raw, runId)
  // No release schedules this timer, so every replay fails.
  const timer = { timerId: 'unknown', startToFireTimeout: { seconds: 3600 } }
  const commands = [{ commandType: COMMAND_TYPE_START_TIMER, startTimerCommandAttributes: timer }] as any
  await raw.workflowService.respondWorkflowTaskCompleted({ namespace: NAMESPACE, taskToken, commands })

  const { fermata, team } = t.createLocalTeam()
  expect((await fermata.restore(team, { runId })).status).toEqual({
    code: 'suspended',
    message: expect.stringMatching(/^The run waits .*Nondeterminism/i),
  })
})

describe('a second process', () => {
  test('that joins a run takes it over only when its owner exits', async () => {
    const t = await setUp(PAYMENT)
    const options = { ...GATED, runId: randomUUID() }
    const owner = await t.startWorker({ run: { tasks: ONE_TASK, options } })
    const raw = await t.createRawClient()
    const ownerQueue = await getTaskQueue(raw, options.runId)
    const [request] = await waitForApprovals(t.createClient().getRun(options.runId))

    const { fermata, team } = t.createLocalTeam()
    const handle = await fermata.startTasks(team, ONE_TASK, options)
    expect(await getTaskQueue(raw, handle.id)).toBe(ownerQueue)
    await owner.kill()
    await handle.decide(buildDecision(request))
    expect((await handle.settled()).success).toBe(true)
    expect(t.listEffectIds()).toEqual(['p'])
  })

  test('that restores a run and exits returns it to its owner, even if it is not awaited', async () => {
    const t = await setUp(PAYMENT)
    const [owner, other] = [t.createLocalTeam(), t.createLocalTeam()]
    const { id: runId } = await owner.fermata.startTasks(owner.team, ONE_TASK, GATED)
    const { pendingApprovals } = await other.fermata.restore(other.team, { runId })
    await other.fermata.close()

    const handle = t.createClient().getRun(runId)
    await handle.decide(buildDecision(pendingApprovals[0]))
    expect((await handle.result()).success).toBe(true)
  })

  test('that restores a run and exits does not make its owner end a pause', async () => {
    const t = await setUp(PAYMENT)
    const [owner, other] = [t.createLocalTeam(), t.createLocalTeam()]
    const handle = await owner.fermata.startTasks(owner.team, ONE_TASK, GATED)
    const { pendingApprovals } = await other.fermata.restore(other.team, { runId: handle.id })
    await other.fermata.close()

    await handle.pause()
    await handle.decide(buildDecision(pendingApprovals[0]))
    expect((await handle.settled()).status.message).toContain('Paused')
    expect(t.listEffectIds()).toEqual([])
    await handle.resume()
    expect((await handle.settled()).success).toBe(true)
  })
})
