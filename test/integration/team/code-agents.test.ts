import {
  buildDecision,
  collect,
  listEvents,
  replyByTask,
  useEngine,
  waitForApprovals,
  waitUntil,
} from '../../support/harness'

const setUp = useEngine()
const expectVerified = async (handle) => expect((await handle.verify()).failures).toEqual([])

test('tasks are routed by type to the first capable handler', async () => {
  const t = await setUp(replyByTask({}))
  const agents = [
    { name: 'adder', capabilities: ['sum'], handle: ({ payload }) => ({ total: payload.a + payload.b }) },
    {
      name: 'second',
      capabilities: ['sum', 'shout'],
      handle: ({ inputs }) =>
        inputs.map(({ id, output, structured }) => `${id}:${structured?.total ?? output}`).join(' '),
    },
    { name: 'writer' },
  ]
  const { fermata, team } = t.createLocalTeam({ agents })
  const handle = await fermata.startTasks(team, [
    { id: 'add', type: 'sum', payload: { a: 1, b: 2 } },
    { id: 'say', dependsOn: ['add'] },
    { id: 'end', type: 'shout', dependsOn: ['add', 'say'] },
  ])
  const result = await handle.result()
  expect(result.tasks.map(({ assignee }) => assignee)).toEqual(['adder', 'writer', 'second'])
  expect(result.taskResults.get('end')?.output).toBe('add:3 say:say answered')
  expect(t.model.requests.map(({ prompt }) => prompt)).toEqual([expect.stringContaining('{"total":3}')])
  await expect(fermata.runTasks(team, [{ id: 'x', type: 'paint' }])).rejects.toThrow(/NO_ELIGIBLE_AGENT/)
  await expectVerified(handle)
})

test('a publication reaches each subscriber and watcher independently', async () => {
  const t = await setUp(replyByTask({}))
  const createLogHandler =
    (name) =>
    async ({ type, payload }, { state }) =>
      state.set(`log:${name}`, [
        ...((await state.get(`log:${name}`)) ?? []),
        payload.message ?? `${type} ${JSON.stringify(payload)}`,
      ])
  const agents = [
    {
      name: 'source',
      handle(_, { bus, state }) {
        const value = { n: 1 }
        state.set('data:x', value)
        value.n = 2
        for (const payload of [1, 2]) bus.publish({ type: 'tick', payload })
        bus.publish({ type: 'tick', to: 'fragile', payload: 3 })
      },
    },
    { name: 'counter', subscribe: ['tick'], watch: ['data:'], handle: createLogHandler('counter') },
    {
      name: 'fragile',
      subscribe: ['tick'],
      handle({ payload }, { state }) {
        state.set(`seen:${payload}`, true)
        if (payload === 1) throw new Error('no ones')
      },
    },
    { name: 'medic', subscribe: ['error'], handle: createLogHandler('medic') },
    { name: 'reader', handle: (_, { state }) => state.snapshot() },
    { name: 'writer', subscribe: ['tick'] },
  ]
  const { fermata, team } = t.createLocalTeam({ agents }, { maxHistoryEvents: 20 })
  const handle = await fermata.startTasks(team, [
    { id: 'go', assignee: 'source' },
    { id: 'read', assignee: 'reader', dependsOn: ['go'] },
    { id: 'write', dependsOn: ['go'] },
  ])
  const result = await handle.result()
  expect(result.success).toBe(true)
  expect(result.taskResults.get('read')?.structured).toEqual({
    'data:x': { n: 1 },
    'log:counter': ['state {"key":"data:x","value":{"n":1}}', 'tick 1', 'tick 2'],
    'seen:2': true,
    'seen:3': true,
    'log:medic': ['The handler of "fragile" failed: no ones'],
  })
  expect(t.model.requests[0].prompt).toMatch(/"tick" message from source\]\n1.*\]\n2$/s)
  await expectVerified(handle)
})

test('a message that its handler fails on fails the run, unless an agent listens for errors', async () => {
  const t = await setUp(replyByTask({}))
  const { fermata, team } = t.createLocalTeam({
    agents: [
      { name: 'source', handle: (_, { bus }) => bus.publish({ type: 'job' }) },
      { name: 'worker', subscribe: ['job'], handle: () => Promise.reject(new Error('broke')) },
    ],
  })
  expect((await fermata.runTasks(team, [{ id: 'go', assignee: 'source' }])).errorInfo).toMatchObject({
    code: 'HANDLER_FAILED',
    message: expect.stringContaining('broke'),
  })
})

