// Runs that would exceed a Temporal limit on a simpler engine. The model is in-process, because only sizes are measured.
import assert from 'node:assert/strict'
import { randomBytes } from 'node:crypto'
import { z } from 'zod'
import {
  type AgentConfig,
  type CodeHandler,
  defineTool,
  type Fermata,
  type PendingApproval,
  type RunOutcome,
  type TaskInput,
  type TeamConfig,
  type Tool,
} from '../../dist/index.js'
import { type ScriptedRequest, scriptedModel } from '../../dist/worker/testing/index.js'

export interface ScenarioResult {
  result: RunOutcome
  tasks?: number
  contentBytes?: number
}

type Scenario = (fermata: Fermata) => Promise<ScenarioResult>
type ToolFlags = { readOnly?: boolean; consequential?: boolean }

const MB = 1_000_000
const range = (length: number) => Array.from({ length }, (_, index) => index)
const createRandomText = (chars: number) => randomBytes(chars * 0.75).toString('base64')
const getTaskTitle = ({ prompt }: ScriptedRequest) => /^# Task: (.*)/.exec(prompt)?.[1] ?? ''

function createCountingTool(flags: ToolFlags, chars: number) {
  const execute = (): string => {
    tool.count++
    return createRandomText(chars)
  }
  const tool = {
    ...defineTool({ name: 'work', description: '', inputSchema: z.object({}), ...flags, execute }),
    count: 0,
  }
  return tool
}

function createToolCallingAgent(tool: Tool, turns: number): AgentConfig {
  const adapter = scriptedModel(({ turn }) => (turn < turns ? { calls: [{ name: 'work', input: {} }] } : 'Done.'))
  return { name: 'agent', adapter, customTools: [tool], maxTurns: turns + 1 }
}

async function runToolTurns(fermata: Fermata, flags: ToolFlags, turns: number, chars: number) {
  const tool = createCountingTool(flags, chars)
  const result = await fermata.runAgent(createToolCallingAgent(tool, turns), 'Go.')
  assert.deepEqual([result.output, tool.count, result.toolCalls.at(-1)?.output?.length], ['Done.', turns, chars])
  return { result, contentBytes: turns * chars }
}

let teamCount = 0
async function runGraph(
  fermata: Fermata,
  tasks: TaskInput[],
  respond: (request: ScriptedRequest) => string,
  maxConcurrency = 100,
) {
  const adapter = scriptedModel(respond)
  const team = fermata.createTeam(`team-${++teamCount}`, { agents: [{ name: 'agent', adapter }], maxConcurrency })
  const result = await fermata.runTasks(team, tasks)
  assert.deepEqual(
    [result.status, result.metrics.tasks.completed, adapter.requests.length],
    [{ code: 'ok' }, tasks.length, tasks.length],
  )
  return result
}

const SHAPES: Record<string, (index: number) => number[]> = {
  layer: () => [],
  chain: (index) => (index ? [index - 1] : []),
  // Three earlier tasks each, scattered by multiplicative hashing.
  random: (index) => (index ? [1, 2, 3].map((salt) => (Math.imul(index * salt, 2654435761) >>> 0) % index) : []),
}

const createGraphScenario =
  (shape: string, count: number): Scenario =>
  async (fermata) => {
    const tasks = range(count).map((index) => ({
      title: `t${index}`,
      dependsOn: SHAPES[shape](index).map((other) => `t${other}`),
    }))
    const result = await runGraph(fermata, tasks, (request) => {
      const { dependsOn } = tasks[Number(getTaskTitle(request).slice(1))]
      assert.ok(dependsOn.every((title) => request.prompt.includes(`<${title}>`)))
      return `<${getTaskTitle(request)}>`
    })
    return { result, tasks: count }
  }

