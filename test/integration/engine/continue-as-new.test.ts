import { InMemoryStore } from '../../../dist'
import { buildCall, buildDecision, replyByTask, useEngine } from '../../support/harness'

const setUp = useEngine()

const CHAIN = [{ title: 'a' }, { title: 'b', dependsOn: ['a'] }]
const buildToolUse = (name, input) => ({ name, input })
const suspend = () => ({ action: 'suspend' })
const payInEachTask = replyByTask({
  a: [[buildCall('pay', 'a')], [buildCall('peek', 'a')]],
  b: [[buildCall('pay', 'b')]],
})
const buildAgent = (t, name, fields = {}) => ({ ...t.buildOpsTeam().agents[0], name, systemPrompt: name, ...fields })

/** For each feature: the model, the team, and how the run starts. Every approval request is approved. */
const SCENARIOS: Record<string, any> = {
  'planning and synthesis': {
    respond: (request) =>
      request.prompt.startsWith('Plan this goal')
        ? JSON.stringify({ tasks: CHAIN.map((task) => ({ ...task, description: 'Do it.', assignee: 'operator' })) })
        : payInEachTask(request),
    start: (fermata, team) => fermata.startTeam(team, 'Pay twice.', { mode: 'team' }),
  },
  'plan, dispatch and tool approvals': {
    buildTeam: () => ({ requireApproval: { plan: true, tasks: true, tools: 'consequential' }, onApprovalRequest() {} }),
  },
  'a round gate': { buildTeam: () => ({ onApproval: suspend }) },
  'a budget': { options: { maxTokenBudget: 100_000 } },
  'a failed dependency': { respond: () => ({ status: 400 }), expectedCode: 'error' },
  judges: {
    respond: (request) => {
      if (!request.system.startsWith('judge')) return request.turn === 0 ? 'draft' : 'revised'
      return JSON.stringify({ accept: request.prompt.includes('revised'), critique: 'Revise it.' })
    },
    buildTeam: (t) => ({ consultants: [buildAgent(t, 'judge-1'), buildAgent(t, 'judge-2')] }),
    tasks: [{ title: 'a', verify: { judges: ['judge-1', 'judge-2'] } }],
  },
  'a gated fallback after a side effect': {
    respond: ({ system, turn }) => {
      if (turn === 0) return { calls: [buildCall('pay', system.startsWith('backup') ? 'second' : 'first')] }
      return system.startsWith('backup') ? 'recovered' : { status: 400 }
    },
    buildTeam: (t) => ({
      agent: { fallback: 'backup' },
      consultants: [buildAgent(t, 'backup')],
      onTaskDispatch: suspend,
    }),
    tasks: [{ title: 'a' }],
  },
  'a gated plan revision': {
    respond: (request) => (request.prompt.startsWith('# Task: a') ? { status: 400 } : payInEachTask(request)),
    buildTeam: () => ({
      requireApproval: { plan: true },
      recovery: {
        mode: 'repairable',
        onTaskOutcome: ({ kind, task }) =>
          kind === 'failure' ? { reason: 'Retry.', addTasks: [{ title: 'c', replaces: task.id }] } : undefined,
      },
    }),
  },
  'delegation and stored memory': {
    respond: replyByTask({
      a: [
        [buildToolUse('MemoryWrite', { key: 'note', value: 'x'.repeat(1000) })],
        [buildToolUse('delegate_to_agent', { target_agent: 'payer', prompt: '# Task: pay' })],
      ],
      pay: [[buildCall('pay', 'delegated')]],
      b: [[buildToolUse('MemoryRead', { key: 'note' })]],
    }),
    buildTeam: (t) => ({
      agent: { tools: ['delegate_to_agent', 'MemoryWrite', 'MemoryRead'] },
      others: [buildAgent(t, 'payer')],
      sharedMemoryStore: new InMemoryStore(),
    }),
    tasks: CHAIN.map((task) => ({ ...task, assignee: 'operator' })),
  },
  'code agents on the bus': {
    buildTeam: () => ({
      others: [
        {
          name: 'source',
          handle: (_message, { bus }) => void [1, 2].map((payload) => bus.publish({ type: 'n', payload })),
        },
        {
          name: 'adder',
          subscribe: ['n'],
          handle: async ({ payload }, { state }) => state.set('sum', ((await state.get('sum')) ?? 0) + payload),
        },
      ],
    }),
    tasks: CHAIN.map((task) => ({ ...task, assignee: 'source' })),
  },
}

async function runScenario(scenario, orchestratorOptions) {
  const { respond = payInEachTask, buildTeam, tasks = CHAIN, options, start } = scenario
  const t = await setUp(respond)
  const { fermata, team } = t.createLocalTeam(buildTeam?.(t), orchestratorOptions)
  const run = await (start ? start(fermata, team) : fermata.startTasks(team, tasks, options))
  const approvedScopes: string[] = []
  let result = await run.settled()
  for (; result.status.code === 'suspended'; result = await run.settled()) {
    for (const request of result.pendingApprovals) {
      approvedScopes.push(request.scope)
      await run.decide(buildDecision(request))
    }
  }
  const taskResults = [...result.taskResults].map(([id, { status, messages }]) => [id, status.code, messages.length])
  const prompts = t.model.requests.map(({ prompt, results }) => [prompt, ...results.map(({ content }) => content)])
  const { status, output, tokenUsage } = result
  const effects = t.listEffectIds()
  const memory = await run.memory()
  return {
    run,
    summary: { status, output, tokenUsage, taskResults, prompts: prompts.sort(), effects, memory, approvedScopes },
  }
}

test.each(Object.entries(SCENARIOS))(
  '%s: continuing as new after every activity changes nothing',
  async (_name, scenario) => {
    const uninterrupted = await runScenario(scenario, {})
    const interrupted = await runScenario(scenario, { maxHistoryEvents: 1 })
    expect(uninterrupted.summary.status.code).toBe(scenario.expectedCode ?? 'ok')
    expect(interrupted.summary).toEqual(uninterrupted.summary)

    const exported = await interrupted.run.history()
    expect(exported.executions.length).toBeGreaterThan(1)
    expect((await interrupted.run.verify()).failures).toEqual([])
  },
)
