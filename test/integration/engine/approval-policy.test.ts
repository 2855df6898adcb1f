import { generateKeyPairSync } from 'node:crypto'
import { signDecision } from '../../../dist/client'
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
const PAY = replyByTask({ a: [[buildCall('pay', 'p', { ms: 50 })]] })
const ONE_TASK = [{ title: 'a' }]
const buildReviewerDecision = (request, id, decision = 'approve', extra = {}) =>
  buildDecision(request, decision, { reviewer: { id }, ...extra })

async function startSuspendedRun(team = {}, respond = PAY, options = {}) {
  const t = await setUp(respond)
  const { fermata, team: ops } = t.createLocalTeam(team, options)
  const handle = await fermata.startTasks(ops, ONE_TASK, GATED)
  return { t, handle, request: (await handle.settled()).pendingApprovals[0] }
}

describe('an edit', () => {
  test("of a tool's arguments runs as edited after validation", async () => {
    const { t, handle, request } = await startSuspendedRun()
    const approveWithEdit = (edit) => handle.decide(buildDecision(request, 'approve', { edit }))
    expect(await approveWithEdit({ input: { id: 'q', ms: 'five' } })).toEqual({
      outcome: 'refused',
      why: expect.stringMatching(/expected number.*at ms/),
    })
    expect((await approveWithEdit({ tasks: [] })).outcome).toBe('refused')
    expect(await handle.approvals()).toEqual([request])

    expect(await approveWithEdit({ input: { id: 'q', ms: 5 } })).toEqual({ outcome: 'applied' })
    const result = await handle.result()
    expect(t.listEffectIds()).toEqual(['q'])
    expect(result.taskResults.get('task-1')?.toolCalls[0].input).toEqual({ id: 'q', ms: 5 })
    const { body, results } = t.model.requests[1]
    expect(JSON.parse(body.messages[2].tool_calls[0].function.arguments)).toEqual({ id: 'p', ms: 50 })
    expect(results[0].content).toMatch(/reviewer changed.*"ms":5.*q done/s)
    expect((await handle.verify()).failures).toEqual([])
  })

  test('cannot bypass onToolCall', async () => {
    const { t, handle, request } = await startSuspendedRun({
      onToolCall: ({ input }) => ({ action: input.id === 'p' ? 'suspend' : 'deny' }),
    })
    await handle.decide(buildDecision(request, 'approve', { edit: { input: { id: 'forbidden' } } }))
    await handle.result()
    expect(t.readEffectLog()).toEqual([])
  })

  test('of a plan is what runs, also after continue-as-new', async () => {
    const t = await setUp(replyByTask({}), { maxHistoryEvents: 20 })
    const { fermata, team } = t.createLocalTeam()
    const handle = await fermata.startTasks(team, [{ title: 'a' }, { title: 'b' }, { title: 'c', dependsOn: ['a'] }], {
      requireApproval: { plan: true },
    })
    const [request] = await waitForApprovals(handle)
    const [a, , c] = request.content.tasks
    const approveWithEdit = (...tasks) => handle.decide(buildDecision(request, 'approve', { edit: { tasks } }))
    expect((await approveWithEdit({ ...a, assignee: 'nobody' })).why).toContain('not on the team')
    expect((await approveWithEdit(c)).why).toContain('"task-1"')

    await approveWithEdit({ ...a, title: 'A2' }, c, { title: 'd', dependsOn: ['c'] }, { title: 'e', dependsOn: ['d'] })
    const result = await fermata.getRun(handle.id).result()
    expect(result.tasks.map(({ title, status }) => `${title} ${status}`)).toEqual([
      'A2 completed',
      'c completed',
      'd completed',
      'e completed',
    ])
    expect(t.model.requests.map(getTaskTitle)).toEqual(['A2', 'c', 'd', 'e'])
    expect(await handle.verify()).toMatchObject({ failures: [] })
  })
})

