import { z } from 'zod'
import { createPlanArtifact, defineTool } from '../../../dist'
import { scriptedModel } from '../../../dist/worker/testing'
import { buildDecision, collect, getTaskTitle, replyByTask, sleep, useEngine } from '../../support/harness'
import { createRandom, range } from '../../support/random'

const setUp = useEngine()
const STRATEGIES = ['dependency-first', 'round-robin', 'least-busy', 'capability-match', 'composite'] as const
const getStatuses = (result) => Object.fromEntries(result.tasks.map(({ title, status }) => [title, status]))
const buildAgents = (...names) => names.map((name) => ({ name, systemPrompt: name }))

test.each(STRATEGIES)(
  '%s respects dependencies, the concurrency limit and eligibility on random graphs',
  async (schedulingStrategy) => {
    const t = await setUp(() => '')
    const fermata = t.createFermata({ maxHistoryEvents: 80 })
    const checkRandomGraph = async (seed) => {
      const random = createRandom(`${schedulingStrategy}/${seed}`)
      const limit = random.between(1, 4)
      const titles = range(random.between(4, 14)).map((i) => `t${i}`)
      const tasks = titles.map((title, i) => ({
        title,
        dependsOn: titles.slice(0, i).filter(() => random.chance(0.2)),
        priority: random.pick(['low', 'normal', 'high', 'critical']),
        requires: random.chance(0.5) ? { requiredCapabilities: [random.pick(['x', 'y'])] } : undefined,
      }))
      const failingNames = new Set(titles.filter(() => random.chance(0.12)))
      const [done, faults] = [new Set(), [] as string[]]
      let running = 0
      const buildAgent = (name, capabilities) => ({
        name,
        capabilities,
        adapter: scriptedModel(async (request) => {
          const task = tasks.find(({ title }) => title === getTaskTitle(request))!
          if (++running > limit) faults.push(`${running} at once`)
          if (!task.dependsOn.every((title) => done.has(title))) faults.push(`${task.title} began early`)
          if (task.requires && !capabilities.includes(task.requires.requiredCapabilities[0]))
            faults.push(`${task.title} on ${name}`)
          await sleep(random.between(0, 20))
          running--
          if (failingNames.has(task.title)) throw new Error('doomed')
          done.add(task.title)
          return 'ok'
        }),
      })
      const agents = [buildAgent('a', ['x']), buildAgent('b', ['y']), buildAgent('c', ['x', 'y']), buildAgent('d', [])]
      const result = await fermata.runTasks(
        fermata.createTeam(`t${seed}`, { agents, schedulingStrategy, maxConcurrency: limit }),
        tasks as any,
      )

      expect(faults).toEqual([])
      for (const task of tasks)
        if (task.dependsOn.some((title) => failingNames.has(title))) failingNames.add(task.title)
      expect(getStatuses(result)).toEqual(
        Object.fromEntries(titles.map((title) => [title, failingNames.has(title) ? 'failed' : 'completed'])),
      )
    }
    await Promise.all(range(5).map(checkRandomGraph))
  },
)

test('dispatch is ordered by priority, then by critical path', async () => {
  const t = await setUp(replyByTask({}))
  const tasks: any = [
    { title: 'low', priority: 'low' },
    { title: 'leaf' },
    { title: 'root' },
    { title: 'urgent', priority: 'critical' },
    { title: 'after', dependsOn: ['root'] },
  ]
  const getDispatchOrder = async (schedulingStrategy) => {
    const { fermata, team } = t.createLocalTeam({ maxConcurrency: 1, schedulingStrategy })
    await fermata.runTasks(team, tasks)
    return t.model.requests.splice(0).map(getTaskTitle)
  }
  expect(await getDispatchOrder('dependency-first')).toEqual(['urgent', 'root', 'leaf', 'after', 'low'])
  expect(await getDispatchOrder('round-robin')).toEqual(['urgent', 'leaf', 'root', 'after', 'low'])
})

test('least-busy counts the tasks that start together', async () => {
  const t = await setUp(replyByTask({}))
  const { fermata, team } = t.createLocalTeam({ agents: buildAgents('a', 'b'), schedulingStrategy: 'least-busy' })
  const result = await fermata.runTasks(team, [
    { title: '1', assignee: 'a' },
    { title: '2', assignee: 'a' },
    { title: '3' },
    { title: '4' },
    { title: '5' },
  ])
  expect(result.tasks.map(({ assignee }) => assignee).join('')).toBe('aabba')
})