async function runFanOutAndJoin(fermata: Fermata, taskCount: number, chars: number) {
  const middle = range(taskCount).map((index) => ({ title: `m${index}`, dependsOn: ['source'] }))
  const tasks = [{ title: 'source' }, ...middle, { title: 'join', dependsOn: middle.map(({ title }) => title) }]
  const result = await runGraph(fermata, tasks, (request) => {
    const expected = { source: 0, join: taskCount * chars }[getTaskTitle(request)] ?? chars
    assert.ok(request.prompt.length > expected)
    return getTaskTitle(request) === 'join' ? 'Joined.' : createRandomText(chars)
  })
  return { result, contentBytes: (taskCount + 1) * chars }
}

/** Blocks every agent at a barrier, so that all `taskCount` checkpoints are resent over several heartbeats. */
async function runAllInFlight(fermata: Fermata, taskCount: number) {
  let waitingCount = 0
  const { promise: barrier, resolve: release } = Promise.withResolvers<void>()
  const adapter = scriptedModel(async ({ turn }) => {
    if (turn < 2) return { calls: [{ name: 'work', input: {} }] }
    if (++waitingCount === taskCount) setTimeout(release, 25_000)
    await barrier
    return createRandomText(30_000)
  })
  const agents = [{ name: 'agent', adapter, customTools: [createCountingTool({ readOnly: true }, 2400)] }]
  const team = fermata.createTeam(`team-${++teamCount}`, { agents, maxConcurrency: taskCount })
  const result = await fermata.runTasks(
    team,
    range(taskCount).map((index) => ({ title: `t${index}` })),
  )
  assert.deepEqual([result.metrics.tasks.completed, adapter.requests.length], [taskCount, 3 * taskCount])
  return { result, contentBytes: taskCount * 34_800 }
}

async function runAwaitingApproval(fermata: Fermata, count: number) {
  const tool = createCountingTool({ consequential: true }, 100)
  const team = fermata.createTeam(`team-${++teamCount}`, {
    agents: [createToolCallingAgent(tool, 1)],
    requireApproval: { tools: 'consequential' },
  })
  const forEachConcurrently = (action: (index: number) => Promise<void>) =>
    Promise.all(
      range(20).map(async (offset) => {
        for (let index = offset; index < count; index += 20) await action(index)
      }),
    )

  const requests: PendingApproval[] = []
  await forEachConcurrently(async (index) => {
    ;[requests[index]] = (await fermata.runTasks(team, [{ title: 'pay' }])).pendingApprovals
  })
  assert.equal(tool.count, 0)
  let result: RunOutcome | undefined
  await forEachConcurrently(async (index) => {
    const { runId, id, requestHash } = requests[index]
    const handle = fermata.getRun(runId)
    await handle.decide({ requestId: id, requestHash, decision: 'approve', reviewer: { id: 'bench' } })
    result = await handle.result()
    assert.ok(result.success)
  })
  assert.equal(tool.count, count)
  assert.ok(result)
  return { result }
}

const TOPICS = ['billing', 'shipping', 'security', 'database', 'frontend', 'research', 'support', 'legal']

/** A random graph of unassigned tasks, for eight agents that each have a capability. */
const createSchedulingScenario =
  (schedulingStrategy: TeamConfig['schedulingStrategy'], count: number): Scenario =>
  async (fermata) => {
    const adapter = scriptedModel(() => 'Done.')
    const agents = TOPICS.map((topic) => ({
      name: topic,
      systemPrompt: `You know ${topic}.`,
      capabilities: [topic],
      adapter,
    }))
    const tasks = range(count).map(
      (index): TaskInput => ({
        title: `t${index}`,
        description: `Look into the ${TOPICS[index % 7]} question, and report what the customer should do next.`,
        priority: index % 10 ? 'normal' : 'high',
        dependsOn: SHAPES.random(index).map((other) => `t${other}`),
      }),
    )
    const team = fermata.createTeam(`team-${++teamCount}`, { agents, schedulingStrategy, maxConcurrency: 100 })
    const result = await fermata.runTasks(team, tasks)
    assert.deepEqual([result.status, adapter.requests.length], [{ code: 'ok' }, count])
    return { result, tasks: count }
  }

