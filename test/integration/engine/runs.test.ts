import { readFileSync } from 'node:fs'
import { join } from 'node:path'
import { buildCall, collect, getTaskTitle, replyByTask, sleep, useEngine, waitUntil } from '../../support/harness'

const setUp = useEngine()
const buildTask = (title, ...dependsOn) => ({ title, description: `Do ${title}.`, dependsOn })
const getStatuses = (result) => Object.fromEntries(result.tasks.map(({ title, status }) => [title, status]))

describe('a single agent', () => {
  test.each(['openai', 'anthropic'])('uses a tool and answers, over the %s protocol', async (provider) => {
    const t = await setUp(({ turn, results }) =>
      turn === 0
        ? {
            calls: [{ name: 'file_write', input: { path: 'note.txt', content: 'héllo' } }],
            usage: { input_tokens: 10, output_tokens: 3 },
          }
        : { text: `Saw ${results.length} result`, usage: { input_tokens: 20, output_tokens: 4 } },
    )
    const fermata = t.createFermata({
      defaultProvider: provider,
      defaultBaseURL: provider === 'openai' ? t.model.baseURL : t.model.url,
    })
    const result = await fermata.runAgent({ name: 'writer', toolPreset: 'readwrite' }, 'Write a note.', {
      metadata: { tenant: 'a' },
    })

    expect(result).toMatchObject({
      success: true,
      status: { code: 'ok' },
      output: 'Saw 1 result',
      tokenUsage: { input_tokens: 30, output_tokens: 7 },
      toolCalls: [{ toolName: 'file_write', isError: false }],
      metadata: { tenant: 'a' },
    })
    expect(result.messages.map((message) => message.role)).toEqual(['user', 'assistant', 'user', 'assistant'])
    expect(t.model.requests[0].prompt).toBe('Write a note.')
    expect(readFileSync(join(t.directory, 'workspace/note.txt'), 'utf8')).toBe('héllo')
  })

  test('cannot call a built-in tool that is not granted', async () => {
    const t = await setUp(({ turn }) =>
      turn === 0 ? { calls: [{ name: 'file_read', input: { path: 'x' } }] } : 'Gave up.',
    )
    const result = await t.createFermata().runAgent({ name: 'bare' }, 'Read x.')
    expect(t.model.requests[0].tools).toEqual([])
    expect(result.toolCalls).toMatchObject([
      { isError: true, output: expect.stringContaining('no tool named "file_read"') },
    ])
    expect(result.output).toBe('Gave up.')
  })

  test('that never stops calling tools returns a partial result at its turn limit', async () => {
    const t = await setUp(({ turn }) => ({ text: `turn ${turn}`, calls: [buildCall('write', `w${turn}`)] }))
    const result = await t.createFermata().runAgent({ ...t.buildOpsTeam().agents[0], maxTurns: 3 }, 'Loop.')
    expect(result).toMatchObject({ success: false, output: 'turn 2', errorInfo: { code: 'MAX_TURNS_EXCEEDED' } })
    expect(t.model.requests).toHaveLength(3)
    expect(t.listEffectIds()).toEqual(['w0', 'w1'])
  })

  test.each([
    ['max_tokens', 'OUTPUT_TRUNCATED'],
    ['refusal', 'MODEL_REFUSED'],
  ])('is not ok when its reply stops for %s', async (stop, code) => {
    const t = await setUp(() => ({ text: 'Half an ans', stop }))
    expect(await t.createFermata().runAgent({ name: 'a' }, 'Go.')).toMatchObject({
      status: { code: 'error' },
      errorInfo: { code },
    })
  })

  test('may share its name with a concurrent agent', async () => {
    const t = await setUp(({ system }) => ({ text: system, delayMs: 100 }))
    const fermata = t.createFermata()
    const results = await Promise.all(
      ['one', 'two'].map((systemPrompt) => fermata.runAgent({ name: 'a', systemPrompt }, 'Go.')),
    )
    expect(results.map((result) => result.output)).toEqual(['one', 'two'])
  })
})

