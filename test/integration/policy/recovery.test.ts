import { z } from 'zod'
import { createPlanArtifact } from '../../../dist'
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

const setUp = useEngine()
const getStatuses = (result) => Object.fromEntries(result.tasks.map(({ title, status }) => [title, status]))
const buildAgents = (...names) => names.map((name) => ({ name, systemPrompt: name }))
const buildVerdict = (accept, critique = 'Weak.') => JSON.stringify({ accept, critique })
const isJudge = ({ prompt }) => prompt.includes('<answer')
const expectVerified = async (handle) => expect((await handle.verify()).failures).toEqual([])

describe('consensus', () => {
  test('the dissent of concurrent judges returns to the same conversation', async () => {
    let judging = 0
    const t = await setUp(async (request) => {
      if (!isJudge(request))
        return request.turn === 0 ? 'draft' : `better, given: ${request.lastUser.includes('j2: Weak.')}`
      const round = Math.ceil(++judging / 3)
      await waitUntil(() => judging >= 3 * round)
      return request.system === 'j3'
        ? 'No JSON here.'
        : buildVerdict(request.system === 'j1' || request.prompt.includes('better'))
    })
    const { fermata, team } = t.createLocalTeam(
      { agents: buildAgents('writer'), consultants: buildAgents('j1', 'j2') },
      { maxHistoryEvents: 25 },
    )
    const options = { proposer: 'writer', judges: ['j1', 'j2', ...buildAgents('j3')], mode: 'lens' as const }
    const handle = await fermata.startConsensus(team, 'Q?', options)
    expect(await handle.result()).toMatchObject({
      success: true,
      answer: 'better, given: true',
      verdict: 'accepted',
      rounds: 2,
      dissent: ['j2: Weak.', expect.stringContaining('j3: Its verdict was not valid'), expect.any(String)],
      tokenUsage: { input_tokens: 80 },
    })
    expect(t.model.requests.find(({ system }) => system === 'j2')?.prompt).toMatch(
      /^Judge the answer below for completeness/,
    )
    expect((await collect(handle.events())).filter(({ type }) => type === 'verdict')).toHaveLength(6)
    await expectVerified(handle)
  })

  test('consensus returns a rejection as a result, also when the budget is exhausted', async () => {
    const t = await setUp((request) =>
      isJudge(request) ? buildVerdict(true) : { text: `from ${request.system}`, usage: { input_tokens: 900 } },
    )
    const { fermata, team } = t.createLocalTeam({ agents: buildAgents('a', 'b', 'j'), maxConcurrency: 1 })
    const strict = {
      verdictSchema: z.object({ score: z.number() }),
      judgePrompt: (name) => `You are ${name}.`,
      onDissent: 'reject' as const,
    }
    expect(await fermata.runConsensus(team, 'Q?', { proposer: ['a', 'b'], judges: ['j'], ...strict })).toMatchObject({
      success: true,
      verdict: 'rejected',
      rounds: 1,
      answers: [
        { agent: 'a', answer: 'from a' },
        { agent: 'b', answer: 'from b' },
      ],
    })
    expect(t.model.requests[2].prompt).toMatch(/^You are j\..*from a.*from b.*"score"/s)
    expect(
      await fermata.runConsensus(team, 'Q?', { proposer: 'a', judges: ['j'], maxTokenBudget: 1000 }),
    ).toMatchObject({ verdict: 'rejected', answer: 'from a', status: { code: 'budget_exhausted' } })
    await expect(fermata.runConsensus(team, 'Q?', { proposer: 'a', judges: ['jj'] })).rejects.toThrow(
      /Did you mean "j"/,
    )
  })

  test('a task that its judges reject fails without passing its answer to dependents', async () => {
    const t = await setUp((request) =>
      isJudge(request) ? buildVerdict(request.prompt.includes('good')) : replyByTask({})(request),
    )
    const { fermata, team } = t.createLocalTeam({ agents: buildAgents('a'), consultants: buildAgents('j') })
    const tasks: any = [
      { title: 'good', verify: true },
      { title: 'bad', verify: { maxRounds: 1 } },
      { title: 'kept', verify: { onDissent: 'keep' } },
      { title: 'after', dependsOn: ['bad'] },
    ]
    const result = await fermata.runTasks(team, tasks, { verifyJudges: ['j'] })
    expect(getStatuses(result)).toEqual({ good: 'completed', bad: 'failed', kept: 'completed', after: 'failed' })
    expect(result.taskResults.get('task-2')).toMatchObject({
      success: false,
      errorInfo: { code: 'VERIFICATION_REJECTED' },
    })
    expect(result.tasks[2].verification).toEqual({ verdict: 'accepted', dissent: ['j: Weak.'], rounds: 1 })
    await expect(fermata.runTasks(team, tasks)).rejects.toMatchObject({ code: 'INVALID_JUDGES' })
  })
})

