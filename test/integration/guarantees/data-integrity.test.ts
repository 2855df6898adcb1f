import { InMemoryStore } from '../../../dist'
import { collect, decodeExportText, replyByTask, useEngine, waitUntil } from '../../support/harness'
import { buildToolUse, createTool, expectVerified, ONE_TASK, replyWithTurns } from './support'

const setUp = useEngine()
const SECRET = 'tenant/key+0123456789'

/** Runs an agent that calls one tool once, and returns the call's record. */
async function callOnce(execute, agent = {}) {
  const t = await setUp(replyWithTurns([buildToolUse('tool')]))
  const run = await t
    .createFermata()
    .startAgent({ name: 'a', customTools: [createTool('tool', { execute })], ...agent }, 'Go.')
  const result = await run.result()
  expect(result.status).toEqual({ code: 'ok' })
  return { t, run, ...result.toolCalls[0] }
}

describe('a short credential', () => {
  const credentials = { dbPort: '5432' }

  test('is masked as a whole word but not inside another number', async () => {
    const { output } = await callOnce(() => 'Total: 154320 EUR, 5432.10 due, from db:5432/main', { credentials })
    expect(output).toBe('Total: 154320 EUR, 5432.10 due, from db:[redacted]/main')
  })

  test('that is a non-secret setting is not masked', async () => {
    const settings = { user: 'billing', dbEnv: 'live', password: 'hunter' }
    const { output } = await callOnce(() => 'billing@acme.example is live, with hunter', { credentials: settings })
    expect(output).toBe('billing@acme.example is live, with [redacted]')
  })

  test('leaves JSON valid', async () => {
    const { output } = await callOnce(() => ({ total: 154320, port: 5432 }), { credentials })
    expect(JSON.parse(output!)).toEqual({ total: 154320, port: '[redacted]' })
  })

  test('leaves the values of a memory write and of a code agent unchanged', async () => {
    const t = await setUp(replyByTask({ a: [[buildToolUse('MemoryWrite', { key: 'total', value: 154320 })]] }))
    const coder = {
      name: 'coder',
      credentials: { password: 'write' },
      handle: (_message, { state }) => state.set('sum', { total: 154320, port: 5432 }) ?? { total: 154320, port: 5432 },
    }
    const { fermata, team } = t.createLocalTeam({ agent: { tools: ['MemoryWrite'], credentials }, others: [coder] })
    const run = await fermata.startTasks(team, [
      { title: 'a', assignee: 'operator' },
      { id: 'b', assignee: 'coder' },
    ])
    const masked = { total: 154320, port: '[redacted]' }
    expect((await run.result()).taskResults.get('b')?.structured).toEqual(masked)
    expect(await run.memory()).toEqual({ 'operator/total': 154320, sum: masked })
  })
})

test.each([
  ['an object key in data', () => ({ data: { [SECRET]: 1 }, modelOutput: 'Listed.' })],
  [
    'an image URL',
    () => ({
      data: 1,
      modelOutput: [
        { type: 'image', source: { type: 'url', url: `https://files.example/a?key=${encodeURIComponent(SECRET)}` } },
      ],
    }),
  ],
  [
    'a file name',
    () => ({
      data: 1,
      modelOutput: [
        {
          type: 'file',
          filename: `${SECRET}.pdf`,
          source: { type: 'base64', media_type: 'application/pdf', data: 'JVBERg==' },
        },
      ],
    }),
  ],
  [
    'the bytes of a file',
    () => ({
      data: 1,
      modelOutput: [
        {
          type: 'file',
          filename: 'a.pdf',
          source: { type: 'base64', media_type: 'application/pdf', data: btoa(`key=${SECRET}`) },
        },
      ],
    }),
  ],
  ['a Buffer', () => Buffer.from(`key=${SECRET}`)],
  ['a Basic authorization header', () => `Basic ${btoa(`user:${SECRET}`)}`],
  ['the cause of an error', () => Promise.reject(new Error('failed', { cause: new Error(`bad key ${SECRET}`) }))],
])('a credential in %s is neither stored nor sent to the model', async (_name, execute) => {
  const afterRun = (result) => ({ ...result, output: `Signed with ${SECRET}` })
  const { t, run } = await callOnce(execute, { credentials: { key: SECRET }, afterRun })
  const recordedText = decodeExportText(await run.history()) + JSON.stringify(t.model.requests.map(({ body }) => body))
  for (const form of ['0123456789', '48,49,50,51', btoa(`key=${SECRET}`), btoa(`user:${SECRET}`)])
    expect(recordedText).not.toContain(form)
})