describe('expiry', () => {
  const PAY_TWICE = replyByTask({ a: [[buildCall('pay', 'first')], [buildCall('pay', 'second')]] })

  test('rejects the request, and a late decision does not apply to the next one', async () => {
    const { t, handle, request } = await startSuspendedRun({ approvalPolicy: { expiresInMs: 4000 } }, PAY_TWICE)
    const next = await waitUntil(async () => (await handle.approvals()).find(({ id }) => id !== request.id))
    expect(await handle.decide(buildDecision(request))).toEqual({ outcome: 'expired' })
    await (await t.createRawClient()).workflow.getHandle(handle.id).signal('approval', buildDecision(request))
    await handle.decide(buildDecision(next))

    expect((await handle.result()).approvalDecisions).toMatchObject([
      { decision: 'reject', expired: true },
      { decision: 'approve' },
    ])
    expect(t.model.requests[1].results[0].content).toContain('in time')
    expect(t.listEffectIds()).toEqual(['second'])
  })

  test.each([
    ['in the same execution', false],
    ['only after continue-as-new', true],
  ])('uses the time at which a decision was sent while no worker ran, when checked %s', async (_, continuesAsNew) => {
    const t = await setUp(replyByTask({ a: [[buildCall('pay', 'early'), buildCall('pay', 'late')]] }))
    const team = { approvalPolicy: { expiresInMs: 4000 } }
    const worker = await t.startWorker({ team, overrides: { maxHistoryEvents: 80 } })
    const handle = await t.createClient().startTasks('ops', ONE_TASK, GATED)
    const [early, late] = await waitForApprovals(handle, 2)
    await worker.kill()

    const workflow = (await t.createRawClient()).workflow.getHandle(handle.id)
    await workflow.signal('approval', buildDecision(early))
    await sleep(Date.parse(late.expiresAt) - Date.now() + 50)
    for (let count = 0; continuesAsNew && count < 80; count++) await workflow.signal('noise')
    await workflow.signal('approval', buildDecision(late))
    await t.startWorker({ team })
    await handle.result()
    expect(t.listEffectIds()).toEqual(['early'])
    const { failures, executions } = await handle.verify()
    expect([failures, executions > 1]).toEqual([[], continuesAsNew])
  })
})

describe('a quorum', () => {
  const approvalPolicy = { quorum: 2, reviewers: ['r1', 'r2', 'r3'] }

  test('counts distinct listed reviewers of the same content across continue-as-new', async () => {
    const { t, handle, request } = await startSuspendedRun({ approvalPolicy }, PAY, { maxHistoryEvents: 20 })
    const outcomes: string[] = []
    const edited = { edit: { input: { id: 'other' } } }
    for (const decision of [
      buildReviewerDecision(request, 'r1'),
      buildReviewerDecision(request, 'r1'),
      buildReviewerDecision(request, 'stranger'),
      buildReviewerDecision(request, 'stranger', 'reject'),
      buildReviewerDecision(request, 'r2', 'approve', edited),
    ]) {
      outcomes.push((await handle.decide(decision)).outcome)
    }
    expect(outcomes).toEqual(['counted', 'refused', 'refused', 'refused', 'counted'])
    expect(await handle.approvals()).toMatchObject([{ quorum: 2, votes: [{ reviewer: { id: 'r1' } }, edited] }])
    expect(t.readEffectLog()).toEqual([])

    expect((await handle.decide(buildReviewerDecision(request, 'r3'))).outcome).toBe('applied')
    const { approvalDecisions } = await handle.result()
    expect(approvalDecisions.map(({ reviewer }) => reviewer.id)).toEqual(['r1', 'r2', 'r3'])
    expect(approvalDecisions.every(({ decidedAt }) => decidedAt >= request.requestedAt)).toBe(true)
    expect(t.listEffectIds()).toEqual(['p'])
    const { failures, executions } = await handle.verify()
    expect([failures, executions > 1]).toEqual([[], true])
  })

  test('is ended by one rejection', async () => {
    const { t, handle, request } = await startSuspendedRun({ approvalPolicy })
    await handle.decide(buildReviewerDecision(request, 'r1'))
    expect((await handle.decide(buildReviewerDecision(request, 'r2', 'reject'))).outcome).toBe('applied')
    await handle.result()
    expect(t.readEffectLog()).toEqual([])
  })

  test('that is unreachable, or reachable by one reviewer, is invalid', async () => {
    const t = await setUp(PAY)
    for (const reviewers of [undefined, ['r1', 'r1']])
      expect(() => t.createLocalTeam({ approvalPolicy: { quorum: 2, reviewers } })).toThrow(/distinct reviewers/)
  })
})