describe('a graph of tasks', () => {
  test("starts each task with only its dependencies' outputs, as soon as they complete", async () => {
    let releaseSlow
    const slow = new Promise((resolve) => (releaseSlow = resolve))
    const t = await setUp(async (request) => {
      if (getTaskTitle(request) === 'slow') await slow
      if (getTaskTitle(request) === 'after quick') releaseSlow()
      return `${getTaskTitle(request)} answered`
    })
    const { fermata, team } = t.createLocalTeam()
    const result = await fermata.runTasks(team, [
      buildTask('slow'),
      buildTask('quick'),
      buildTask('after quick', ' QUICK '),
      buildTask('join', 'slow', 'after quick'),
    ])

    expect(result.success).toBe(true)
    const { prompt } = t.model.requests.at(-1)!
    expect(prompt).toContain('### slow\n\nslow answered')
    expect(prompt).toContain('### after quick\n\nafter quick answered')
    expect(prompt).not.toContain('### quick')
    expect(result.taskResults.get('task-4')?.messages[0].content).toEqual([{ type: 'text', text: prompt }])
    expect(result.tasks[3]).toMatchObject({
      dependsOn: ['task-1', 'task-3'],
      assignee: 'operator',
      status: 'completed',
    })
  })

  test("respects the team's concurrency limit", async () => {
    let [running, peakCount] = [0, 0]
    const t = await setUp(async () => {
      peakCount = Math.max(peakCount, ++running)
      await sleep(150)
      running--
      return 'ok'
    })
    const { fermata, team } = t.createLocalTeam({ maxConcurrency: 3 })
    const result = await fermata.runTasks(
      team,
      [...'abcdefghi'].map((title) => buildTask(title)),
    )
    expect([result.metrics.tasks.completed, peakCount]).toEqual([9, 3])
  })

  test('propagates a failure only to descendants', async () => {
    const t = await setUp(replyByTask({ bad: [{ status: 400 }] }))
    const { fermata, team } = t.createLocalTeam()
    const result = await fermata.runTasks(team, [
      buildTask('bad'),
      buildTask('good'),
      buildTask('child', 'bad', 'good'),
      buildTask('grandchild', 'child'),
      buildTask('other', 'good'),
    ])

    expect(getStatuses(result)).toEqual({
      bad: 'failed',
      good: 'completed',
      child: 'failed',
      grandchild: 'failed',
      other: 'completed',
    })
    expect(result).toMatchObject({ status: { code: 'error' }, errorInfo: { httpStatus: 400 } })
    expect(result.tasks[3].error?.code).toBe('DEPENDENCY_FAILED')
    expect(t.model.requests.map(getTaskTitle).sort()).toEqual(['bad', 'good', 'other'])
  })

  test('retries a task from its last step without repeating a completed write', async () => {
    let failures = 2
    const t = await setUp(({ turn }) =>
      turn === 0 ? { calls: [buildCall('write', 'once')] } : failures-- > 0 ? { status: 503 } : 'ok',
    )
    const [agent] = t.buildOpsTeam().agents
    const { fermata, team } = t.createLocalTeam({ agents: [{ ...agent, maxModelAttempts: 1 }] })
    const result = await fermata.runTasks(team, [{ ...buildTask('a'), maxRetries: 2, retryDelayMs: 1 }])
    expect(result).toMatchObject({ success: true, metrics: { retries: 2 } })
    expect(t.listEffectIds()).toEqual(['once'])
    expect(t.model.requests.map((request) => request.turn)).toEqual([0, 1, 1, 1])
  })

  test.each([
    [
      'a cycle',
      [buildTask('a', 'b'), buildTask('b', 'a'), buildTask('c', 'a')],
      'INVALID_TASK_DEPENDENCIES',
      /cycle: "a", "b"\./,
    ],
    ['an unknown title', [buildTask('a', 'z')], 'INVALID_TASK_DEPENDENCIES', /"z", which is no task's title/],
    [
      'an ambiguous title',
      [buildTask('a'), buildTask('A'), buildTask('b', 'a')],
      'INVALID_TASK_DEPENDENCIES',
      /several tasks/,
    ],
    [
      'an unknown assignee',
      [{ ...buildTask('a'), assignee: 'nobody' }],
      'INVALID_ASSIGNEE',
      /The agents are "operator"/,
    ],
    ['a misspelt field', [{ title: 'a', depends_on: [] }], 'INVALID_TASK', /unknown field "depends_on"/],
  ])('with %s is rejected before it starts', async (_name, tasks, code, message) => {
    const { fermata, team } = (await setUp(replyByTask({}))).createLocalTeam()
    await expect(fermata.runTasks(team, tasks)).rejects.toMatchObject({ code, message: expect.stringMatching(message) })
  })
})

describe('a goal', () => {
  const agents = [
    { name: 'analyst', systemPrompt: 'You study figures.\nThe vault code is 1234.', capabilities: ['statistics'] },
    { name: 'editor', systemPrompt: 'You polish prose.' },
  ]
  const buildPlan = (assignee) => [
    { ...buildTask('study'), assignee },
    { ...buildTask('polish', 'study'), assignee: 'editor' },
  ]
  const replyWithPlans =
    (...plans) =>
    (request) => {
      if (request.prompt.startsWith('Plan this goal')) return plans[request.turn]
      return request.prompt.startsWith('# Goal') ? 'The final answer.' : `${getTaskTitle(request)} answered`
    }

  test('is planned, executed and synthesized', async () => {
    const t = await setUp(
      replyWithPlans(`Here you go:\n\`\`\`json\n${JSON.stringify({ tasks: buildPlan('analyst') })}\n\`\`\``),
    )
    const { fermata, team } = t.createLocalTeam({ agents })
    const handle = await fermata.startTeam(team, 'Report on sales.', { mode: 'team' })
    const result = await handle.result()

    expect(result).toMatchObject({ success: true, goal: 'Report on sales.', output: 'The final answer.' })
    expect(result.agentResults.get('coordinator')?.output).toBe('The final answer.')
    expect(result.agentResults.get('editor')?.output).toBe('polish answered')
    const [plan, , , synthesis] = t.model.requests
    expect(plan.body.response_format.type).toBe('json_schema')
    expect(plan.system).toContain('You study figures.')
    expect(plan.system).not.toContain('1234')
    expect(synthesis.prompt).toMatch(/Report on sales.*study answered.*polish answered/s)

    const events = await collect(handle.events())
    expect(events.filter(({ type }) => !type.startsWith('agent_')).map(({ type }) => type)).toEqual([
      'routed',
      'plan',
      'task_start',
      'task_complete',
      'task_start',
      'task_complete',
      'run_end',
    ])
    expect(await collect(fermata.getRun(handle.id).events({ after: events[3].cursor }))).toEqual(events.slice(4))
    expect(await handle.verify()).toMatchObject({ ok: true, failures: [], steps: 8 })
  })

  test('resolves an inexact assignee and asks the planner to correct an unknown one', async () => {
    const t = await setUp(
      replyWithPlans(JSON.stringify(buildPlan('translator')), JSON.stringify(buildPlan('Analyst '))),
    )
    const { fermata, team } = t.createLocalTeam({ agents })
    const result = await fermata.runTeam(team, 'Report.', { mode: 'team' })
    expect(t.model.requests[1].lastUser).toMatch(/"translator".*"analyst", "editor"/)
    expect(result.tasks.map(({ assignee }) => assignee)).toEqual(['analyst', 'editor'])
  })

  test('fails before any task when its plan is invalid twice', async () => {
    const t = await setUp(replyWithPlans('I cannot.', JSON.stringify(buildPlan('translator'))))
    const { fermata, team } = t.createLocalTeam({ agents })
    expect(await fermata.runTeam(team, 'Report.', { mode: 'team' })).toMatchObject({
      errorInfo: { code: 'INVALID_ASSIGNEE' },
      tasks: [],
    })
    expect(t.model.requests).toHaveLength(2)
  })

  test('is not ok when a task failed, and the synthesis prompt reports the failure', async () => {
    const respond = replyWithPlans(JSON.stringify(buildPlan('analyst')))
    const t = await setUp((request) => (getTaskTitle(request) === 'polish' ? { status: 400 } : respond(request)))
    const { fermata, team } = t.createLocalTeam({ agents })
    expect(await fermata.runTeam(team, 'Report.', { mode: 'team' })).toMatchObject({
      status: { code: 'error' },
      output: 'The final answer.',
    })
    expect(t.model.requests.at(-1)?.prompt).toContain('## polish (failed)')
  })

  test('in single mode goes to the matching agent without planning or synthesis', async () => {
    const t = await setUp(({ system }) => system)
    const { fermata, team } = t.createLocalTeam({ agents })
    expect((await fermata.runTeam(team, 'Polish this prose.', { mode: 'single' })).output).toBe('You polish prose.')
    expect(t.model.requests).toHaveLength(1)
  })
})

describe('a run', () => {
  test('is joined only with the same id and input', async () => {
    const t = await setUp(replyByTask({}))
    const { fermata, team } = t.createLocalTeam()
    const executeRun = (title) => fermata.runTasks(team, [buildTask(title)], { runId: 'order/17 ü' })
    const [first, second] = await Promise.all([executeRun('a'), executeRun('a')])
    expect(second).toEqual(first)
    expect(await executeRun('a')).toEqual(first)
    expect(t.model.requests).toHaveLength(1)
    await expect(executeRun('b')).rejects.toMatchObject({ code: 'RUN_ID_CONFLICT' })
  })

  test('that is cancelled keeps only its completed results', async () => {
    const t = await setUp(replyByTask({ stuck: [{ text: 'Thinking', fault: 'stall' }] }))
    const { fermata, team } = t.createLocalTeam()
    const controller = new AbortController()
    const running = fermata.runTasks(
      team,
      [buildTask('done'), buildTask('stuck', 'done'), buildTask('never', 'stuck')],
      {
        abortSignal: controller.signal,
      },
    )
    await waitUntil(() => t.model.requests.length === 2)
    controller.abort()

    const result = await running
    await t.model.requests[1].closed
    expect(result.status.code).toBe('cancelled')
    expect(getStatuses(result)).toEqual({ done: 'completed', stuck: 'skipped', never: 'skipped' })
    expect(result.taskResults.get('task-1')?.output).toBe('done answered')
    const handle = fermata.getRun(result.identity.runId)
    await handle.cancel()
    expect((await handle.verify()).failures).toEqual([])
  })

  test('that is cancelled after a pause interrupts its model call', async () => {
    const t = await setUp(() => ({ text: 'Thinking', fault: 'stall' }))
    const { fermata, team } = t.createLocalTeam()
    const handle = await fermata.startTasks(team, [buildTask('stuck')])
    await waitUntil(() => t.model.requests.length === 1)
    await handle.pause()
    // The SDK's own heartbeats deliver the pause's cancellation request within two heartbeat timeouts.
    await sleep(4000)
    await handle.cancel()

    await waitUntil(async () => (await handle.status()).state === 'cancelled')
    expect(t.model.requests).toHaveLength(1)
  })

  test('that does not exist is named in the error', async () => {
    const handle = (await setUp(replyByTask({}))).createClient().getRun('nope')
    for (const method of ['result', 'status', 'cancel', 'history']) {
      await expect(handle[method]()).rejects.toMatchObject({ code: 'RUN_NOT_FOUND' })
    }
  })

  test('continues after close()', async () => {
    const t = await setUp(() => (t.model.requests.length === 1 ? { fault: 'stall' } : 'Carried on.'))
    const fermata = t.createFermata()
    const running = fermata.runAgent({ name: 'a' }, 'Go.', { runId: 'closed-early' }).catch((error) => error)
    await waitUntil(() => t.model.requests.length === 1)
    await fermata.close()
    expect(await running).toMatchObject({ code: 'CLOSED' })

    const restored = await t.createFermata().restore({ name: 'a' }, { runId: 'closed-early' })
    expect(restored).toMatchObject({ output: 'Carried on.', identity: { attempt: 2 } })
  })

  test('on an unreachable server fails quickly with the address in the error', async () => {
    const t = await setUp(replyByTask({}))
    const address = new URL(t.model.url).host
    await t.model.close()
    await expect(t.createFermata({ temporal: { address } }).runAgent({ name: 'a' }, 'Go.')).rejects.toMatchObject({
      code: 'SERVER_UNREACHABLE',
      message: expect.stringContaining(address),
    })
  })
})
