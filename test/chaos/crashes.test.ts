import { execFile } from 'node:child_process'
import { writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { promisify } from 'node:util'
import { findTemporalBinary } from '../../dist/worker/embedded-server/temporal-binary'
import {
  API_KEY,
  buildCall,
  buildDecision,
  collect,
  decodeExportText,
  getTaskTitle,
  replyByTask,
  useEngine,
  waitForApprovals,
  waitUntil,
} from '../support/harness'

const setUp = useEngine()
const GATED = { requireApproval: { tools: 'consequential' } } as const
const ONE_TASK = [{ title: 'a' }]
const listRequestedTurns = (t) => t.model.requests.map((request) => request.turn)

async function runTemporalCli(t, ...args) {
  await promisify(execFile)(
    await findTemporalBinary(),
    [...args, '--address', t.fleet.address, '--namespace', t.fleet.namespace],
    { env: process.env },
  )
}

test('a decision sent by the temporal CLI while no worker runs is applied without repeating any call', async () => {
  const work = replyByTask({ a: [[buildCall('write', 'before')], [buildCall('pay', 'p')]] })
  const t = await setUp((request) => (request.prompt.startsWith('Plan') ? '[{"title": "a"}]' : work(request)))
  const worker = await t.startWorker()
  const { pendingApprovals, identity } = await t.createClient().runTeam('ops', 'Pay.', { ...GATED, mode: 'team' })
  await worker.kill()

  const handle = t.createClient().getRun(identity.runId)
  expect(await handle.approvals()).toEqual(pendingApprovals)
  const input = JSON.stringify(buildDecision(pendingApprovals[0]))
  await runTemporalCli(t, 'workflow', 'signal', '--workflow-id', handle.id, '--name', 'approval', '--input', input)
  expect(await handle.decide(buildDecision(pendingApprovals[0], 'reject'))).toMatchObject({ outcome: 'conflict' })

  await t.startWorker()
  expect((await handle.settled()).success).toBe(true)
  expect(t.listEffectIds()).toEqual(['before', 'p'])
  expect(listRequestedTurns(t)).toEqual([0, 0, 1, 2, 0])
  expect((await handle.verify()).failures).toEqual([])
})

test('each call of one turn runs once when a restart separates its approvals', async () => {
  const t = await setUp(
    replyByTask({ a: [[buildCall('write', 'free'), buildCall('pay', 'first'), buildCall('pay', 'second')]] }),
  )
  const worker = await t.startWorker()
  const handle = await t.createClient().startTasks('ops', ONE_TASK, GATED)
  const [first, second] = await waitForApprovals(handle, 2)
  await handle.decide(buildDecision(first))
  await handle.settled()
  expect(t.listEffectIds()).toEqual(['free', 'first'])

  await worker.kill()
  expect(await handle.decide(buildDecision(second))).toEqual({ outcome: 'queued' })
  expect((await handle.approvals())[0].queuedDecision).toMatchObject({ decision: 'approve' })
  await t.startWorker()
  expect((await handle.result()).success).toBe(true)
  expect(t.listEffectIds()).toEqual(['free', 'first', 'second'])
  expect(listRequestedTurns(t)).toEqual([0, 1])
})

describe('a worker killed between an effect and its return', () => {
  async function crashDuringTool(tool) {
    const t = await setUp(
      replyByTask({ a: [[buildCall('write', 'earlier')], [buildCall(tool, 'x', { firstTime: 'die' })]] }),
    )
    const worker = await t.startWorker()
    const handle = await t.createClient().startTasks('ops', ONE_TASK)
    await worker.exited
    await t.startWorker()
    return { t, handle, result: await handle.settled() }
  }

  test('reports a rejected uncertain effect to the model', async () => {
    const { t, handle, result } = await crashDuringTool('write')
    expect(result.pendingApprovals).toMatchObject([{ scope: 'uncertain_effect', content: { input: { id: 'x' } } }])
    await handle.decide(buildDecision(result.pendingApprovals[0], 'reject'))
    expect((await handle.result()).success).toBe(true)
    expect(t.model.requests.at(-1)?.results[0].content).toContain('unknown')
    expect(t.listEffectIds()).toEqual(['earlier', 'x'])
    expect(listRequestedTurns(t)).toEqual([0, 1, 2])
  })

  test('repeats the effect only after approval', async () => {
    const { t, handle, result } = await crashDuringTool('write')
    expect(t.listEffectIds()).toEqual(['earlier', 'x'])
    await handle.decide(buildDecision(result.pendingApprovals[0]))
    await handle.result()
    expect(t.listEffectIds()).toEqual(['earlier', 'x', 'x'])
  })

  test('repeats an idempotent tool without approval, with the same idempotency key', async () => {
    const { t, result } = await crashDuringTool('upsert')
    const [earlier, first, second] = t.readEffectLog()
    expect(result.success).toBe(true)
    expect(second).toMatchObject({ id: 'x', key: first.key })
    expect(earlier.key).not.toBe(first.key)
    expect(listRequestedTurns(t)).toEqual([0, 1, 2])
  })
})

test('a model call and an effect that exceed the heartbeat timeout complete on their first attempt', async () => {
  const t = await setUp(({ turn }) =>
    turn === 0 ? { calls: [buildCall('write', 'slow', { ms: 8000 })], delayMs: 3000 } : 'ok',
  )
  await t.startWorker()
  const handle = await t.createClient().startTasks('ops', ONE_TASK)
  expect((await handle.settled()).success).toBe(true)
  expect([listRequestedTurns(t), t.listEffectIds()]).toEqual([[0, 1], ['slow']])
  expect((await collect(handle.events())).filter(({ type }) => type === 'warning')).toEqual([])
})

test('SIGTERM hands over running tasks after their in-flight effects finish', async () => {
  let stalls = 1
  const work = replyByTask({ effect: [[buildCall('write', 'w', { ms: 1500 })]] })
  const t = await setUp((request) =>
    getTaskTitle(request) === 'talk' && stalls-- > 0 ? { text: 'Half of', fault: 'stall' } : work(request),
  )
  const worker = await t.startWorker()
  const handle = await t.createClient().startTasks('ops', [{ title: 'effect' }, { title: 'talk' }])
  await waitUntil(() => t.readEffectLog().length === 1 && stalls < 1)
  expect(await worker.kill('SIGTERM')).toEqual([0, null])

  await t.startWorker()
  const result = await handle.settled()
  expect([...result.taskResults.values()].map(({ output }) => output)).toEqual(['effect answered', 'talk answered'])
  expect(result.taskResults.get('task-1')?.toolCalls).toMatchObject([{ output: 'w done' }])
  expect(t.listEffectIds()).toEqual(['w'])
  expect((await collect(handle.events())).filter(({ type }) => type === 'warning')).toEqual([])
})

test('a frozen worker that resumes after its task was reassigned starts no effect', async () => {
  let frozen
  const t = await setUp(({ turn }) => {
    frozen?.child.kill('SIGSTOP')
    frozen = undefined
    return turn === 0 ? { calls: [buildCall('write', 'w')] } : 'ok'
  })
  const frozenWorker = await t.startWorker()
  frozen = frozenWorker
  const handle = await t.createClient().startTasks('ops', ONE_TASK)
  await waitUntil(() => t.model.requests.length === 1)
  const successor = await t.startWorker()
  expect((await handle.settled()).success).toBe(true)
  await successor.kill()
  frozenWorker.child.kill('SIGCONT')
  // The resumed worker already has its reply, so it reaches that call before the same call of a later run.
  const later = await t.createClient().startTasks('ops', ONE_TASK)
  expect((await later.settled()).success).toBe(true)
  await frozenWorker.kill('SIGTERM')
  expect(t.readEffectLog()).toMatchObject([
    { runId: handle.id, pid: successor.child.pid },
    { runId: later.id, pid: frozenWorker.child.pid },
  ])
})

test('after a reset, an effect that is missing from history needs approval to run again', async () => {
  const t = await setUp(replyByTask({ a: [[buildCall('write', 'w')]] }))
  await t.startWorker()
  const handle = await t.createClient().startTasks('ops', ONE_TASK)
  await handle.result()

  const resetWorkflow = () =>
    runTemporalCli(
      t,
      'workflow',
      'reset',
      '--workflow-id',
      handle.id,
      '--type',
      'FirstWorkflowTask',
      '--reason',
      'test',
    )
  await resetWorkflow()
  const [request] = await waitForApprovals(handle)
  expect([request.scope, t.listEffectIds()]).toEqual(['uncertain_effect', ['w']])
  await handle.decide(buildDecision(request))
  await handle.result()
  expect(t.listEffectIds()).toEqual(['w', 'w'])

  // The reset reapplies that approval, which must not authorize a third execution.
  await resetWorkflow()
  expect((await waitForApprovals(handle))[0].id).not.toBe(request.id)
  expect(t.listEffectIds()).toEqual(['w', 'w'])
})

test('polling the status of a waiting run does not affect its ids or its replay', async () => {
  const t = await setUp(replyByTask({ a: [[buildCall('pay', 'a')]], b: [[buildCall('pay', 'b')]] }))
  const worker = await t.startWorker()
  const handle = await t.createClient().startTasks('ops', [...ONE_TASK, { title: 'b', dependsOn: ['a'] }], GATED)
  const [first] = await waitForApprovals(handle)
  const workflow = (await t.createRawClient()).workflow.getHandle(handle.id)
  for (let poll = 0; poll < 50; poll++) await Promise.all([workflow.query('status'), handle.status()])
  await worker.kill()
  await t.startWorker()

  await handle.decide(buildDecision(first))
  const [second] = (await handle.settled()).pendingApprovals
  await handle.decide(buildDecision(second))
  expect((await handle.result()).approvalDecisions.map(({ requestId }) => requestId)).toEqual([
    'task-1.1.1',
    'task-2.1.1',
  ])
  expect((await handle.verify()).failures).toEqual([])
})

test('parallel tasks with shuffled delays survive a worker kill, for 20 seeds', async () => {
  const getDelayMs = (text) => [...text].reduce((hash, char) => (hash * 31 + char.charCodeAt(0)) % 9973, 7) % 400
  const t = await setUp((request) => {
    const ids = [0, 1, 2].map((index) => `${getTaskTitle(request)}/${index}`)
    const calls = ids.map((id, index) => buildCall(['upsert', 'write', 'peek'][index], id, { ms: getDelayMs(id) }))
    return request.turn === 0
      ? { calls, delayMs: getDelayMs(request.prompt) }
      : request.results.map(({ content }) => content).join()
  })
  const worker = await t.startWorker({ team: { maxConcurrency: 6 }, overrides: { heartbeatTimeoutMs: 4000 } })
  const client = t.createClient()
  const seeds = Array.from({ length: 20 }, (_, seed) => seed)
  const handles = await Promise.all(
    seeds.map((seed) =>
      client.startTasks(
        'ops',
        [...'abcdef'].map((name) => ({ title: `${seed}${name}` })),
      ),
    ),
  )
  await waitUntil(() => t.readEffectLog().length >= 180)
  await worker.kill()
  await t.startWorker()

  for (const handle of handles) {
    for (const request of (await handle.settled()).pendingApprovals)
      await handle.decide(buildDecision(request, 'reject'))
    const { tasks, taskResults } = await handle.result()
    for (const { id, title } of tasks) {
      expect(taskResults.get(id)?.output).toMatch(
        new RegExp(`^${title}/0 done,(${title}/1 done|.*unknown.*),${title}/2 done$`),
      )
      expect(t.listEffectIds().filter((written) => written === `${title}/1`).length).toBeLessThanOrEqual(1)
    }
    expect((await handle.verify()).failures).toEqual([])
  }
}, 120_000)

test('a run whose script has exited makes no call until that run is restored', async () => {
  const t = await setUp(replyByTask({ a: [[buildCall('write', 'w')], [buildCall('peek', 'p', { firstTime: 'die' })]] }))
  const script = await t.startWorker({ run: { tasks: ONE_TASK, options: { runId: 'abandoned' } } })
  await script.exited
  const { fermata, team } = t.createLocalTeam()
  const workflow = (await t.createRawClient()).workflow.getHandle('abandoned')
  const listEventsSinceTimeout = async () => {
    const events = (await workflow.fetchHistory()).events!
    const index = events.findIndex((event) => event.activityTaskTimedOutEventAttributes)
    return index < 0 ? undefined : events.slice(index)
  }
  // From the timeout on, the run has a workflow task that any poller of its queue would take before a later one.
  await waitUntil(listEventsSinceTimeout)
  await fermata.runTasks(team, [{ title: 'unrelated' }])
  expect((await listEventsSinceTimeout())!.filter((event) => event.workflowTaskStartedEventAttributes)).toEqual([])
  expect(t.listEffectIds()).toEqual(['w', 'p'])

  await expect(fermata.restore({ name: 'other' }, { runId: 'abandoned' })).rejects.toMatchObject({ code: 'WRONG_TEAM' })
  expect(await fermata.runTasks(team, ONE_TASK, { runId: 'abandoned' })).toMatchObject({
    success: true,
    identity: { attempt: 2 },
  })
  expect(t.listEffectIds()).toEqual(['w', 'p', 'p'])
  expect((await fermata.getRun('abandoned').verify()).failures).toEqual([])
})

test('after a deploy, a run continues with its recorded prompt once its missing tool is registered again', async () => {
  const t = await setUp(replyByTask({ a: [[buildCall('pay', 'p')], [buildCall('write', 'w')]] }))
  const release1 = await t.startWorker({ team: { systemPrompt: 'Release 1.' } })
  const handle = await t.createClient().startTasks('ops', ONE_TASK, GATED)
  const [request] = await waitForApprovals(handle)
  await release1.kill('SIGTERM')

  const release2 = await t.startWorker({ team: { systemPrompt: 'Release 2.', without: ['write'] } })
  await handle.decide(buildDecision(request))
  expect((await handle.settled()).status).toEqual({
    code: 'suspended',
    message: expect.stringContaining('the tool "write"'),
  })
  await release2.kill('SIGTERM')

  await t.startWorker({ team: { systemPrompt: 'Release 3.' } })
  await (await t.createRawClient()).workflow.getHandle(handle.id).signal('resume')
  expect((await handle.result()).success).toBe(true)
  expect(t.model.requests.map(({ system }) => system)).toEqual(['Release 1.', 'Release 1.', 'Release 1.'])
  expect(t.listEffectIds()).toEqual(['p', 'w'])
})

test('a key that the server or a tool echoes is in no payload, failure, event, result or log', async () => {
  const t = await setUp(({ turn }) =>
    turn === 0
      ? { calls: [{ name: 'file_read', input: { path: 'settings.txt' } }] }
      : { status: 401, error: { message: `Incorrect API key: ${API_KEY}` } },
  )
  writeFileSync(join(t.directory, 'settings.txt'), `OPENAI_API_KEY=${API_KEY}`)
  const worker = await t.startWorker({
    team: { agents: [{ name: 'reader', toolPreset: 'readonly', cwd: t.directory }] },
  })
  const handle = await t.createClient().startTasks('ops', ONE_TASK)
  const result = await handle.result()

  expect(result.errorInfo?.httpStatus).toBe(401)
  expect(t.model.requests.map(({ headers }) => headers.authorization)).toEqual([
    `Bearer ${API_KEY}`,
    `Bearer ${API_KEY}`,
  ])
  const history = decodeExportText(await handle.history())
  expect(history).toContain('OPENAI_API_KEY=[redacted]')
  const recordedText = JSON.stringify([result, [...result.taskResults], await collect(handle.events())])
  for (const text of [history, recordedText, worker.log()]) expect(text).not.toContain(API_KEY)
})