test("with reviewer keys, a decision counts only if the worker's current keys verify its signature", async () => {
  const [old, current, other] = [1, 2, 3].map(() => generateKeyPairSync('ed25519'))
  const buildPolicy = ({ publicKey }) => ({
    approvalPolicy: { reviewers: [{ id: 'r1', publicKey: publicKey.export({ type: 'spki', format: 'pem' }) }] },
  })
  const t = await setUp(PAY)
  const before = await t.startWorker({ team: buildPolicy(old) })
  const handle = await t.createClient().startTasks('ops', ONE_TASK, GATED)
  const [request] = await waitForApprovals(handle)
  await before.kill('SIGTERM')
  await t.startWorker({ team: buildPolicy(current) })

  const approval = buildReviewerDecision(request, 'r1')
  const signedRejection = signDecision(buildReviewerDecision(request, 'r1', 'reject'), current.privateKey)
  const signed = signDecision(approval, current.privateKey.export({ type: 'pkcs8', format: 'pem' }))
  const workflow = (await t.createRawClient()).workflow.getHandle(handle.id)
  const bad = [
    approval,
    signDecision(approval, old.privateKey),
    signDecision(approval, other.privateKey),
    { ...signedRejection, decision: 'approve' },
    { ...signed, edit: { input: { id: 'x' } } },
  ]
  for (const decision of bad) await workflow.signal('approval', decision)
  expect((await handle.settled()).status.code).toBe('suspended')

  await handle.decide(signed)
  await handle.result()
  expect((await collect(handle.events())).filter(({ message }: any) => /needs a signature/.test(message))).toHaveLength(
    bad.length,
  )
  expect(t.listEffectIds()).toEqual(['p'])
})

test('onApprovalRequest is retried with the full request until it succeeds', async () => {
  const t = await setUp(PAY)
  const client = t.createClient()
  const onApprovalRequest = jest.fn(async (request) => {
    if (onApprovalRequest.mock.calls.length < 3) throw new Error('The pager is down')
    await client.getRun(request.runId).decide(buildDecision(request))
  })
  const { fermata, team } = t.createLocalTeam({ onApprovalRequest }, { maxHistoryEvents: 25 })
  const handle = await fermata.startTasks(team, ONE_TASK, GATED)
  expect((await handle.result()).success).toBe(true)
  expect(onApprovalRequest).toHaveBeenCalledTimes(3)
  expect(onApprovalRequest).toHaveBeenLastCalledWith(
    expect.objectContaining({ id: 'task-1.1.1', content: expect.objectContaining({ input: { id: 'p', ms: 50 } }) }),
  )
  expect((await handle.verify()).failures).toEqual([])
})

test('onApproval gates each round of a graph', async () => {
  const t = await setUp((request) => ({ text: 'ok', delayMs: getTaskTitle(request) === 'slow' ? 400 : 0 }), {
    maxHistoryEvents: 20,
  })
  const observedRounds: string[] = []
  const onApproval = (completed, next) => {
    observedRounds.push([completed, next].map((tasks) => tasks.map(({ title }) => title).sort()).join(' > '))
    return observedRounds.length === 1 ? { action: 'suspend' } : false
  }
  const { fermata, team } = t.createLocalTeam({ onApproval })
  const handle = await fermata.startTasks(team, [
    { title: 'quick' },
    { title: 'slow' },
    { title: 'second', dependsOn: ['quick'] },
    { title: 'third', dependsOn: ['second'] },
  ])
  const [request] = (await handle.settled()).pendingApprovals
  expect([request.id, request.scope, t.model.requests.length]).toEqual(['round-2', 'task_round', 2])
  await handle.decide(buildDecision(request))

  const result = await handle.result()
  expect(observedRounds).toEqual(['quick,slow > second', 'second > third'])
  expect([result.status.code, result.tasks[3].status]).toEqual(['rejected', 'skipped'])
  expect((await handle.verify()).failures).toEqual([])
  expect(() => t.createLocalTeam({ onApproval, onTaskDispatch: () => true })).toThrow(/cannot be combined/)
})

describe('requireConsequentialConfirmation', () => {
  const deny = () => ({ action: 'deny' })
  test.each([
    ['nothing', {}, 'rejected', true, []],
    ['a tool gate that allows', { onToolCall: () => ({ action: 'allow' }) }, 'ok', false, ['p']],
    ['an approved plan', { onPlanReady: () => true }, 'ok', false, ['p']],
    [
      'an approved plan and a tool gate that denies',
      { onPlanReady: () => true, onToolCall: deny },
      'rejected',
      false,
      [],
    ],
  ])('with %s', async (_name, gates, code, confirmationRequired, expectedEffects) => {
    const t = await setUp((request) => (request.prompt.startsWith('Plan') ? '[{"title": "a"}]' : PAY(request)))
    const { fermata, team } = t.createLocalTeam(gates, { requireConsequentialConfirmation: true })
    expect(await fermata.runTeam(team, 'Pay.', { mode: 'team' })).toMatchObject({
      status: { code },
      confirmationRequired,
      flags: ['consequential-no-independence'],
    })
    expect(t.listEffectIds()).toEqual(expectedEffects)
  })
})