/** A code agent publishes, and another sums the payloads in shared memory. */
const createBusScenario =
  (count: number): Scenario =>
  async (fermata) => {
    const publish: CodeHandler = (_, { bus }) => {
      for (const payload of range(count)) bus.publish({ type: 'n', payload })
    }
    const add: CodeHandler = async ({ payload }, { state }) =>
      state.set('sum', ((await state.get<number>('sum')) ?? 0) + payload)
    const agents = [
      { name: 'source', handle: publish },
      { name: 'sink', subscribe: ['n'], readOnly: true, handle: add },
    ]
    const run = await fermata.startTasks(fermata.createTeam(`team-${++teamCount}`, { agents }), [
      { id: 'go', assignee: 'source' },
    ])
    const result = await run.result()
    assert.deepEqual(await run.memory(), { sum: (count * (count - 1)) / 2 })
    return { result, tasks: count }
  }

/** Model agents in a chain of tasks. Each sends the next one 50 messages. */
const createMessageScenario =
  (count: number): Scenario =>
  async (fermata) => {
    let receivedCount = 0
    const createSender = (name: string, to: string) => ({
      name,
      tools: ['SendMessage'],
      adapter: scriptedModel(({ turn, prompt }) => {
        if (turn > 0) return 'Sent.'
        receivedCount += prompt.split('[Message from').length - 1
        return { calls: range(50).map((index) => ({ name: 'SendMessage', input: { to, message: `Note ${index}` } })) }
      }),
    })
    const tasks = range(count / 50).map((index) => ({ title: `t${index}`, dependsOn: index ? [`t${index - 1}`] : [] }))
    const team = fermata.createTeam(`team-${++teamCount}`, { agents: [createSender('a', 'b'), createSender('b', 'a')] })
    const result = await fermata.runTasks(team, tasks)
    assert.deepEqual([result.status, receivedCount], [{ code: 'ok' }, count - 50])
    return { result, tasks: count }
  }

const STRATEGIES = ['dependency-first', 'round-robin', 'least-busy', 'capability-match', 'composite'] as const

export const SCENARIOS: Record<string, Scenario> = {
  ...Object.fromEntries(
    STRATEGIES.map((strategy) => [`${strategy}-10000`, createSchedulingScenario(strategy, 10_000)]),
  ),
  ...Object.fromEntries(
    [1000, 10_000, 40_000].flatMap((count) => [
      [`bus-${count}`, createBusScenario(count)],
      [`mail-${count}`, createMessageScenario(count)],
    ]),
  ),
  'read-turns-2000': (fermata) => runToolTurns(fermata, { readOnly: true }, 2000, 4096),
  'effect-turns-2000': (fermata) => runToolTurns(fermata, {}, 2000, 4096),
  ...Object.fromEntries(
    Object.keys(SHAPES).flatMap((shape) =>
      [1000, 10_000].map((count) => [`${shape}-${count}`, createGraphScenario(shape, count)]),
    ),
  ),
  'result-20MB': (fermata) => runToolTurns(fermata, {}, 1, 20 * MB),
  'output-20MB': (fermata) => runFanOutAndJoin(fermata, 1, 20 * MB),
  async 'input-20MB'(fermata) {
    const result = await fermata.runAgent(
      { name: 'agent', adapter: scriptedModel(({ prompt }) => `${prompt.length}`) },
      createRandomText(20 * MB),
    )
    assert.equal(result.output, `${20 * MB}`)
    return { result, contentBytes: 20 * MB }
  },
  'fan-100x1MB': (fermata) => runFanOutAndJoin(fermata, 100, MB),
  'fan-1000x60KB': (fermata) => runFanOutAndJoin(fermata, 1000, 60_000),
  'in-flight-500': (fermata) => runAllInFlight(fermata, 500),
  'waiting-runs-1000': (fermata) => runAwaitingApproval(fermata, 1000),
}
