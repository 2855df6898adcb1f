import { z } from 'zod'
import { defineTool, verifyRun } from '../../../dist'
import { TemporalConnection } from '../../../dist/history/connection/temporal-connection'
import { resolveTarget } from '../../../dist/history/connection/temporal-options'
import { sweepChunks } from '../../../dist/worker/sweep-chunks'
import { scriptedModel } from '../../../dist/worker/testing'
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
import { range } from '../../support/random'
import { NAMESPACE } from '../../support/shared-server'

const setUp = useEngine()
const MB = 1_000_000
const GATED = { requireApproval: { tools: 'consequential' } } as const

async function listExecutions(raw, query) {
  return collect<any>(raw.workflow.list({ query }))
}

/** An export holds base64, which is a third larger than the bytes in it. */
const getStoredBytes = (exported) => JSON.stringify(exported).length * 0.75

test('history grows linearly with new content', async () => {
  const t = await setUp(replyByTask({}))
  const adapter = scriptedModel(({ turn }) =>
    turn < 120 ? { calls: [buildCall('peek', `p${turn}`, { bytes: 6000 })] } : 'Done.',
  )
  const handle = await t.createFermata().startAgent({ ...t.buildOpsTeam().agents[0], adapter }, 'x'.repeat(700_000))
  expect((await handle.result()).toolCalls).toHaveLength(120)
  // The prompt is stored twice: as the run's input, and as the agent's first step.
  expect(getStoredBytes(await handle.history())).toBeLessThan((2 * 700_000 + 120 * 6000) * 1.6)
})

test('megabytes of multi-byte text arrive intact as a result, an error, arguments or a reply', async () => {
  const largeText = '語😀'.repeat(430_000)
  const execute = jest.fn(({ fail }) => (fail ? Promise.reject(new Error(largeText)) : largeText))
  const dump = defineTool({
    name: 'dump',
    description: '',
    consequential: true,
    inputSchema: z.object({ fail: z.boolean(), text: z.string() }),
    execute,
  })
  const t = await setUp(({ turn }) =>
    turn < 2
      ? { calls: [{ name: 'dump', input: { fail: turn === 1, text: turn === 0 ? largeText : '' } }] }
      : largeText,
  )
  const handle = await t.createFermata().startAgent({ name: 'a', customTools: [dump] }, 'Go.', GATED)

  const [request] = (await handle.settled()).pendingApprovals
  expect((request.content.input as any).text === largeText).toBe(true)
  await handle.decide(buildDecision(request))
  await handle.decide(buildDecision((await handle.settled()).pendingApprovals[0]))
  const { output, toolCalls } = await handle.result()

  expect(execute).toHaveBeenCalledTimes(2)
  expect([
    output === largeText,
    toolCalls[0].output === largeText,
    t.model.requests[1].results[0].content === largeText,
  ]).toEqual([true, true, true])
  expect(toolCalls[1].output).toMatch(/characters cut/)
  expect((toolCalls[1].output as any).isWellFormed()).toBe(true)
  expect((await handle.verify()).failures).toEqual([])
})

test('a large answer is stored once, however many tasks and workers reference it', async () => {
  const t = await setUp((request) =>
    getTaskTitle(request) === 'source' ? 'y'.repeat(MB) : `${request.prompt.length > MB}`,
  )
  const first = await t.startWorker()
  const tasks = [{ title: 'source' }, ...range(30).map((n) => ({ title: `reader ${n}`, dependsOn: ['source'] }))]
  const handle = await t.createClient().startTasks('ops', tasks)
  await waitUntil(() => t.model.requests.length > 3)
  await first.kill('SIGTERM')
  await t.startWorker()

  const outputs = [...(await handle.result()).taskResults.values()].slice(1).map(({ output }) => output)
  expect(outputs).toEqual(Array(30).fill('true'))
  expect(getStoredBytes(await handle.history())).toBeLessThan(1.4 * MB)
})

test('many large task descriptions start concurrently within the request size limit', async () => {
  const t = await setUp(({ prompt }) => `${prompt.length}`)
  const { fermata, team } = t.createLocalTeam({ maxConcurrency: 30 })
  const result = await fermata.runTasks(
    team,
    range(30).map((n) => ({ title: `t${n}`, description: 'd'.repeat(200_000) })),
  )
  expect(result.metrics.tasks.completed).toBe(30)
})

