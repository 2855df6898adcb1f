// Interactions between features: gates with fallbacks, continue-as-new with partially ended work, forks with handlers.
import { z } from 'zod'
import { InMemoryStore } from '../../../dist'
import { buildTeam } from '../../../dist/worker/team-builder/build-team'
import { scriptedModel } from '../../../dist/worker/testing'
import { consumeRetry } from '../../../dist/workflows/agent/retry'
import {
  buildCall,
  buildDecision,
  getTaskTitle,
  replyByTask,
  useEngine,
  waitForApprovals,
  waitUntil,
} from '../../support/harness'

const setUp = useEngine()
const buildCallReply = (name, input = {}) => ({ calls: [{ name, input }] })
const buildVerdict = (accept) => JSON.stringify({ accept, critique: 'Weak.' })
const createPublisher =
  (count) =>
  (_, { bus }) => {
    for (let payload = 0; payload < count; payload++) bus.publish({ type: 'job', payload })
  }

/** An agent that waits for `release`, then adds enough history to make its run continue as new. */
function createHistoryFiller(name = 'churner') {
  let release
  const held = new Promise((resolve) => (release = resolve))
  const adapter = scriptedModel(({ turn }) => held.then(() => (turn < 6 ? buildCallReply('TaskList') : 'Done.')))
  return { release: release, agent: { name, tools: ['TaskList'], adapter } }
}

test("a sub-agent and a profiler inherit their parent's provider, key and routes", () => {
  const options: any = {
    defaultModel: 'openai/big',
    defaultApiKey: 'openai-key-0123456789',
    settings: { subagentModel: 'small' },
  }
  const lead = { name: 'lead', model: 'anthropic/large', apiKey: 'anthropic-key-0123456789', tools: ['Agent'] }
  const rules = [{ match: { agent: 'lead' }, route: { model: 'pinned' } }]
  const { name: _, tools: __, ...coordinator } = lead
  const team = buildTeam(
    {
      name: 't',
      agents: [lead],
      coordinator,
      modelRouting: { rules },
      executionRouting: { strategy: 'hybrid', model: 'tiny' },
    },
    options,
  )
  const child = team.agents.get('lead/Explore')
  const anthropic = { provider: 'anthropic', secrets: [lead.apiKey] }
  expect([child?.model, team.profiler?.model]).toMatchObject([
    { ...anthropic, name: 'small' },
    { ...anthropic, name: 'tiny' },
  ])
  expect(child?.routes).toMatchObject([{ match: { agent: 'lead/Explore' }, models: [{ name: 'pinned' }] }])
})

test('a fallback bypasses no gate', async () => {
  const t = await setUp(() => ({ status: 401 }))
  const ran: string[] = []
  const agents = [
    {
      name: 'payer',
      handle: () => ran.push('payer'),
      onToolCall: () => ({ action: 'deny' }),
      fallback: () => ran.push('fallback'),
    },
    { name: 'weak', fallback: 'root' },
    { name: 'root', handle: () => ran.push('root') },
  ]
  const { fermata, team } = t.createLocalTeam({ agents, onTaskDispatch: ({ task }) => task.assignee !== 'root' })
  for (const assignee of ['payer', 'weak'])
    expect((await fermata.runTasks(team, [{ id: 'a', assignee }])).status.code).toBe('rejected')
  expect(ran).toEqual([])
})

test("a run's recovery keeps its team's patch gate", async () => {
  const t = await setUp(replyByTask({}))
  const recovery: any = { mode: 'repairable', onTaskOutcome: () => ({ reason: 'More.', addTasks: [{ title: 'new' }] }) }
  const { fermata, team } = t.createLocalTeam({ recovery: { ...recovery, onPlanPatch: () => false } })
  expect((await fermata.runTasks(team, [{ title: 'a' }], { recovery })).tasks).toHaveLength(1)
})

