import { mkdirSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { z } from 'zod'
import { FileStore, InMemoryStore, RedactingStore } from '../../../dist'
import { buildCall, buildDecision, collect, getTaskTitle, useEngine, waitUntil } from '../../support/harness'

const setUp = useEngine()
const buildToolUse = (name, input = {}) => ({ name, input })
const buildSpawnCall = (prompt, subagent_type = 'Explore', overrides = {}) =>
  buildToolUse('Agent', { prompt, description: 'Work', subagent_type, ...overrides })
const buildDelegateCall = (target_agent, prompt) => buildToolUse('delegate_to_agent', { target_agent, prompt })
const expectVerified = async (handle) => expect((await handle.verify()).failures).toEqual([])
const listToolOutputs = (result, id = 'task-1') => result.taskResults.get(id).toolCalls.map(({ output }) => output)
const getUserText = (request) => JSON.stringify(request.body.messages.filter(({ role }) => role === 'user'))

/** Scripts turns of calls by a task's title or a sub-agent's prompt. The final reply is "<name> answered". */
const replyByName = (scripts) => (request) => {
  const name = getTaskTitle(request) ?? request.prompt.split('\n')[0]
  const calls = scripts[name]?.[request.turn]
  return calls ? { calls } : `${name} answered`
}

describe('sub-agents', () => {
  test("run concurrently in new contexts, within their parent's tools and budget", async () => {
    const script = replyByName({
      lead: [[buildSpawnCall('one'), buildSpawnCall('two', 'Plan'), buildSpawnCall('three', 'Auditor')]],
      one: [[buildSpawnCall('nested'), buildToolUse('file_write')]],
    })
    let children = 0
    const t = await setUp(async (request) => {
      if (!getTaskTitle(request) && request.turn === 0 && ++children) await waitUntil(() => children === 3)
      return script(request)
    })
    const subagents = [
      {
        name: 'Auditor',
        description: 'Audits.',
        systemPrompt: 'You audit.',
        disallowedTools: ['Grep'],
        model: 'small',
      },
    ]
    const { fermata, team } = t.createLocalTeam({
      agents: [{ name: 'boss', toolPreset: 'readwrite', tools: ['Agent', 'TaskList'] }],
      subagents,
      maxConcurrency: 3,
    })
    const handle = await fermata.startTasks(team, [{ title: 'lead' }], { maxTokenBudget: 200_000 })
    const result = await handle.result()

    expect(listToolOutputs(result)).toEqual(['one answered', 'two answered', 'three answered'])
    const findFirstRequest = (prompt) => t.model.requests.find((request) => request.prompt === prompt)
    expect(findFirstRequest('one')).toMatchObject({
      model: 'test',
      tools: ['file_read', 'grep', 'glob'].sort(
        (a, b) => findFirstRequest('one')!.tools.indexOf(a) - findFirstRequest('one')!.tools.indexOf(b),
      ),
    })
    expect(findFirstRequest('three')).toMatchObject({ model: 'small', system: 'You audit.' })
    expect(findFirstRequest('three')?.tools.toSorted()).toEqual([
      'TaskList',
      'file_edit',
      'file_read',
      'file_write',
      'glob',
    ])
    expect(result.agentResults.get('boss/Explore')?.toolCalls).toMatchObject([{ isError: true }, { isError: true }])
    expect(result.totalTokenUsage.input_tokens).toBe(60)
    expect(await collect(handle.events())).toContainEqual(
      expect.objectContaining({
        type: 'agent_start',
        role: 'child',
        agent: 'boss/Plan',
        task: 'task-1',
        parent: 'task-1',
      }),
    )
    await expectVerified(handle)
  })

  test('a nested call awaits approval at the root, across continue-as-new and a killed worker', async () => {
    const t = await setUp(
      replyByName({
        top: [[buildDelegateCall('middle', 'pass on')]],
        'pass on': [[buildDelegateCall('operator', 'pay it')]],
        'pay it': [[buildCall('pay', 'p')]],
      }),
    )
    const others = ['head', 'middle'].map((name) => ({ name, tools: ['delegate_to_agent'] }))
    const config = { team: { others, maxConcurrency: 1 }, overrides: { maxHistoryEvents: 20 } }
    const worker = await t.startWorker(config)
    const client = t.createClient()
    const { identity, pendingApprovals } = await client.runTasks(
      'ops',
      [{ title: 'top', assignee: 'head' }, { title: 'other' }],
      { requireApproval: { tools: ['pay'] } },
    )
    expect(pendingApprovals).toMatchObject([{ taskId: 'task-1', agentName: 'operator', toolName: 'pay' }])
    expect(t.readEffectLog()).toEqual([])

    await worker.kill()
    const handle = client.getRun(identity.runId)
    expect((await handle.status()).tasks.map(({ status }) => status)).toEqual(['in_progress', 'completed'])
    await handle.decide(buildDecision(pendingApprovals[0]))
    await t.startWorker(config)
    expect(listToolOutputs(await handle.result())).toEqual(['pass on answered'])
    expect(t.listEffectIds()).toEqual(['p'])
    expect(t.model.requests).toHaveLength(7)
    await expectVerified(handle)
  })

  test('an invalid or failed delegation returns an error result', async () => {
    const script = replyByName({
      top: [
        [
          buildDelegateCall('a', 'x'),
          buildDelegateCall('bb', 'x'),
          buildDelegateCall('b', 'down'),
          buildDelegateCall('b', 'break'),
        ],
      ],
      down: [[buildDelegateCall('a', 'x'), buildDelegateCall('c', 'deeper')]],
      deeper: [[buildDelegateCall('d', 'x')]],
    })
    const t = await setUp((request) => (request.prompt === 'break' ? { status: 401 } : script(request)))
    const { fermata, team } = t.createLocalTeam({
      agents: ['a', 'b', 'c', 'd'].map((name) => ({ name, tools: ['delegate_to_agent'] })),
      maxDelegationDepth: 2,
    })
    const result = await fermata.runTasks(team, [{ title: 'top', assignee: 'a' }])
    expect(result.success).toBe(true)
    expect(listToolOutputs(result)).toEqual([
      expect.stringMatching(/yourself/),
      expect.stringMatching(/no agent "bb"/),
      'down answered',
      expect.stringMatching(/^"b" failed/),
    ])
    expect(result.agentResults.get('b')?.toolCalls[0].output).toMatch(/cycle/)
    expect(result.agentResults.get('c')?.toolCalls[0].output).toMatch(/depth limit of 2/)
  })

  test('a custom spawner and settings restrict the tools of sub-agents', async () => {
    const t = await setUp(replyByName({ lead: [[buildSpawnCall('look')]] }))
    const agents = [{ name: 'boss', toolPreset: 'full', tools: ['Agent'] }]
    const spawner = ({ type, prompt, tools }) => `${type} ${prompt} ${tools.map(({ name }) => name).sort()}`
    const own = t.createLocalTeam({ agents, spawner }, { settings: { deny: ['Bash'] } })
    expect(listToolOutputs(await own.fermata.runTasks(own.team, [{ title: 'lead' }]))).toEqual([
      'Explore look file_read,glob,grep',
    ])

    const restricted = t.createLocalTeam(
      { agents: [{ name: 'boss' }] },
      { settings: { allow: ['Read', 'Agent'], allowSubagentSpawn: false } },
    )
    await restricted.fermata.runTasks(restricted.team, [{ title: 'plain' }])
    expect(t.model.requests.at(-1)?.tools).toEqual(['file_read'])
    expect(() => t.createLocalTeam({}, { settings: { deny: ['Bsh'] } })).toThrow(/Did you mean "bash"/i)
  })

  test('stop when the run is cancelled', async () => {
    const t = await setUp((request) =>
      getTaskTitle(request) ? { calls: [buildSpawnCall('slow'), buildSpawnCall('slow')] } : { delayMs: 60_000 },
    )
    const { fermata, team } = t.createLocalTeam({ agents: [{ name: 'boss', tools: ['Agent'] }], maxConcurrency: 1 })
    const handle = await fermata.startTasks(team, [{ title: 'lead' }])
    await waitUntil(() => t.model.requests.length === 2)
    await handle.cancel()
    expect((await handle.result()).status.code).toBe('cancelled')
    expect(t.model.requests).toHaveLength(2)
  })
})

test('a final state on the task board cannot change', async () => {
  const buildUpdateCall = (input) => [buildToolUse('TaskUpdate', input)]
  const t = await setUp(
    replyByName({
      track: [
        [buildToolUse('TaskCreate', { subject: 'One' }), buildToolUse('TaskCreate', { subject: 'Two' })],
        buildUpdateCall({ id: 1, status: 'completed', owner: 'Explore', output: 'Found.' }),
        buildUpdateCall({ id: '1', status: 'in_progress' }),
        buildUpdateCall({ id: '9', status: 'failed' }),
        [buildToolUse('TaskList', { status: 'pending' })],
      ],
    }),
  )
  const { fermata, team } = t.createLocalTeam(
    { agents: [{ name: 'a', tools: ['TaskCreate', 'TaskUpdate', 'TaskList'] }] },
    { maxHistoryEvents: 20 },
  )
  const handle = await fermata.startTasks(team, [{ title: 'track' }])
  expect(listToolOutputs(await handle.result()).slice(3)).toEqual([
    expect.stringMatching(/^invalidStatusTransition/),
    expect.stringMatching(/no task "9"/),
    '[{"id":"2","subject":"Two","status":"pending"}]',
  ])
  expect((await handle.teamState()).board).toMatchObject([
    { status: 'completed', owner: 'Explore', output: 'Found.' },
    { status: 'pending' },
  ])
})

describe('mail', () => {
  const TOOLS = ['SendMessage', 'ReadMessages', 'TeamCreate', 'Agent']
  const buildSendCall = (to, message) => buildToolUse('SendMessage', { to, message })

  test('is delivered once even if the worker is killed between reading and acting', async () => {
    const script = replyByName({
      tell: [[buildSendCall('operator', 'code 7'), buildSendCall('*', 'hello all'), buildSendCall('nobody', 'x')]],
      act: [[buildCall('upsert', 'u', { firstTime: 'die' })]],
    })
    const t = await setUp(script)
    const config = {
      team: { others: [{ name: 'teller', tools: TOOLS }, { name: 'idle' }] },
      overrides: { heartbeatTimeoutMs: 1000 },
    }
    const { exited } = await t.startWorker(config)
    const handle = await t.createClient().startTasks('ops', [
      { title: 'tell', assignee: 'teller' },
      { title: 'act', assignee: 'operator', dependsOn: ['tell'] },
      { title: 'later', assignee: 'operator', dependsOn: ['act'] },
    ])
    await exited
    await t.startWorker(config)
    expect(listToolOutputs(await handle.result())[2]).toMatch(/"nobody" is in no team of yours/)

    const getLastUserText = (title) =>
      getUserText(t.model.requests.findLast((request) => getTaskTitle(request) === title))
    expect(getLastUserText('act').match(/code 7|hello all/g)).toEqual(['code 7', 'hello all'])
    expect(getLastUserText('later')).not.toMatch(/code 7/)
    expect((await handle.teamState()).messages).toMatchObject([
      { from: 'teller', to: 'operator', unreadBy: [] },
      { to: '*', unreadBy: ['idle'] },
    ])
    await expectVerified(handle)
  })

  test('is exchanged with sub-agents that have joined a team', async () => {
    const t = await setUp(
      replyByName({
        lead: [
          [buildSpawnCall('stray', 'Scout')],
          [buildToolUse('TeamCreate', { name: 'crew', members: ['north'] }), buildSendCall('north', 'go left')],
          [buildSpawnCall('walk', 'Scout', { name: 'north' })],
          [buildToolUse('ReadMessages')],
        ],
        stray: [[buildSendCall('boss', 'lost')]],
        walk: [[buildSendCall('boss', 'found water')]],
      }),
    )
    const { fermata, team } = t.createLocalTeam({
      agents: [{ name: 'boss', tools: TOOLS }],
      subagents: [{ name: 'Scout', description: '', systemPrompt: 's' }],
    })
    const result = await fermata.runTasks(team, [{ title: 'lead' }])
    expect(result.agentResults.get('boss/Scout')?.toolCalls[0].output).toMatch(/in no team/)
    expect(getUserText(t.model.requests.find(({ prompt }) => prompt.startsWith('walk')))).toMatch(
      /Message from boss.*go left/,
    )
    expect(getUserText(t.model.requests.at(-1)).match(/Message from north\]\\nfound water/g)).toHaveLength(1)
    expect(listToolOutputs(result).at(-1)).toBe('There are no new messages.')
    expect(t.model.refusals).toEqual([])
  })
})