test('concurrent state updates are never silently lost', async () => {
  const t = await setUp(replyByTask({}))
  let readers = 0
  const createIncrementHandler =
    (mustRace) =>
    async (_, { state }) => {
      const count = (await state.get('n')) ?? 0
      if (mustRace && ++readers) await waitUntil(() => readers === 2)
      state.set('n', count + 1)
    }
  const agents = [
    { name: 'source', capabilities: ['tick'], handle: (_, { bus }) => bus.publish({ type: 'tick' }) },
    { name: 'counter', subscribe: ['tick'], handle: createIncrementHandler(false) },
    { name: 'racer', capabilities: ['race'], handle: createIncrementHandler(true) },
  ]
  const { fermata, team } = t.createLocalTeam({ agents, maxConcurrency: 3 }, { maxHistoryEvents: 25 })
  const ticks = await fermata.startTasks(
    team,
    ['a', 'b', 'c', 'd', 'e'].map((id) => ({ id, type: 'tick' })),
  )
  expect((await ticks.result()).success).toBe(true)
  expect(await ticks.memory()).toEqual({ n: 5 })
  const race = await fermata.runTasks(
    team,
    ['a', 'b'].map((id) => ({ id, type: 'race' })),
  )
  expect(race.tasks.map(({ error }) => error?.code).sort()).toEqual(['STATE_CONFLICT', undefined])
})

test('a handler is retried as its task allows, without the writes of failed attempts', async () => {
  const t = await setUp(replyByTask({}))
  let attemptCount = 0
  const handle = (_, { state }) => {
    state.set(`try:${++attemptCount}`, true)
    if (attemptCount < 3) throw new Error(`try ${attemptCount}`)
    return 'done'
  }
  const { fermata, team } = t.createLocalTeam({ agents: [{ name: 'a', handle }] })
  expect((await fermata.runTasks(team, [{ id: 'once' }])).tasks[0].error?.message).toBe(
    'The handler of "a" failed: try 1',
  )
  const run = await fermata.startTasks(team, [{ id: 'again', maxRetries: 2, retryDelayMs: 1 }])
  expect((await run.result()).taskResults.get('again')?.output).toBe('done')
  expect(await run.memory()).toEqual({ 'try:3': true })
})

test('a handler is gated like a tool and accepts external input while the run waits', async () => {
  const t = await setUp(replyByTask({}))
  const payments: any[] = []
  const agents = [
    {
      name: 'payer',
      capabilities: ['pay'],
      consequential: true,
      handle: async ({ payload }, { state }) => void payments.push([payload, await state.get('rate')]),
    },
    {
      name: 'echo',
      consequential: false,
      handle: ({ from, payload }, { state }) => state.set('rate', `${payload} from ${from}`),
    },
  ]
  const { fermata, team } = t.createLocalTeam({ agents })
  const run = await fermata.startTasks(team, [{ id: 'p', type: 'pay', payload: { sum: 5 } }], {
    requireApproval: { tools: 'consequential' },
  })
  const [request] = await waitForApprovals(run)
  expect(request.content.input).toMatchObject({ type: 'pay', payload: { sum: 5 } })
  expect(request.content.preview).toBe('# Task: p')
  await run.remember('note', null)
  await run.send('echo', 'low')
  await waitUntil(async () => (await run.memory()).rate)
  expect(payments).toEqual([])
  await run.decide(
    buildDecision(request, 'approve', { edit: { input: { ...request.content.input, payload: { sum: 3 } } } }),
  )
  await run.result()
  expect(payments).toEqual([[{ sum: 3 }, 'low from user']])
  expect(await run.memory()).toEqual({ note: null, rate: 'low from user' })
  await expectVerified(run)
})

test('handlers that trigger each other indefinitely are stopped with an error', async () => {
  const t = await setUp(replyByTask({}))
  const buildRelayAgent = (name, to) => ({ name, readOnly: true, handle: (_, { bus }) => bus.publish({ to }) })
  const { fermata, team } = t.createLocalTeam({
    agents: [buildRelayAgent('ping', 'pong'), buildRelayAgent('pong', 'ping')],
    maxConcurrency: 1,
  })
  expect((await fermata.runTasks(team, [{ id: 'serve' }])).status).toMatchObject({
    code: 'error',
    message: expect.stringContaining('looks like a loop'),
  })
})

test('history grows linearly with the number of messages', async () => {
  const t = await setUp(replyByTask({}))
  const agents = [
    {
      name: 'source',
      handle({ payload }, { bus }) {
        for (let n = 0; n < payload; n++) bus.publish({ type: 'n', payload: n })
      },
    },
    {
      name: 'sink',
      subscribe: ['n'],
      readOnly: true,
      handle: async ({ payload }, { state }) => state.set('sum', ((await state.get('sum')) ?? 0) + payload),
    },
  ]
  const { fermata, team } = t.createLocalTeam({ agents })
  const measureHistoryBytes = async (count) => {
    const run = await fermata.startTasks(team, [{ id: 'go', assignee: 'source', payload: count }])
    await run.result()
    expect(await run.memory()).toEqual({ sum: (count * (count - 1)) / 2 })
    expect((await collect(run.events())).filter(({ type }) => type === 'message')).toHaveLength(count)
    // A plain client decodes the memo, so it must contain no offloaded value.
    expect((await (await t.createRawClient()).workflow.getHandle(run.id).describe()).memo?.news).toBeUndefined()
    const exported = await run.history()
    expect(listEvents(exported).length).toBeLessThan(count)
    return JSON.stringify(exported).length
  }
  expect((await measureHistoryBytes(1500)) / (await measureHistoryBytes(500))).toBeLessThan(3.3)
})