test('requirements are checked against final grants and routed providers before anything runs', async () => {
  const t = await setUp(replyByTask({}))
  const agents = [
    { name: 'reader', toolPreset: 'readwrite', disallowedTools: ['file_write'] },
    { name: 'writer', tools: ['Write'] },
  ]
  const rules = [
    { match: { taskRole: 'hard' }, route: { model: 'm', provider: 'anthropic', baseURL: t.model.url, apiKey: 'k' } },
  ]
  const { fermata, team } = t.createLocalTeam({ agents, modelRouting: { rules } })
  const executeRun = (task) => fermata.runTasks(team, [{ title: 'first' }, { title: 'T', ...task }])
  const writes = { requiredTools: ['file_write'] }

  await expect(executeRun({ requires: writes, assignee: 'reader' })).rejects.toThrow(
    /ASSIGNEE_REQUIREMENTS_MISMATCH.*"file_write"/,
  )
  await expect(executeRun({ requires: { requiredProvider: 'anthropic' } })).rejects.toMatchObject({
    code: 'INVALID_TASK_REQUIREMENTS',
    message: expect.stringContaining('NO_ELIGIBLE_AGENT'),
  })
  expect(t.model.requests).toEqual([])
  expect(
    (await executeRun({ requires: { ...writes, requiredProvider: 'anthropic' }, role: 'hard' })).tasks[1],
  ).toMatchObject({
    assignee: 'writer',
    status: 'completed',
  })
  expect(t.model.requests.find((request) => getTaskTitle(request) === 'T')?.protocol).toBe('anthropic')
})