describe('shared memory', () => {
  const agents = ['a', 'b'].map((name) => ({ name, tools: ['MemoryWrite', 'MemoryRead', 'MemoryList'] }))
  const buildWriteCall = (key, value, ttlTurns?) => buildToolUse('MemoryWrite', { key, value, ttlTurns })
  const buildReadCall = (key) => buildToolUse('MemoryRead', { key })

  test('supports namespaced keys, expiry, schemas, summaries and history', async () => {
    const t = await setUp(
      replyByName({
        one: [
          [buildWriteCall('note', { n: 1 }), buildWriteCall('brief', 'soon gone', 2), buildWriteCall('score', 'high')],
          [buildWriteCall('note', 'x'.repeat(500))],
        ],
        two: [[buildReadCall('a/brief'), buildReadCall('a/task:task-1:result'), buildReadCall('note')]],
        three: [[buildReadCall('a/brief')]],
      }),
    )
    const { fermata, team } = t.createLocalTeam(
      { agents, sharedMemory: true, memorySchemas: { score: z.number() } },
      { maxHistoryEvents: 25 },
    )
    const handle = await fermata.startTasks(
      team,
      [
        { title: 'one', assignee: 'a' },
        { title: 'two', assignee: 'b', dependsOn: ['one'] },
        { title: 'three', assignee: 'b', dependsOn: ['two'], memoryScope: 'all' },
      ],
      { memory: { 'area:given': 5 } },
    )
    const result = await handle.result()
    expect(listToolOutputs(result)[2]).toMatch(/does not match its schema/)
    expect(listToolOutputs(result, 'task-2')).toEqual(['soon gone', 'one answered', expect.stringMatching(/no key/)])
    expect(listToolOutputs(result, 'task-3')).toEqual([expect.stringMatching(/no key/)])
    expect(t.model.requests.at(-1)?.prompt).toMatch(
      /- area:given: 5.*### a\n- a\/note: x{199}…\n- a\/task:task-1:result: one answered\n\n### b/s,
    )

    expect(await handle.memory()).toMatchObject({ 'a/note': 'x'.repeat(500), 'b/task:task-3:result': 'three answered' })
    const first: any = (await collect(handle.events())).find((event: any) => event.key === 'a/note')
    expect(await handle.memory({ at: first.version })).toEqual({ 'area:given': 5, 'a/note': { n: 1 } })
    await expectVerified(handle)
  })

  test('persists in a store, whose failures are reported', async () => {
    const t = await setUp(
      replyByName({
        learn: [[buildWriteCall('fact', `key sk-${'b7Qx'.repeat(8)} for 555-0100`), buildWriteCall('brief', 1, 5)]],
        recall: [[buildToolUse('MemoryList')]],
      }),
    )
    const files = new FileStore(join(t.directory, 'memory'))
    const { fermata, team } = t.createLocalTeam({
      agents,
      sharedMemoryStore: new RedactingStore(files, { patterns: [/555-\d+/] }),
    })
    await fermata.runTasks(team, [{ title: 'learn' }])
    expect(await files.list()).toEqual([{ key: 'a/fact', value: 'key [redacted] for [redacted]' }])
    expect(listToolOutputs(await fermata.runTasks(team, [{ title: 'recall' }]))[0]).toContain('- a/fact: key')

    writeFileSync(join(t.directory, 'memory', `${'0'.repeat(64)}.json`), '{"key": "cut')
    expect((await fermata.runTasks(team, [{ title: 'recall' }])).errorInfo).toMatchObject({
      code: 'MEMORY_STORE_FAILED',
      message: expect.stringContaining('is damaged'),
    })
    const full = Object.assign(new InMemoryStore(), { set: () => Promise.reject(new Error('disk full')) })
    const other = t.createLocalTeam({ agents, sharedMemoryStore: full })
    expect((await other.fermata.runTasks(other.team, [{ title: 'learn' }])).status.message).toMatch(/disk full/)
  })
})

