import { randomUUID } from 'node:crypto'
import { Context } from '@temporalio/activity'
import * as commands from '../../../dist/cli/commands/schedule'
import { getWorkflowBundle, loadWorkerModule } from '../../../dist/platform/native-runtime'
import { createWorkerParts } from '../../../dist/worker'
import { generateKey } from '../../support/encryption-keys'
import {
  buildDecision,
  decodeExportText,
  getTaskTitle,
  listEvents,
  replyByTask,
  useEngine,
  waitForApprovals,
  waitUntil,
} from '../../support/harness'
import { NAMESPACE } from '../../support/shared-server'

const setUp = useEngine()
const RARE_TIMING = { cron: '30 9 29 2 *' }
const buildError = (code: string, expectedText: string) => ({ code, message: expect.stringContaining(expectedText) })
const getStartAttributes = (exported) => listEvents(exported)[0].workflowExecutionStartedEventAttributes

async function triggerSchedule(client, id: string) {
  const result = await client.schedules.trigger(id)
  expect(result.outcome).toBe('started')
  return client.getRun(result.runId)
}

describe('schedules', () => {
  test('start encrypted runs in the process that created them', async () => {
    const { createLocalTeam, fleet } = await setUp(() => 'secret answer')
    const { fermata, team } = createLocalTeam({}, { temporal: { ...fleet, encryptionKeys: [generateKey()] } })
    const options = { mode: 'single', metadata: { tenant: 'secret' }, priority: { fairnessKey: 'acme' } } as const
    await fermata.schedules.create('ticks', { team, goal: 'The secret goal', every: '1s', options })
    // Temporal passes the first run's result to the second.
    const { runId } = await waitUntil(async () => (await fermata.schedules.get('ticks')).recent[1])
    await fermata.schedules.delete('ticks')

    const run = fermata.getRun(runId)
    expect(await run.result()).toMatchObject({ success: true, output: 'secret answer' })
    expect(await run.verify()).toMatchObject({ ok: true })
    const listed = await waitUntil(async () => (await fermata.listRuns()).find((each) => each.runId === runId))
    expect(listed).toMatchObject({ team: 'ops', about: 'The secret goal' })
    const exported = await run.history()
    expect(decodeExportText(exported)).not.toContain('secret')
    expect(getStartAttributes(exported)).toMatchObject({ workflowTaskTimeout: '8s', priority: { fairnessKey: 'acme' } })
    await expect(fermata.schedules.get('ticks')).rejects.toMatchObject({ code: 'SCHEDULE_NOT_FOUND' })
  })

  test('keep their paused state when replaced, and their timing when the replacement is invalid', async () => {
    const { createClient, createLocalTeam, fleet } = await setUp(replyByTask({}))
    const client = createClient()
    const { schedules } = client
    await schedules.create('report', { team: 'ops', tasks: [{ title: 'old' }], every: '3650d' })
    await schedules.pause('report')
    const plan = { version: 1 as const, tasks: [{ title: 'new' }] }
    const config = { team: 'ops', plan, ...RARE_TIMING, timeZone: 'Asia/Tokyo', overlap: 'queue' as const }
    const replaced = await schedules.create('report', config)
    expect(replaced).toMatchObject({
      ...RARE_TIMING,
      paused: true,
      every: undefined,
      overlap: 'queue',
      catchUp: 3_600_000,
    })
    expect(replaced.next[0]?.toISOString()).toMatch(/-02-29T00:30:00/)

    for (const [cron, expectedText] of [
      ['0 0 30 2 *', 'matches no date'],
      ['61 * * * *', 'Temporal rejects'],
    ] as const) {
      for (const id of ['report', 'fresh'])
        await expect(schedules.create(id, { ...config, cron })).rejects.toMatchObject(
          buildError('INVALID_SCHEDULE', expectedText),
        )
    }
    expect(await schedules.get('report')).toEqual(replaced)
    await expect(schedules.get('fresh')).rejects.toMatchObject({ code: 'SCHEDULE_NOT_FOUND' })

    await createLocalTeam({}, { temporal: fleet }).fermata.schedules.resume('report')
    const { tasks } = await (await triggerSchedule(client, 'report')).result()
    expect(tasks).toMatchObject([{ title: 'new', status: 'completed' }])
    const listed = await waitUntil(async () => (await schedules.list()).find(({ id }) => id === 'report'))
    expect(listed).toMatchObject({ team: 'ops', paused: false, counts: { started: 1 } })
  })

  test('apply their overlap policy while a run waits for approval', async () => {
    const { createLocalTeam, fleet } = await setUp(replyByTask({}))
    const { fermata, team } = createLocalTeam({}, { temporal: fleet })
    const config = { team, tasks: [{ title: 'a' }], ...RARE_TIMING, options: { requireApproval: { plan: true } } }
    await fermata.schedules.create('gated', config)
    const first = await triggerSchedule(fermata, 'gated')
    const [request] = await waitForApprovals(first)
    expect(await fermata.schedules.trigger('gated')).toEqual({ outcome: 'skipped' })

    await fermata.schedules.create('gated', { ...config, overlap: 'queue' })
    expect(await fermata.schedules.trigger('gated')).toEqual({ outcome: 'queued' })
    await first.decide(buildDecision(request))
    const { runId } = await waitUntil(async () => (await fermata.schedules.get('gated')).recent[1])
    expect((await fermata.getRun(runId).settled()).status.code).toBe('suspended')

    await fermata.schedules.create('gated', { ...config, overlap: 'cancel' })
    await fermata.schedules.trigger('gated')
    expect((await fermata.getRun(runId).result()).status.code).toBe('cancelled')
    await waitUntil(async () => (await fermata.schedules.get('gated')).counts.started === 3)
  })

  test('name the run whose pending approval blocks them', async () => {
    const { createLocalTeam, fleet } = await setUp(replyByTask({}))
    const { fermata, team } = createLocalTeam({}, { temporal: fleet })
    const options = { requireApproval: { plan: true } }
    await fermata.schedules.create('ignored', { team, tasks: [{ title: 'a' }], ...RARE_TIMING, options })
    const run = await triggerSchedule(fermata, 'ignored')
    const getBlockingRun = async () => (await fermata.schedules.get('ignored')).blockedBy
    await waitUntil(async () => (await getBlockingRun())?.state === 'suspended')
    const message = expect.stringMatching(`until "${run.id}" ends. It waits for an approval`)
    expect(await getBlockingRun()).toEqual({ runId: run.id, state: 'suspended', pendingCount: 1, message })

    const flags = { address: fleet.address, namespace: NAMESPACE }
    await waitUntil(async () => (await fermata.schedules.list()).some(({ id }) => id === 'ignored'))
    for (const { lines } of [await commands.listSchedules(flags), await commands.triggerSchedule('ignored', flags)])
      expect(lines!.join(' ').replace(/\s+/g, ' ')).toEqual(message)

    await run.cancel()
    await run.result()
    expect(await getBlockingRun()).toBeUndefined()
  })

  test('reject invalid settings and schedules of other programs', async () => {
    const { createLocalTeam, fleet, createRawClient } = await setUp(() => 'unused')
    const lone = createLocalTeam()
    await expect(
      lone.fermata.schedules.create('x', { team: lone.team, goal: 'g', ...RARE_TIMING }),
    ).rejects.toMatchObject(buildError('INVALID_SCHEDULE', 'temporal.taskQueue'))
    const { fermata, team } = createLocalTeam({}, { temporal: fleet })
    const cases: [object, string][] = [
      [{ options: { coordinator: { model: 'other' } } }, 'only in this process'],
      [{ options: { verifyJudges: [{ name: 'judge' }] } }, 'judges by name'],
      [{ options: { abortSignal: AbortSignal.abort() } }, 'many runs'],
      [{ goal: '語'.repeat(90_000) }, "a schedule's limit"],
      [{ goal: undefined, tasks: [{ title: 'a', assignee: 'nobody' }] }, 'nobody'],
      [{ tasks: [{ title: 'a' }] }, 'exactly one'],
      [{ cron: '0 0 9 * * *' }, 'five fields'],
      [{ cron: '0 9 1 * MON' }, 'two schedules'],
      [{ timeZone: 'Mars/Olympus' }, 'IANA'],
      [{ every: '1h' }, 'either'],
      [{ cron: undefined, every: 60 }, 'whole seconds'],
      [{ cron: undefined, every: '1d', timeZone: 'Asia/Tokyo' }, 'does not apply to "every"'],
    ]
    for (const [change, expectedText] of cases)
      await expect(fermata.schedules.create('x', { team, goal: 'g', ...RARE_TIMING, ...change })).rejects.toThrow(
        expectedText,
      )
    await expect(fermata.schedules.pause('x')).rejects.toMatchObject({ code: 'SCHEDULE_NOT_FOUND' })

    const action = { type: 'startWorkflow', workflowType: 'backup', taskQueue: 'elsewhere' } as const
    const foreignSchedule = await (await createRawClient()).schedule.create({ scheduleId: 'theirs', spec: {}, action })
    const conflict = { code: 'SCHEDULE_ID_CONFLICT' }
    await expect(fermata.schedules.create('theirs', { team, goal: 'g', ...RARE_TIMING })).rejects.toMatchObject(
      conflict,
    )
    await expect(fermata.schedules.delete('theirs')).rejects.toMatchObject(conflict)
    expect((await foreignSchedule.describe()).action).toMatchObject(action)
  })
})

