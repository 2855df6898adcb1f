import { buildCall, buildDecision, replyByTask, sleep, useEngine, waitForApprovals } from '../../support/harness'
import { buildToolUse, createTool, expectVerified, GATED, ONE_TASK, replyWithTurns } from './support'

const setUp = useEngine()

/** Tools that log when they start and end. */
function createLoggingTools(log, configs) {
  return Object.entries<object>(configs).map(([name, config]) =>
    createTool(name, {
      ...config,
      async execute({ id }) {
        log.push(`+${id}`)
        await sleep(30)
        log.push(`-${id}`)
      },
    }),
  )
}

test('a call reads the file that the previous call of its turn wrote', async () => {
  const buildWriteCall = (content) => buildToolUse('file_write', { path: 'note.txt', content })
  const read = buildToolUse('file_read', { path: 'note.txt' })
  const t = await setUp(replyWithTurns([buildWriteCall('first'), read, buildWriteCall('second'), read]))
  const { toolCalls } = await t.createFermata().runAgent({ name: 'a', toolPreset: 'readwrite' }, 'Go.')
  expect([toolCalls[1]?.output, toolCalls[3]?.output]).toEqual([
    expect.stringContaining('first'),
    expect.stringContaining('second'),
  ])
})

test('only read-only and parallel calls run concurrently', async () => {
  const log: string[] = []
  const names = ['read', 'read', 'write', 'write', 'send', 'send', 'read']
  const t = await setUp(replyWithTurns(names.map((name, id) => buildToolUse(name, { id }))))
  const customTools = createLoggingTools(log, { read: { readOnly: true }, write: {}, send: { parallel: true } })
  const run = await t.createFermata().startAgent({ name: 'a', customTools }, 'Go.')
  await run.result()
  expect(log.join(' ')).toBe('+0 +1 -0 -1 +2 -2 +3 -3 +4 +5 +6 -4 -5 -6')
  await expectVerified(run)
})

test('sub-agents of one turn run concurrently, between the calls before and after them', async () => {
  const log: string[] = []
  const bothStarted = Promise.withResolvers<void>()
  const spawn = buildToolUse('Agent', { prompt: 'Look.', description: 'Look', subagent_type: 'Explore' })
  const parent = replyWithTurns([buildToolUse('write', { id: 0 }), spawn, spawn, buildToolUse('read', { id: 1 })])
  const t = await setUp(async (request) => {
    if (request.prompt !== 'Look.') return parent(request)
    if (log.push('child') === 4) bothStarted.resolve()
    await bothStarted.promise
    return 'Found.'
  })
  const customTools = createLoggingTools(log, { read: { readOnly: true }, write: {} })
  await t.createFermata().runAgent({ name: 'a', tools: ['Agent'], customTools }, 'Go.')
  expect(log.join(' ')).toBe('+0 -0 child child +1 -1')
})

describe('a turn with a gated refund, an ungated email, a read and a second gated call', () => {
  async function startTurn() {
    const calls = [
      buildCall('pay', 'refund'),
      buildCall('write', 'email'),
      buildCall('peek', 'read'),
      buildCall('pay', 'voucher'),
    ]
    const t = await setUp(replyByTask({ a: [calls] }))
    const { fermata, team } = t.createLocalTeam()
    const run = await fermata.startTasks(team, ONE_TASK, GATED)
    const [refund, voucher] = await waitForApprovals(run, 2)
    await run.decide(buildDecision(voucher))
    expect((await run.settled()).pendingApprovals).toMatchObject([{ id: refund.id }])
    expect(t.listEffectIds()).toEqual([])
    return { t, run, refund }
  }

  test("runs in the model's order once the first request is approved", async () => {
    const { t, run, refund } = await startTurn()
    await run.decide(buildDecision(refund))
    await run.result()
    expect(t.listEffectIds()).toEqual(['refund', 'email', 'read', 'voucher'])
    await expectVerified(run)
  })

  test('runs only the read and the approved call after a rejection', async () => {
    const { t, run, refund } = await startTurn()
    await run.decide(buildDecision(refund, 'reject'))
    await run.result()
    expect(t.listEffectIds()).toEqual(['read', 'voucher'])
    expect(t.model.requests[1].results[1].content).toContain('an earlier call of the same turn was rejected')
    await expectVerified(run)
  })
})

test('a denial by onToolCall also stops a later message to a teammate', async () => {
  const t = await setUp(
    replyByTask({ a: [[buildCall('pay', 'refund'), buildToolUse('SendMessage', { to: '*', message: 'Refunded.' })]] }),
  )
  const { fermata, team } = t.createLocalTeam({
    agent: { tools: ['SendMessage'] },
    others: [{ name: 'teammate' }],
    onToolCall: ({ toolName }) => toolName !== 'pay',
  })
  const run = await fermata.startTasks(team, [{ title: 'a', assignee: 'operator' }])
  expect((await run.result()).success).toBe(true)
  expect((await run.teamState()).messages).toEqual([])
})