test('a failed proposer is not restarted by continue-as-new', async () => {
  const other = createHistoryFiller()
  const t = await setUp(({ turn }) => {
    if (turn === 0) return { calls: [buildCall('write', 'w')] }
    other.release()
    return { status: 401 }
  })
  const { fermata, team } = t.createLocalTeam({ others: [other.agent] }, { maxHistoryEvents: 20 })
  const result = await fermata.runConsensus(team, 'Q?', { proposer: ['churner', 'operator'], judges: ['operator'] })
  expect([result.status.code, t.listEffectIds()]).toEqual(['error', ['w']])
})

test('a halted sub-agent is not restarted by continue-as-new', async () => {
  const other = createHistoryFiller()
  const buildDelegateCall = (target_agent) => ({ name: 'delegate_to_agent', input: { target_agent, prompt: 'Go.' } })
  const t = await setUp((request) => ({
    calls: getTaskTitle(request)
      ? ['operator', 'churner'].map(buildDelegateCall)
      : [buildCall(request.turn ? 'pay' : 'write', 'w')],
  }))
  const others = [other.agent, { name: 'lead', tools: ['delegate_to_agent'] }]
  const onTaskDispatch = ({ task }) => task.id === 'a' || { action: 'suspend' }
  const { fermata, team } = t.createLocalTeam({ others, onTaskDispatch }, { maxHistoryEvents: 20 })
  const run = await fermata.startTasks(team, [{ id: 'a', assignee: 'lead' }, { id: 'b' }], {
    requireApproval: { tools: ['pay'] },
  })
  await run.decide(
    buildDecision(
      (await waitForApprovals(run, 2)).find(({ scope }) => scope === 'task_dispatch'),
      'reject',
    ),
  )
  other.release()
  expect([(await run.result()).status.code, t.listEffectIds()]).toEqual(['rejected', ['w']])
})

test('messages keep their order for each agent across continue-as-new', async () => {
  const t = await setUp(replyByTask({}))
  const other = createHistoryFiller()
  const received: string[] = []
  const onToolCall = ({ input }) => ({ action: input.payload === 'first' ? 'suspend' : 'allow' })
  const handle = ({ payload }) => void received.push(payload)
  const { fermata, team } = t.createLocalTeam(
    { agents: [other.agent, { name: 'gated', onToolCall, handle }, { name: 'free', handle }] },
    { maxHistoryEvents: 20 },
  )
  const run = await fermata.startTasks(team, [{ id: 'a' }])
  await run.send('gated', 'first')
  const [request] = await waitForApprovals(run)
  for (const [to, text] of [
    ['gated', 'second'],
    ['gated', 'third'],
    ['free', 'aside'],
  ])
    await run.send(to, text)
  await waitUntil(() => received.length)
  other.release()
  await run.settled()
  await run.decide(buildDecision(request))
  await run.result()
  expect(received).toEqual(['aside', 'first', 'second', 'third'])
})

test('in a batch, a message that times out fails alone and is reported', async () => {
  const t = await setUp(replyByTask({}))
  let isSlow = true
  const handleMessage = async ({ payload }, { state }) => {
    state.set(`done:${payload}`, true)
    if (payload === 1 && isSlow) await new Promise(() => {})
  }
  const agents = [
    { name: 'source', readOnly: true, handle: createPublisher(3) },
    { name: 'worker', readOnly: true, subscribe: ['job'], timeoutMs: 500, handle: handleMessage },
    { name: 'log', readOnly: true, subscribe: ['*'], handle: () => {} },
  ]
  const { fermata, team } = t.createLocalTeam({ agents })
  const run = await fermata.startTasks(team, [{ id: 'a', assignee: 'source' }])
  expect((await run.result()).status.message).toMatch(/timed out after 500 ms/)
  expect(Object.keys(await run.memory())).toEqual(['done:0', 'done:2'])

  isSlow = false
  const fork = await run.fork()
  expect((await fork.result()).success).toBe(true)
  expect(Object.keys(await fork.memory())).toHaveLength(3)
})