describe('resilience', () => {
  const TWO_AGENTS = [
    { name: 'flaky', systemPrompt: 'flaky' },
    { name: 'steady', systemPrompt: 'steady' },
  ]

  test("dependents receive a fallback's result, marked as such", async () => {
    const t = await setUp((request) =>
      request.system === 'flaky'
        ? { status: 401 }
        : request.system === 'slow'
          ? { delayMs: 60_000 }
          : replyByName({})(request),
    )
    const slow = { name: 'slow', systemPrompt: 'slow', timeoutMs: 200, fallback: ({ text }) => ({ stale: text }) }
    const { fermata, team } = t.createLocalTeam({
      agents: [{ ...TWO_AGENTS[0], fallback: 'steady' }, TWO_AGENTS[1], slow],
    })
    const handle = await fermata.startTasks(team, [
      { title: 'a', assignee: 'flaky' },
      { title: 'b', assignee: 'slow' },
      { title: 'c', assignee: 'steady', dependsOn: ['a', 'b'] },
    ])
    const result = await handle.result()
    expect(result).toMatchObject({
      success: true,
      tasks: [{ degraded: true }, { degraded: true }, { status: 'completed' }],
    })
    expect(result.taskResults.get('task-2')).toMatchObject({
      success: true,
      degraded: true,
      structured: { stale: '# Task: b' },
    })
    expect(t.model.requests.at(-1)?.prompt).toMatch(/a answered.*"stale"/s)
    await expectVerified(handle)
  })

  test('a circuit breaker routes around a failing agent until a trial succeeds', async () => {
    let isBroken = true
    const t = await setUp((request) => {
      if (getTaskTitle(request) !== 't6') return isBroken && request.system === 'flaky' ? { status: 401 } : 'ok'
      isBroken = false
      return { calls: request.turn === 0 ? [buildToolUse('nothing')] : [], text: 'ok' }
    })
    const executeRun = async (cooldownMs) => {
      isBroken = true
      const { fermata, team } = t.createLocalTeam(
        { agents: TWO_AGENTS, maxConcurrency: 1, circuitBreaker: { failures: 2, cooldownMs } },
        { maxHistoryEvents: 30 },
      )
      const handle = await fermata.startTasks(
        team,
        [1, 2, 3, 4, 5, 6, 7, 8].map((n) => ({ title: `t${n}` })),
      )
      const { tasks } = await handle.result()
      const states = (await collect(handle.events())).flatMap((event: any) =>
        event.type === 'breaker' ? event.state : [],
      )
      return [tasks.map(({ assignee }) => assignee![0]).join(''), states]
    }
    expect(await executeRun(600_000)).toEqual(['fsfsssss', ['open']])
    expect(await executeRun(1)).toEqual(['fsfsfsfs', ['open', 'closed']])
  })

  test('the result cache reuses only successful tasks without effects', async () => {
    const script = replyByName({ look: [[buildCall('peek', 'k')]], pay: [[buildCall('pay', 'p')]] })
    const t = await setUp((request) => (getTaskTitle(request) === 'bad' ? { status: 401 } : script(request)))
    mkdirSync(join(t.directory, 'cache'))
    const resultCache = new FileStore(join(t.directory, 'cache'))
    const tasks = [{ title: 'look' }, { title: 'pay' }, { title: 'bad' }, { title: 'next', dependsOn: ['look'] }]
    const executeRun = async (config = {}) => {
      const { fermata, team } = t.createLocalTeam({ resultCache, ...config })
      const handle = await fermata.startTasks(team, tasks)
      return {
        handle,
        result: await handle.result(),
        asked: [...new Set(t.model.requests.splice(0).map(getTaskTitle))].sort(),
      }
    }
    await executeRun()
    const { handle, result, asked } = await executeRun()
    expect(asked).toEqual(['bad', 'pay'])
    expect(result.tasks[3]).toMatchObject({ cached: true, metrics: { tokenUsage: { input_tokens: 0 } } })
    expect(result.taskResults.get('task-1')?.output).toBe('look answered')
    await expectVerified(handle)
    expect((await executeRun({ systemPrompt: 'Changed.' })).asked).toHaveLength(4)
  })
})