describe('priority', () => {
  const BACKLOG = 16

  async function withWorker({ options, fleet, buildOpsTeam }, team, limits: object, work: () => Promise<void>) {
    const parts = await createWorkerParts({ ...options, temporal: fleet, teams: [buildOpsTeam(team)] })
    const own = { ...limits, taskQueue: fleet.taskQueue, workflowBundle: getWorkflowBundle() }
    const worker = await loadWorkerModule().Worker.create({ ...parts.options, ...own })
    await worker.runUntil(work).finally(parts.close)
  }

  test.each([
    ['a run with its own fairness key passes', { fairnessKey: 'busy' }, { fairnessKey: 'quiet' }, true],
    ['an urgent run passes', undefined, { priorityKey: 1 }, true],
    ['a run with the same key waits for', { fairnessKey: 'busy' }, { fairnessKey: 'busy' }, false],
  ])('%s the backlog of a worker with one slot', async (_, busy, quiet, passes) => {
    const runId = `quiet-${randomUUID()}`
    const countEarlierCalls = () => engine.model.requests.findIndex((request) => getTaskTitle(request) === 'quiet')
    const isWaiting = async () => {
      const description = await raw.workflow
        .getHandle(runId)
        .describe()
        .catch(() => undefined)
      return description?.raw.pendingActivities?.length
    }
    // No call ends while the quiet run is between steps, so the backlog cannot drain early on a slow machine.
    const engine = await setUp(() => waitUntil(() => countEarlierCalls() >= 0 || isWaiting()).then(() => 'done'))
    const [client, raw] = [engine.createClient(), await engine.createRawClient()]
    const queue = { namespace: NAMESPACE, taskQueue: { name: engine.fleet.taskQueue }, taskQueueType: 2 }

    await withWorker(engine, { maxConcurrency: BACKLOG }, { maxConcurrentActivityTaskExecutions: 1 }, async () => {
      const tasks = Array.from({ length: BACKLOG }, (_, index) => ({ title: `busy ${index}` }))
      const backlog = await client.startTasks('ops', tasks, { priority: busy })
      await waitUntil(async () => {
        const { stats } = await raw.workflowService.describeTaskQueue({ ...queue, reportStats: true })
        return Number(stats?.approximateBacklogCount) >= BACKLOG - 1
      })
      await client.runTasks('ops', [{ title: 'quiet' }], { runId, priority: quiet })
      await backlog.cancel()
      await backlog.result()
    })
    expect(countEarlierCalls() < BACKLOG / 2).toBe(passes)
  })

  test('is inherited by every activity, also after continue-as-new', async () => {
    const engine = await setUp(replyByTask({}), { maxHistoryEvents: 20 })
    const seen: unknown[] = []
    const beforeRun = (context) => {
      seen.push(Context.current().info.priority)
      return context
    }
    const tasks = [0, 1, 2, 3].map((index) => ({ id: `t${index}`, dependsOn: index > 0 ? [`t${index - 1}`] : [] }))
    const priority = { priorityKey: 2, fairnessKey: 'acme', fairnessWeight: 4 }
    // The server reports an activity's priority only if it was dispatched through the queue.
    await withWorker(engine, { agent: { beforeRun } }, { maxEagerActivityReservationsPerWorkflowTask: 0 }, async () => {
      const run = await engine.createClient().startTasks('ops', tasks, { priority })
      expect((await run.result()).success).toBe(true)
      expect((await run.history()).executions.length).toBeGreaterThan(1)
    })
    expect(seen).toEqual(tasks.map(() => priority))
  })
})