describe('a repairable plan', () => {
  const TASKS = [{ title: 'fetch' }, { title: 'report', dependsOn: ['fetch'] }]
  const failFetchTask = (request) => (getTaskTitle(request) === 'fetch' ? { status: 401 } : replyByTask({})(request))
  const buildRecoveryConfig = (onTaskOutcome, overrides = {}) => ({
    recovery: { mode: 'repairable', onTaskOutcome, ...overrides },
  })

  test('recovers a failure with a patch that is gated like a plan', async () => {
    const t = await setUp(failFetchTask)
    const outcomes: any[] = []
    const replan = ({ kind, task, result, tasks, planRevision }) => {
      outcomes.push([kind, task.title, result.success, tasks.length, planRevision])
      return kind === 'failure'
        ? { reason: 'Use the mirror.', addTasks: [{ title: 'mirror', replaces: task.id }] }
        : undefined
    }
    const { fermata, team } = t.createLocalTeam(buildRecoveryConfig(replan), { maxHistoryEvents: 20 })
    const handle = await fermata.startTasks(team, TASKS, { requireApproval: { plan: true } })
    await handle.decide(buildDecision((await handle.settled()).pendingApprovals[0]))
    const [patch] = (await handle.settled()).pendingApprovals
    expect(patch).toMatchObject({
      scope: 'plan_patch',
      content: { revision: { added: [{ id: 'task-3', title: 'mirror' }] } },
    })
    expect(t.model.requests).toHaveLength(1)
    await handle.decide(buildDecision(patch))

    const result = await handle.result()
    expect(result).toMatchObject({ success: true, planRevisions: [{ reason: 'Use the mirror.', trigger: 'task-1' }] })
    expect(result.tasks).toMatchObject([
      { status: 'failed', recoveredByRevision: 1 },
      { status: 'completed', dependsOn: ['task-3'] },
      { status: 'completed' },
    ])
    expect(outcomes).toEqual([
      ['failure', 'fetch', false, 2, 0],
      ['success', 'mirror', true, 3, 1],
      ['success', 'report', true, 3, 1],
    ])
    expect(createPlanArtifact(result).tasks.map(({ title }) => title)).toEqual(['report', 'mirror'])
    await expectVerified(handle)
  })

  test.each([
    ['is too large', { addTasks: [{ title: 'a' }, { title: 'b' }, { title: 'c' }] }, /maxAddedTasks leaves 2/],
    [
      'has a cycle',
      {
        addTasks: [
          { title: 'a', dependsOn: ['b'] },
          { title: 'b', dependsOn: ['a'] },
        ],
      },
      /cycle/,
    ],
    ['builds on the failure', { addTasks: [{ title: 'a', dependsOn: ['task-1'] }] }, /never complete/],
    ['changes a task that has ended', { supersedePending: ['task-1'] }, /is failed/],
    ['names nobody', { retargetPending: [{ taskId: 'task-2', assignee: 'ghost' }] }, /not on the team/],
    ['is denied by the plan gate', { addTasks: [{ title: 'forbidden' }] }, /rejected by its gate/],
  ])('a patch that %s is rejected entirely', async (_, patch, expectedMessage) => {
    const t = await setUp(failFetchTask)
    const onPlanReady = (tasks) => !tasks.some(({ title }) => title === 'forbidden')
    const { fermata, team } = t.createLocalTeam({
      onPlanReady,
      ...buildRecoveryConfig(() => ({ reason: 'r', ...patch }), { maxAddedTasks: 2 }),
    })
    const handle = await fermata.startTasks(team, TASKS)
    const result = await handle.result()
    expect([result.status.code, getStatuses(result)]).toEqual(['error', { fetch: 'failed', report: 'failed' }])
    expect(await collect(handle.events())).toContainEqual(
      expect.objectContaining({ type: 'recovery_decision', why: expect.stringMatching(expectedMessage) }),
    )
  })

  test('a supervisor picks each next step within the budget and its step limit', async () => {
    const t = await setUp((request) => {
      if (!request.system.startsWith('You supervise')) return replyByTask({})(request)
      const last = /# (task-\d+) has completed/.exec(request.prompt)![1]
      const first = last === 'task-1' && { supersedePending: ['task-2'] }
      return JSON.stringify({
        reason: 'Next.',
        addTasks: [{ title: `after ${last}`, dependsOn: [last], replaces: null }],
        ...first,
      })
    })
    const { fermata, team } = t.createLocalTeam({
      recovery: { mode: 'repairable', replanner: 'supervisor', maxPlanRevisions: 2 },
    })
    const result = await fermata.runTasks(team, [...TASKS, { title: 'send', dependsOn: ['report'] }])
    expect(getStatuses(result)).toEqual({
      fetch: 'completed',
      report: 'skipped',
      send: 'skipped',
      'after task-1': 'completed',
      'after task-4': 'completed',
    })
    expect(result).toMatchObject({
      status: { code: 'error', message: expect.stringContaining('maxPlanRevisions of 2') },
      totalTokenUsage: { input_tokens: 60 },
    })
    expect((await fermata.runFromPlan(team, { version: 1, tasks: TASKS })).planRevisions).toEqual([])
  })
})