test('a chain of forks preserves which task made each write', async () => {
  const t = await setUp(replyByTask({}))
  const incrementCount = async (_, { state }) => state.set('n', ((await state.get('n')) ?? 0) + 1)
  const { fermata, team } = t.createLocalTeam({ agents: [{ name: 'counter', readOnly: true, handle: incrementCount }] })
  let run = await fermata.startTasks(team, [{ id: 'a' }, { id: 'b', dependsOn: ['a'] }, { id: 'c', dependsOn: ['b'] }])
  for (const from of ['c', 'b']) run = await run.result().then(() => run.fork({ from }))
  await run.result()
  expect(await run.memory()).toEqual({ n: 3 })
})

test('a revised answer uses neither the cached result nor the writes of the rejected one', async () => {
  let drafts = 0
  const t = await setUp(({ prompt }) =>
    prompt.includes('<answer') ? buildVerdict(prompt.includes('draft 2')) : 'Wrong.',
  )
  const writeDraft = (_, { state }) => state.set('draft', ++drafts) ?? `draft ${drafts}`
  const agents = [
    { name: 'writer' },
    { name: 'coder', handle: writeDraft },
    { name: 'typed', outputSchema: z.object({ risk: z.number() }) },
  ]
  const resultCache = new InMemoryStore()
  const { fermata, team } = t.createLocalTeam({ agents, resultCache })
  const tasks = ['writer', 'coder'].map((assignee) => ({ id: assignee, assignee, verify: true }))
  const run = await fermata.startTasks(team, tasks, { verifyJudges: ['writer'] })
  expect((await run.result()).tasks.map(({ status }) => status)).toEqual(['failed', 'completed'])
  expect([resultCache.list(), await run.memory()]).toEqual([[], { draft: 2 }])
  await expect(fermata.runTasks(team, tasks, { verifyJudges: ['typed'] })).rejects.toThrow(/outputSchema/)
})

test('task mailboxes and large values stay intact across continue-as-new', async () => {
  const large = 'memory '.repeat(500)
  const t = await setUp(
    replyByTask({
      send: [
        [
          { name: 'SendMessage', input: { to: 'review', message: 'Private.' } },
          { name: 'MemoryWrite', input: { key: 'k', value: large } },
        ],
      ],
      last: [...Array(4).fill([{ name: 'MemoryList' }]), [{ name: 'MemoryRead', input: { key: 'lead/k' } }]],
    }),
  )
  const agents = [
    { name: 'lead', tools: ['SendMessage', 'MemoryWrite'] },
    { name: 'review', tools: ['MemoryRead', 'MemoryList'] },
  ]
  const { fermata, team } = t.createLocalTeam({ agents }, { maxHistoryEvents: 20 })
  const run = await fermata.startTasks(team, [
    { id: 'send', assignee: 'lead' },
    { id: 'review', assignee: 'lead', dependsOn: ['send'] },
    { id: 'last', assignee: 'review', dependsOn: ['review'] },
  ])
  const { taskResults } = await run.result()
  expect([...new Set(t.model.requests.filter(({ prompt }) => prompt.includes('Private.')).map(getTaskTitle))]).toEqual([
    'last',
  ])
  expect([t.model.requests.at(-1)?.results[0].content, taskResults.get('last')?.toolCalls.at(-1)?.output]).toEqual([
    large,
    large,
  ])
  expect((await run.verify()).failures).toEqual([])
})

test('a code agent retries transient engine errors but not handler errors by default', () => {
  const { manifest: setup } = buildTeam({ name: 't', agents: [{ name: 'a', handle: () => {} }] }, {})
  const getRetryDelay = (code) =>
    consumeRetry({ failures: 0, retries: 0 } as any, { code, retryable: true } as any, setup.agents[0].maxModelAttempts)
  expect([getRetryDelay('CALL_PREPARATION_TOO_SLOW'), getRetryDelay('HANDLER_FAILED')]).toEqual([
    expect.any(Number),
    undefined,
  ])
})