test.each([
  ['a page of an API', { data: [1, 2], has_more: true }, '{"data":[1,2],"has_more":true}'],
  ['a GraphQL error', { data: null, errors: ['denied'] }, '{"data":null,"errors":["denied"]}'],
  ['an envelope', { data: [1, 2] }, '[1,2]'],
  ['a Map', new Map([['a', new Set([1])]]), '{"a":[1]}'],
  ['a BigInt', { id: 1234567890123456789n }, '{"id":"1234567890123456789"}'],
  ['half of an emoji', 'No 👎'.slice(0, 4), 'No \ufffd'],
])('a tool that returns %s gives the model its content', async (_name, value, expected) => {
  const { t } = await callOnce(() => value)
  expect(t.model.requests[1].results[0].content).toBe(expected)
})

test.each([
  ['a plain object', { code: 402, message: 'Declined', details: ['limit'] }, '"details":["limit"]'],
  ['an object without a prototype', Object.create(null), 'failed: {}'],
  ['a symbol', Symbol('declined'), 'Symbol(declined)'],
  ['null', null, 'failed: null'],
])('a tool that throws %s gives an error result with its content', async (_name, value, expected) => {
  expect(await callOnce(() => Promise.reject(value))).toMatchObject({
    isError: true,
    output: expect.stringContaining(expected),
  })
})

test('a result nested 5,000 levels deep becomes an error result which reports that the tool ran', async () => {
  const data = Array.from({ length: 5000 }).reduce((inner) => [inner], 0)
  expect(await callOnce(() => ({ data, modelOutput: 'Deep.' }))).toMatchObject({
    isError: true,
    output: expect.stringMatching(/ran, but.*nests deeper/),
  })
})

test.each([new Map([['a', 1]]), new Set([1]), 1n, Number.NaN])(
  'a payload that contains %p is rejected, because JSON would lose it',
  async (value) => {
    const { fermata, team } = (await setUp(replyByTask({}))).createLocalTeam()
    await expect(fermata.runTasks(team, [{ title: 'a', payload: { items: [value] } as any }])).rejects.toMatchObject({
      code: 'INVALID_TASK',
      message: expect.stringMatching(/"payload" holds .*JSON cannot/),
    })
  },
)

test('JSON.stringify keeps the results of tasks and agents', async () => {
  const { fermata, team } = (await setUp(replyByTask({}))).createLocalTeam()
  const result = await fermata.runTasks(team, ONE_TASK)
  expect(result.taskResults.get('task-1')?.output).toBe('a answered')
  expect(JSON.parse(JSON.stringify(result))).toMatchObject({
    taskResults: { 'task-1': { output: 'a answered' } },
    agentResults: { operator: { output: 'a answered' } },
  })
})