describe('a fork', () => {
  const CHAIN = [{ title: 'a' }, { title: 'b', dependsOn: ['a'] }, { title: 'c', dependsOn: ['b'] }, { title: 'd' }]

  test('reruns only failed, named or edited tasks and their dependents', async () => {
    const t = await setUp((request) =>
      getTaskTitle(request) === 'b' && request.model === 'test' ? { status: 401 } : replyByTask({})(request),
    )
    const { fermata, team } = t.createLocalTeam()
    const failed = await fermata.startTasks(team, CHAIN, { priority: { fairnessKey: 'tenant' } })
    await failed.result()
    const requestKinds = () => t.model.requests.splice(0).map((request) => `${getTaskTitle(request)}:${request.model}`)
    requestKinds()

    const fork = await failed.fork({ edits: { tasks: { b: { model: 'better' } } } })
    const result = await fork.result()
    expect(t.model.requests[0].prompt).toContain('a answered')
    expect(requestKinds()).toEqual(['b:better', 'c:test'])
    expect(result).toMatchObject({
      success: true,
      identity: { forkedFrom: failed.id },
      totalTokenUsage: { input_tokens: 20 },
    })
    expect(result.tasks.map(({ reused }) => reused)).toEqual([true, undefined, undefined, true])
    expect(result.taskResults.get('task-1')?.output).toBe('a answered')
    await expectVerified(fork)
    const { raw } = await (await t.createRawClient()).workflow.getHandle(fork.id).describe()
    expect(raw.workflowExecutionInfo?.priority?.fairnessKey).toBe('tenant')

    await (await fermata.getRun(fork.id).fork({ from: 'd', edits: { tasks: { b: { output: 'By hand.' } } } })).result()
    expect(t.model.requests.find((request) => getTaskTitle(request) === 'c')?.prompt).toContain('By hand.')
    expect(requestKinds().sort()).toEqual(['c:test', 'd:test'])
    await expect(fork.fork({ from: 'z' })).rejects.toMatchObject({ code: 'INVALID_FORK' })
  })

  test('needs new consent for the side effects and gates of its parent', async () => {
    const t = await setUp(replyByTask({ a: [[buildCall('pay', 'p')]] }))
    const { fermata, team } = t.createLocalTeam()
    const first = await fermata.startTasks(team, CHAIN, { requireApproval: { tools: 'consequential' } })
    const [request] = await waitForApprovals(first)
    await expect(first.fork()).rejects.toThrow(/has not ended/)
    await first.decide(buildDecision(request))
    await first.result()

    const second = await first.fork({ from: 'c' })
    await second.result()
    expect((await first.previewFork({ from: 'a' })).effects).toEqual([
      { task: 'task-1', agent: 'operator', toolName: 'pay', input: { id: 'p' } },
    ])
    await expect(second.fork({ from: 'a' })).rejects.toMatchObject({
      code: 'FORK_REDOES_EFFECTS',
      message: expect.stringContaining('pay in task-1'),
    })

    const third = await second.fork({ from: 'a', redoEffects: true })
    expect((await third.settled()).pendingApprovals).toMatchObject([{ id: request.id }])
    expect((await third.decide(buildDecision(request))).outcome).toBe('stale')
    expect(t.listEffectIds()).toEqual(['p'])
  })

  test('of a goal that exhausted its budget reuses the plan', async () => {
    const t = await setUp(({ prompt }) => ({
      text: prompt.startsWith('Plan this') ? JSON.stringify(CHAIN.slice(0, 2)) : 'Text.',
      usage: { input_tokens: 3000 },
    }))
    const { fermata, team } = t.createLocalTeam({ agents: buildAgents('w') })
    const lowBudgetRun = await fermata.startTeam(team, 'Go.', { mode: 'team', maxTokenBudget: 6200 })
    expect((await lowBudgetRun.result()).status.code).toBe('budget_exhausted')
    t.model.requests.length = 0
    expect(
      await (await fermata.getRun(lowBudgetRun.id).fork({ edits: { maxTokenBudget: 50_000 } })).result(),
    ).toMatchObject({
      success: true,
      output: 'Text.',
    })
    expect(t.model.requests.map(({ prompt }) => prompt.split('\n')[0])).toEqual(['# Task: b', '# Goal'])
  })
})