test('dependencyPayload passes canonical JSON and never falls back to text', async () => {
  const t = await setUp(
    replyByTask({ data: ['Here: {"b": 1, "a": "x"}'], big: [JSON.stringify({ b: 1, a: 'x'.repeat(70_000) })] }),
  )
  const { fermata, team } = t.createLocalTeam({
    agents: [{ name: 'typed', outputSchema: z.object({ b: z.number(), a: z.string() }) }, { name: 'plain' }],
  })
  const buildDependentTask = (title, on, dependencyPayload) => ({
    title,
    assignee: 'plain',
    dependsOn: [on],
    dependencyPayload,
  })
  const result = await fermata.runTasks(team, [
    { title: 'data', assignee: 'typed' },
    { title: 'big', assignee: 'typed' },
    { title: 'prose', assignee: 'plain' },
    buildDependentTask('json', 'data', 'structured'),
    buildDependentTask('both', 'data', 'both'),
    buildDependentTask('none', 'prose', 'structured'),
    buildDependentTask('large', 'big', 'structured'),
  ])
  const getPrompt = (title) => t.model.requests.find((request) => getTaskTitle(request) === title)?.prompt
  expect(getPrompt('json')).toMatch(/### data\n\n\{"a":"x","b":1\}$/)
  expect(getPrompt('both')).toMatch(/Here: .*\n\n\{"a":"x","b":1\}$/)
  expect(result.tasks.slice(5).map(({ error }) => error?.code)).toEqual([
    'DEPENDENCY_STRUCTURED_RESULT_MISSING',
    'DEPENDENCY_PAYLOAD_TOO_LARGE',
  ])
})

test('runParallel returns every result in the order of its prompts', async () => {
  const t = await setUp(({ prompt }) => (prompt === 'bad' ? { status: 401 } : `re ${prompt}`))
  const { fermata, team } = t.createLocalTeam({ agents: buildAgents('a', 'b') })
  const { results } = await fermata.runParallel(team, [
    { agent: 'a', prompt: 'one' },
    { agent: 'b', prompt: 'bad' },
    { agent: 'a', prompt: 'two' },
  ])
  expect(results.map(({ agent, success, output }) => [agent, success, output])).toEqual([
    ['a', true, 're one'],
    ['b', false, ''],
    ['a', true, 're two'],
  ])
})

describe('planning', () => {
  const PLAN = {
    tasks: [
      { title: '調査', description: '調べる', assignee: 'a' },
      { title: '報告', assignee: 'b', dependsOn: ['調査'] },
    ],
  }
  const replyWithPlan =
    (plan: object = PLAN) =>
    (request) =>
      request.prompt.startsWith('Plan this goal')
        ? JSON.stringify(plan)
        : request.prompt.startsWith('# Goal')
          ? 'Final.'
          : `${/# Task: (.*)/.exec(request.prompt)?.[1]} done`

  test('planOnly produces a gated artifact that runs later with its edits', async () => {
    const t = await setUp(replyWithPlan())
    const seen: any[] = []
    const { fermata, team } = t.createLocalTeam({
      agents: buildAgents('a', 'b'),
      onPlanReady: (tasks, run) => seen.push([tasks.length, run.planOnly]) > 0,
    })
    const planned = await fermata.runTeam(team, 'Hi.', { planOnly: true })
    expect(planned).toMatchObject({
      success: true,
      planOnly: true,
      tasks: [{ status: 'pending' }, { status: 'pending' }],
    })
    expect(t.model.requests).toHaveLength(1)

    const plan = JSON.parse(JSON.stringify(createPlanArtifact(planned)))
    plan.tasks.reverse()
    plan.tasks[1].title = 'Renamed'
    const result = await fermata.runFromPlan(team, plan)
    expect(result.tasks).toMatchObject([
      { id: 'task-2', assignee: 'b', dependsOn: ['task-1'] },
      { id: 'task-1', title: 'Renamed' },
    ])
    expect(t.model.requests.slice(1).map(getTaskTitle)).toEqual(['Renamed', '報告'])
    expect(seen).toEqual([
      [2, true],
      [2, false],
    ])
    expect((await fermata.runFromPlan(team, createPlanArtifact(result), { synthesis: true })).output).toBe('Final.')
    await expect(fermata.runFromPlan(team, { ...plan, version: 2 })).rejects.toThrow(/"version"/)
  })

  test("the coordinator's options control its instructions, its tools and goal visibility", async () => {
    const lookTool = defineTool({
      name: 'look',
      description: '',
      inputSchema: z.object({}),
      readOnly: true,
      execute: () => 'seen',
    })
    const t = await setUp((request) =>
      request.tools.length > 0 && request.turn === 0 ? { calls: [{ name: 'look' }] } : replyWithPlan()(request),
    )
    const { fermata, team } = t.createLocalTeam({
      agents: buildAgents('a', 'b'),
      coordinator: { instructions: 'Be brief.' },
    })
    await fermata.runTeam(team, 'The secret goal.', { mode: 'team' })
    expect(t.model.requests[0].system).toMatch(/^You coordinate.*\n\nBe brief\./)
    expect(t.model.requests.splice(0)[1].prompt).toBe('# Task: 調査\n\n調べる')

    const coordinator = { systemPrompt: 'You are terse.', instructions: 'Dropped.', customTools: [lookTool] }
    expect(
      (await fermata.runTeam(team, 'The secret goal.', { mode: 'team', revealCoordinator: true, coordinator })).success,
    ).toBe(true)
    expect(t.model.requests[1]).toMatchObject({
      system: expect.stringMatching(/^You are terse\.\n\n# Agents/),
      results: [{ content: 'seen' }],
    })
    expect(t.model.requests[2].prompt).toMatch(/Goal: The secret goal\.\nAgents: a, b\nYou are a/)
  })

  test('the scheduler reassigns an unknown assignee with a warning when strictAssignees is off', async () => {
    const t = await setUp(replyWithPlan({ tasks: [{ title: 'T', assignee: 'ghost' }] }))
    const { fermata, team } = t.createLocalTeam({ agents: buildAgents('a'), strictAssignees: false })
    const handle = await fermata.startTeam(team, 'Go.', { mode: 'team' })
    expect((await handle.result()).tasks).toMatchObject([{ assignee: 'a', status: 'completed' }])
    expect(await collect(handle.events())).toContainEqual(
      expect.objectContaining({ type: 'warning', message: expect.stringContaining('"ghost"') }),
    )
  })

  test('a reviewer can insert a task before those that have ids', async () => {
    const t = await setUp(replyWithPlan())
    const { fermata, team } = t.createLocalTeam({ agents: buildAgents('a', 'b') })
    const handle = await fermata.startTeam(team, 'Go.', { mode: 'team', requireApproval: { plan: true } })
    const [request]: any = (await handle.settled()).pendingApprovals
    await handle.decide(
      buildDecision(request, 'approve', { edit: { tasks: [{ title: 'New' }, ...request.content.tasks] } }),
    )
    expect((await handle.result()).tasks.map(({ id, dependsOn }) => [id, dependsOn])).toEqual([
      ['task-3', []],
      ['task-1', []],
      ['task-2', ['task-1']],
    ])
  })

  describe('routing', () => {
    const PROFILE = {
      evidenceSources: 'multiple',
      independentReview: 'none',
      permissionIsolation: 'none',
      sideEffectIntent: 'none',
      conflictingObjectives: false,
      decomposable: true,
      parallelizable: true,
      complexity: 'medium',
      confidence: 0.9,
      reasons: ['Two sources.'],
    }

    test('plans only a goal with several steps, in any language', async () => {
      const t = await setUp(replyWithPlan())
      const { fermata, team } = t.createLocalTeam({ agents: [{ name: 'a' }, { name: 'b', capabilities: ['翻译'] }] })
      expect(await fermata.runTeam(team, '翻译这句话')).toMatchObject({
        tasks: [{ id: 'short-circuit', assignee: 'b' }],
        routingDecision: { source: 'router', mode: 'single', routerVersion: 'deterministic-v1', status: 'selected' },
      })
      expect(t.model.requests.map(({ prompt }) => prompt)).toEqual(['翻译这句话'])
      expect(await fermata.runTeam(team, '先调查，然后写报告')).toMatchObject({
        output: 'Final.',
        routingDecision: { mode: 'team' },
      })
    })

    test('a custom router decides the route unless it fails', async () => {
      const t = await setUp(replyWithPlan())
      const { fermata, team } = t.createLocalTeam({
        agents: [{ name: 'a', systemPrompt: 'Private prompt.' }, { name: 'b' }],
      })
      let shown
      const executeRun = (decide, executionRouting = {}) =>
        fermata.runTeam(team, 'Hi.', { executionRouter: { version: 'v1', decide }, executionRouting })
      const chosen = await executeRun((context) => {
        shown = JSON.stringify(context)
        return { mode: 'team', reasons: ['Always.'], routerVersion: 'v1' }
      })
      expect(chosen).toMatchObject({
        output: 'Final.',
        routingDecision: { mode: 'team', routerVersion: 'v1', reasons: ['Always.'] },
      })
      expect(shown).not.toMatch(/Private|sk-canary/)
      expect(
        (await executeRun(() => ({ mode: 'team', reasons: [], routerVersion: 'v2' }))).routingDecision,
      ).toMatchObject({
        mode: 'single',
        status: 'fallback',
        fallbackCode: 'ROUTER_FAILED',
      })
      expect(
        (await executeRun(() => new Promise(() => {}), { timeoutMs: 50, failurePolicy: 'fail' })).errorInfo?.code,
      ).toBe('ROUTING_TIMEOUT')
    })

    test("the hybrid profiler is one budgeted call to the coordinator's own model", async () => {
      let profile: any = PROFILE
      const t = await setUp((request) =>
        request.system.startsWith('You classify') ? JSON.stringify(profile) : replyWithPlan()(request),
      )
      const { fermata, team } = t.createLocalTeam({
        agents: buildAgents('a', 'b'),
        coordinator: { model: 'boss' },
        executionRouting: { strategy: 'hybrid' },
      })
      expect(await fermata.runTeam(team, 'Say "team".')).toMatchObject({
        routingDecision: { source: 'policy', mode: 'team' },
        semanticRoutingAssessment: { actualMode: 'team', usage: { input_tokens: 10 } },
        totalTokenUsage: { input_tokens: 50 },
      })
      expect(t.model.requests.splice(0)[0]).toMatchObject({
        model: 'boss',
        tools: [],
        prompt: '{"goal":"Say \\"team\\"."}',
      })
      profile = { nonsense: true }
      expect((await fermata.runTeam(team, 'Hi.')).routingDecision).toMatchObject({
        mode: 'single',
        fallbackCode: 'ROUTING_PROFILER_FAILED',
      })
      expect(t.model.requests).toHaveLength(2)
    })
  })
})

describe('governance', () => {
  const REQUIRED: any = { governanceIntent: 'required', requiredRoles: ['b', 'a'], requiredOrder: ['a', 'b'] }

  test('runs the roles in order and derives its conclusion from the record', async () => {
    const t = await setUp(({ system, prompt }) =>
      prompt.startsWith('Fail') && system === 'b' ? { status: 401 } : `${system} says: b has reviewed this.`,
    )
    const { fermata, team } = t.createLocalTeam({ agents: buildAgents('a', 'b') })
    expect(await fermata.runTeam(team, '批准这笔付款', REQUIRED)).toMatchObject({
      governanceConclusion: 'satisfied',
      output: expect.stringMatching(/^b says/),
      routingDecision: { source: 'declared' },
    })
    expect(t.model.requests.map(({ prompt }) => prompt)).toEqual([
      '批准这笔付款',
      expect.stringMatching(/^批准这笔付款\n.*a says/s),
    ])
    expect((await fermata.runTeam(team, 'Fail.', REQUIRED)).governanceConclusion).toBe('unsatisfied')

    expect(await fermata.runTeam(team, 'Pay.', { ...REQUIRED, mode: 'single' })).toMatchObject({
      success: true,
      governanceConclusion: 'unsatisfied',
      governanceReason: 'overridden',
      flags: ['governance-overridden'],
    })
    const lowCostOptions = {
      ...REQUIRED,
      governanceIntent: 'preferred',
      preferredUnderBudget: 'degrade',
      maxTokenBudget: 100_000,
    }
    expect(await fermata.runTeam(team, 'Pay.', lowCostOptions)).toMatchObject({
      tasks: [{ id: 'short-circuit' }],
      governanceConclusion: 'not-applicable',
      flags: ['review-skipped-due-to-budget'],
    })
    await expect(
      fermata.runTeam(team, 'Pay.', { governanceIntent: 'required', requiredRoles: ['c'], mode: 'single' }),
    ).rejects.toMatchObject({ code: 'INVALID_GOVERNANCE' })
  })
})
