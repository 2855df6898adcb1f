import { RawValue } from '@temporalio/common'
import {
  buildCall,
  buildDecision,
  collect,
  listEvents,
  replyByTask,
  useEngine,
  waitForApprovals,
  waitUntil,
} from '../../support/harness'

const setUp = useEngine()

async function setUpWithWorker(respond, team = {}) {
  const t = await setUp(respond)
  await t.startWorker({ team })
  const raw = await t.createRawClient()
  const startWorkflow = (...args) =>
    raw.workflow.start('teamRun', { workflowId: `plain-${Math.random()}`, taskQueue: t.fleet.taskQueue, args })
  return { ...t, raw, start: startWorkflow }
}

test('a plain Temporal client can drive a run from start to result', async () => {
  const work = replyByTask({ a: [[buildCall('pay', 'p')]] })
  const t = await setUpWithWorker(
    (request) =>
      request.prompt.startsWith('Plan')
        ? '[{"title": "a"}]'
        : request.prompt.startsWith('# Goal')
          ? 'Paid.'
          : work(request),
    { requireApproval: { tools: 'consequential' } },
  )
  const workflow = await t.start({ team: 'ops', goal: 'First check, then pay.', mode: null })
  const status: any = await waitUntil(async () => {
    const answer: any = await workflow.query('status')
    return answer.state === 'suspended' && answer
  })
  expect((await workflow.describe()).memo?.status).toEqual(status)
  const { currentDetails }: any = await workflow.query('__temporal_workflow_metadata')
  expect(currentDetails).toContain('**a**, by operator: **waits for approval**')

  await workflow.signal('approval', buildDecision(status.pendingApprovals[0]))
  expect(await workflow.result()).toMatchObject({
    status: 'ok',
    output: 'Paid.',
    tasks: { completed: 1, failed: 0, skipped: 0 },
  })
})

test('a malformed run fails immediately with a typed error', async () => {
  const t = await setUpWithWorker(replyByTask({}))
  const cases = [
    [[], 'INVALID_INPUT'],
    [['ops'], 'INVALID_INPUT'],
    [[{ team: 'ops' }], 'INVALID_INPUT'],
    [[{ team: 'ops', goal: 'Go.', agents: [{ name: 'mine' }] }], 'INVALID_INPUT'],
    [[{ team: 'ops', tasks: [7] }], 'INVALID_TASK'],
    [[{ team: 'ops', tasks: [{ title: 'a', dependsOn: ['a'] }] }], 'INVALID_TASK_DEPENDENCIES'],
    [[{ team: 'ops', agent: 'nobody', prompt: 'Go.' }], 'INVALID_ASSIGNEE'],
  ] as const
  for (const [args, code] of cases) {
    const workflow = await t.start(...args)
    await expect(workflow.result()).rejects.toMatchObject({ cause: { type: code } })
    const handle = t.createClient().getRun(workflow.workflowId)
    expect(await handle.result()).toMatchObject({ status: { code: 'error' }, errorInfo: { code } })
    expect(listEvents(await handle.history()).filter((event) => event.workflowTaskFailedEventAttributes)).toEqual([])
  }
  expect(t.model.requests).toEqual([])
})

test('malformed signals are recorded without effect', async () => {
  const t = await setUpWithWorker(replyByTask({}), { requireApproval: { plan: true } })
  const workflow = await t.start({ team: 'ops', tasks: [{ title: 'a' }] })
  const handle = t.createClient().getRun(workflow.workflowId)
  const [request] = await waitForApprovals(handle)
  const notJson = RawValue.fromPayload({
    metadata: { encoding: Buffer.from('json/plain') },
    data: Buffer.from('{oops'),
  })
  const bad = [
    [],
    ['approve'],
    [notJson],
    [buildDecision(request, 'yes')],
    [buildDecision(request, 'approve', { reviewer: 'me' })],
    [buildDecision(request, 'approve', { requestHash: 'abc' })],
  ]
  for (const args of bad) await workflow.signal('approval', ...args)
  await workflow.signal('resume', notJson)

  expect(await handle.settled()).toMatchObject({ pendingApprovals: [{ id: 'plan' }] })
  await handle.decide(buildDecision(request))
  expect((await collect(handle.events())).filter(({ type }) => type === 'warning')).toHaveLength(bad.length + 1)
  expect((await handle.result()).success).toBe(true)
})

test('state supplied by a caller cannot bypass a gate', async () => {
  const t = await setUpWithWorker(replyByTask({}), { requireApproval: { plan: true } })
  const workflow = await t.start(
    { team: 'ops', tasks: [{ title: 'a' }] },
    { planApproved: true, segments: [], pending: [], decided: [] },
  )
  expect((await t.createClient().getRun(workflow.workflowId).settled()).pendingApprovals).toMatchObject([
    { scope: 'plan' },
  ])
})

test('status reports an unknown team or a termination', async () => {
  const t = await setUpWithWorker(replyByTask({}))
  const client = t.createClient()
  const result = await client.runTeam('sales', 'Sell.', { mode: 'team' })
  expect(result.status).toEqual({
    code: 'suspended',
    message: expect.stringContaining('No worker has the team "sales"'),
  })

  const { runId } = result.identity
  await t.raw.workflow.getHandle(runId).terminate('Not needed.')
  expect(await client.getRun(runId).result()).toMatchObject({
    status: { code: 'cancelled' },
    errorInfo: { code: 'RUN_TERMINATED' },
  })
  const listed = await waitUntil(async () =>
    (await client.listRuns()).find((run) => run.runId === runId && run.state === 'cancelled'),
  )
  expect(listed).toMatchObject({ team: 'sales', about: 'Sell.', pendingCount: 0 })
})

test("a user's Temporal worker runs teams alongside its own workflows", async () => {
  const t = await setUp(replyByTask({ a: [[buildCall('pay', 'p')]] }))
  const { taskQueue } = t.fleet
  await t.startWorker({ ownWorkflows: require.resolve('./custom-workflows') })
  const greeting = await (await t.createRawClient()).workflow.execute('greet', {
    workflowId: taskQueue,
    taskQueue,
    args: ['you'],
  })
  const result = await t.createClient().runTasks('ops', [{ title: 'a' }])
  expect([greeting, result.success, t.listEffectIds()]).toEqual(['Hello, you', true, ['p']])
})