describe('steering', () => {
  test('a message reaches a running agent exactly once, even as it finishes', async () => {
    let release
    const t = await setUp(async ({ turn, lastUser }) =>
      turn === 0 ? new Promise((resolve) => (release = resolve)) : `Again: ${lastUser.includes('In French')}`,
    )
    const { fermata, team } = t.createLocalTeam()
    const handle = await fermata.startTasks(team, [{ title: 'a' }])
    await waitUntil(() => release)
    await expect(handle.send('operater', 'Hi')).rejects.toThrow(/Did you mean "operator"/)
    await handle.send('task-1', 'In French, please.')
    await waitUntil(async () => (await handle.teamState()).messages.length)
    release('First answer.')

    const result = await handle.result()
    expect(result.taskResults.get('task-1')?.output).toBe('Again: true')
    expect(t.model.requests).toHaveLength(2)
    await expect(handle.send('operator', 'Late')).rejects.toMatchObject({ code: 'RUN_ENDED' })
    await expectVerified(handle)
  })

  test('a message for a task that is being judged produces a new answer to judge', async () => {
    let release
    const held = new Promise((resolve) => (release = resolve))
    const t = await setUp((request) =>
      isJudge(request) ? held.then(() => buildVerdict(true)) : `answer ${request.turn + 1}`,
    )
    const { fermata, team } = t.createLocalTeam()
    const handle = await fermata.startTasks(team, [{ id: 'a', verify: { judges: ['operator'] } }])
    await waitUntil(() => t.model.requests.length === 2)
    await handle.send('a', 'Shorter.')
    await waitUntil(async () => (await handle.teamState()).messages.length)
    release()
    expect((await handle.result()).taskResults.get('a')?.output).toBe('answer 2')
    expect(t.model.requests[3].prompt).toContain('answer 2')
  })

  test('a paused run makes no call until it is resumed', async () => {
    let isResumed = false
    const t = await setUp(({ turn }) =>
      isResumed ? 'Done.' : { delayMs: 50, calls: [buildCall('write', `w${turn}`)] },
    )
    const { fermata, team } = t.createLocalTeam()
    const handle = await fermata.startTasks(team, [{ title: 'a' }])
    await waitUntil(() => t.model.requests.length > 1)
    await handle.pause()
    expect((await handle.settled()).status).toEqual({ code: 'suspended', message: 'Paused. Resume it to continue.' })
    const calls = t.model.requests.length
    // Once the workflow has applied a later signal and has no activity, nothing is left that could make a call.
    await handle.remember('marker', 1)
    await waitUntil(async () => Object.values(await handle.memory()).includes(1))
    const { raw } = await (await t.createRawClient()).workflow.getHandle(handle.id).describe()
    expect(raw.pendingActivities).toEqual([])
    expect(t.model.requests).toHaveLength(calls)

    isResumed = true
    await handle.resume()
    expect(await handle.result()).toMatchObject({ success: true, identity: { attempt: 1 } })
    expect(t.model.requests.map(({ turn }) => turn)).toEqual([...Array(calls + 1).keys()])
    expect(t.readEffectLog()).toHaveLength(calls)
  })
})