test('input that exceeds a limit is rejected with an error that names the limit', async () => {
  const { fermata, team } = (await setUp(replyByTask({}))).createLocalTeam()
  await expect(fermata.runTeam(team, 'x'.repeat(65 * 2 ** 20))).rejects.toMatchObject({ code: 'INPUT_TOO_LARGE' })
  await expect(fermata.runTasks(team, Array(50_001).fill({ title: 'a' }))).rejects.toMatchObject({
    code: 'TOO_MANY_TASKS',
  })

  const deep = range(100).reduce((inner) => ({ inner }), {})
  const adapter = scriptedModel([{ calls: [{ name: 'peek', input: deep }] }, 'ok'])
  const { toolCalls } = await fermata.runAgent({ ...team.agents[0], adapter }, 'Go.')
  expect(toolCalls[0].output).toContain('nest deeper than the limit of 64')
})

describe('a run that continues as new every few turns', () => {
  const buildTurns = (title) => range(12).map((n) => [buildCall(n % 2 ? 'pay' : 'write', `${title}${n}`)])
  const script = replyByTask({
    first: [[buildCall('peek', 'big', { bytes: 400_000 })]],
    busy: buildTurns('b'),
    waits: [[buildCall('pay', 'late')]],
  })
  const tasks = [
    { title: 'first' },
    { title: 'busy' },
    { title: 'waits', dependsOn: ['first'] },
    { title: 'last', dependsOn: ['first', 'busy', 'waits'] },
  ]

  async function approveAllButOne(handle) {
    for (;;) {
      const { pendingApprovals } = await handle.settled()
      const next = pendingApprovals.find(({ taskId }) => taskId === 'task-2')
      if (!next) return pendingApprovals[0]
      expect((await handle.decide(buildDecision(next))).outcome).toMatch(/applied|queued/)
    }
  }

  test('keeps its state across the chain of executions', async () => {
    const t = await setUp(script, { maxHistoryEvents: 25 })
    const { fermata, team } = t.createLocalTeam()
    const handle = await fermata.startTasks(team, tasks, GATED)
    const watched = collect(fermata.getRun(handle.id).events())
    await handle.decide(buildDecision(await approveAllButOne(handle)))
    const result = await handle.result()

    expect(result.metrics.tasks.completed).toBe(4)
    expect(t.listEffectIds().sort()).toEqual(['big', 'late', ...range(12).map((n) => `b${n}`)].sort())
    expect(t.model.requests).toHaveLength(2 + 13 + 2 + 1)
    expect(result.approvalDecisions).toHaveLength(7)
    expect((await (await t.createRawClient()).workflow.getHandle(handle.id).result()).tokenUsage).toEqual(
      result.totalTokenUsage,
    )

    const late = fermata.getRun(handle.id)
    expect(await collect(late.events())).toEqual(await watched)
    expect(await late.result()).toEqual(result)
    const verification = await handle.verify()
    expect(verification.failures).toEqual([])
    expect(verification.executions).toBeGreaterThan(3)
  })

  test('continues on a new worker after its earlier executions and chunks are deleted', async () => {
    const t = await setUp(script, { maxHistoryEvents: 25 })
    const worker = await t.startWorker()
    const { id } = await t.createClient().startTasks('ops', tasks, GATED)
    const waiting = await approveAllButOne(t.createClient().getRun(id))
    await worker.kill()

    const raw = await t.createRawClient()
    const { executions } = await t.createClient().getRun(id).history()
    for (const { id: runId } of executions.slice(0, -1)) {
      await raw.workflowService.deleteWorkflowExecution({
        namespace: NAMESPACE,
        workflowExecution: { workflowId: id, runId },
      })
    }
    await waitUntil(async () => (await t.createClient().getRun(id).history()).executions.length === 1, 100_000)
    const server = await TemporalConnection.connect(resolveTarget(t.fleet))
    const listOpenChunks = async () =>
      (await listExecutions(raw, `WorkflowId STARTS_WITH 'fermata-chunk/${id}/' AND ExecutionStatus = 'Running'`))
        .length
    try {
      await sweepChunks(server, 0)
      const handle = t.createClient().getRun(id)
      expect(await waitForApprovals(handle)).toEqual([waiting])
      await t.startWorker()
      await handle.decide(buildDecision(waiting))
      const result = await handle.result()

      expect(t.model.requests.at(-1)?.prompt).toMatch(/first answered.*busy answered.*waits answered/s)
      expect(result.taskResults.get('task-1')?.toolCalls[0].output).toHaveLength(400_000)
      expect((await verifyRun(await handle.history())).failures).toEqual([])
      expect(await listOpenChunks()).toBeGreaterThanOrEqual(executions.length)
      await waitUntil(() => sweepChunks(server, 0).then(async () => (await listOpenChunks()) === 0))
    } finally {
      await server.close()
    }
  }, 150_000)
})