test("a message to a task that exceeds the budget before its first call is kept for the agent's next task", async () => {
  const t = await setUp(
    replyByTask({ send: [[buildToolUse('SendMessage', { to: 'reader', message: 'Use the new rate.' })]] }),
  )
  const { fermata, team } = t.createLocalTeam({
    agent: { tools: ['SendMessage'] },
    others: [{ name: 'reader', maxTokenBudget: 2000 }],
    maxConcurrency: 1,
  })
  const run = await fermata.startTasks(team, [
    { title: 'send', assignee: 'operator' },
    { title: 'large', description: 'word '.repeat(2000), assignee: 'reader', dependsOn: ['send'], priority: 'high' },
    { title: 'small', assignee: 'reader', dependsOn: ['send'] },
  ])
  expect((await run.result()).tasks.map(({ status }) => status)).toEqual(['completed', 'failed', 'completed'])
  expect(JSON.stringify(t.model.requests.at(-1).body)).toContain('Use the new rate.')

  const alone = await fermata.startTasks(team, [
    { title: 'send', assignee: 'operator' },
    { title: 'large', description: 'word '.repeat(2000), assignee: 'reader', dependsOn: ['send'] },
  ])
  await alone.result()
  expect((await alone.teamState()).messages).toMatchObject([{ unreadBy: ['reader'] }])
  await expectVerified(run)
})

describe('a run that is cancelled while its store saves an earlier write', () => {
  async function cancelDuringSave(failsLater) {
    const buildWriteCall = (value) => [buildToolUse('MemoryWrite', { key: 'count', value })]
    const t = await setUp(({ turn }) => (turn < 2 ? { calls: buildWriteCall(turn + 1) } : { fault: 'stall' }))
    const store = new InMemoryStore()
    const firstSave = Promise.withResolvers<void>()
    const set = async (key, value) => {
      if (value === 1) await firstSave.promise
      else if (failsLater) throw new Error('disk full')
      await store.set(key, value)
    }
    const sharedMemoryStore = { set, list: () => store.list(), delete: (key) => store.delete(key) }
    const { fermata, team } = t.createLocalTeam({ agent: { tools: ['MemoryWrite'] }, sharedMemoryStore })
    const run = await fermata.startTasks(team, ONE_TASK)
    await waitUntil(() => t.model.requests.length === 3)
    await run.cancel()
    await t.model.requests[2].closed
    firstSave.resolve()
    expect((await run.result()).status.code).toBe('cancelled')
    await expectVerified(run)
    return { store, run }
  }

  test('saves its last write after the earlier one', async () => {
    const { store } = await cancelDuringSave(false)
    expect(await store.get('operator/count')).toBe(2)
  })

  test('reports a last write that the store rejects', async () => {
    const { run } = await cancelDuringSave(true)
    expect(await collect(run.events())).toContainEqual(
      expect.objectContaining({ type: 'error', error: expect.objectContaining({ code: 'MEMORY_STORE_FAILED' }) }),
    )
  })
})

test("a credential is masked in the keys of afterRun's result", async () => {
  const t = await setUp(() => 'ok')
  const afterRun = (result) => ({ ...result, structured: { [SECRET]: 1 } })
  const { structured } = await t
    .createFermata()
    .runAgent({ name: 'a', credentials: { token: SECRET }, afterRun }, 'Go.')
  expect(structured).toEqual({ '[redacted]': 1 })
})

test("a credential that equals a message's role leaves the role unchanged", async () => {
  const t = await setUp(() => 'ok')
  const agent = { name: 'a', credentials: { password: 'user' }, beforeRun: () => ({ prompt: 'Log in with user.' }) }
  const { messages } = await t.createFermata().runAgent(agent, 'Go.')
  expect(messages[0]).toEqual({ role: 'user', content: [{ type: 'text', text: 'Log in with [redacted].' }] })
})

test("a code agent's memory key that contains a credential is rejected", async () => {
  const t = await setUp(() => 'ok')
  const fermata = t.createFermata()
  const handle = (_message, { state, credentials }) => state.set(`session/${credentials.token}`, 1)
  const agents = [{ name: 'c', credentials: { token: SECRET }, handle }]
  const run = await fermata.startTasks(fermata.createTeam('c', { sharedMemory: true, agents }), ONE_TASK)
  expect((await run.result()).errorInfo?.message).toContain('contains a credential')
  expect(decodeExportText(await run.history())).not.toContain(SECRET)
})