test('routing, planning, judging, replanning, a pause and a fork each survive a killed worker', async () => {
  const profile = {
    evidenceSources: 'multiple',
    independentReview: 'none',
    permissionIsolation: 'none',
    sideEffectIntent: 'none',
    conflictingObjectives: false,
    decomposable: true,
    parallelizable: true,
    complexity: 'low',
    confidence: 1,
    reasons: ['r'],
  }
  const replies = {
    profile: JSON.stringify(profile),
    plan: JSON.stringify([
      { title: 'a', verify: true },
      { title: 'b', dependsOn: ['a'] },
    ]),
    judge: buildVerdict(false),
    replan: JSON.stringify({ reason: 'Retry.', addTasks: [{ title: 'c', replaces: 'task-1' }] }),
  }
  const getRequestKind = (request) =>
    [
      ['You classify', 'profile'],
      ['You supervise', 'replan'],
    ].find(([start]) => request.system.startsWith(start))?.[1] ??
    (request.prompt.startsWith('Plan this')
      ? 'plan'
      : isJudge(request)
        ? 'judge'
        : `${getTaskTitle(request) ?? 'synthesis'}${request.turn}`)
  const failingNames = new Set(['profile', 'judge', 'a1', 'replan'])
  const requestKinds: string[] = []
  let worker
  const restartWorker = async () => {
    await worker?.kill()
    worker = await t.startWorker({ team, overrides: { heartbeatTimeoutMs: 1000 } })
  }
  const t = await setUp(async (request) => {
    const kind = getRequestKind(request)
    requestKinds.push(kind)
    if (failingNames.delete(kind)) await restartWorker()
    if (kind === 'judge' && request.prompt.includes('c0 answered')) return buildVerdict(true)
    return replies[kind] ?? `${kind} answered`
  })
  const team = {
    consultants: buildAgents('j'),
    schedulingStrategy: 'composite',
    executionRouting: { strategy: 'hybrid' },
    recovery: { mode: 'repairable', replanner: 'model' },
  }
  const handle = await t.createClient().startTeam('ops', 'Hi.', { verifyJudges: ['j'] })
  await handle.pause()
  await restartWorker()
  await handle.settled()
  await restartWorker()
  await handle.resume()

  expect(await handle.result()).toMatchObject({ success: true, output: 'synthesis0 answered' })
  expect(requestKinds.splice(0).join(' ')).toBe(
    'profile profile plan a0 judge judge a1 a1 judge replan replan c0 judge b0 synthesis0',
  )
  await expectVerified(handle)

  failingNames.add('b0')
  const fork = await handle.fork({ from: 'b' })
  expect((await fork.result()).success).toBe(true)
  expect(requestKinds).toEqual(['b0', 'b0', 'synthesis0'])
  expect(t.model.requests.at(-2)?.prompt).toContain('c0 answered')
  await expectVerified(fork)
}, 180_000)

test('declared roles and a stored plan each continue on a second worker after a kill', async () => {
  const failingNames = new Set(['checker', 'b'])
  const requestKinds: string[] = []
  let worker
  const restartWorker = async () => {
    await worker?.kill()
    worker = await t.startWorker({ team: { others: buildAgents('checker') }, overrides: { heartbeatTimeoutMs: 1000 } })
  }
  const t = await setUp(async (request) => {
    const kind = getTaskTitle(request) ?? (request.system === 'checker' ? 'checker' : 'operator')
    requestKinds.push(kind)
    if (failingNames.delete(kind)) await restartWorker()
    return `${kind} answered`
  })
  await restartWorker()
  const client = t.createClient()

  const roles = ['operator', 'checker']
  const governed = await client.startTeam('ops', 'Pay.', {
    governanceIntent: 'required',
    requiredRoles: roles,
    requiredOrder: roles,
  })
  expect(await governed.result()).toMatchObject({ governanceConclusion: 'satisfied', output: 'checker answered' })
  expect(requestKinds.splice(0)).toEqual(['operator', 'checker', 'checker'])
  await expectVerified(governed)

  const stored = await client.startFromPlan('ops', {
    version: 1,
    tasks: [{ title: 'a' }, { title: 'b', dependsOn: ['a'] }],
  })
  expect((await stored.result()).success).toBe(true)
  expect(requestKinds).toEqual(['a', 'b', 'b'])
  expect(t.model.requests.at(-1)?.prompt).toContain('a answered')
  await expectVerified(stored)
})
