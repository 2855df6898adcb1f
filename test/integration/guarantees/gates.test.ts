import { z } from 'zod'
import {
  buildCall,
  buildDecision,
  getTaskTitle,
  replyByTask,
  sleep,
  useEngine,
  waitForApprovals,
  waitUntil,
} from '../../support/harness'
import { buildToolUse, createTool, expectVerified, GATED, ONE_TASK, replyWithTurns } from './support'

const setUp = useEngine()
const buildVerdict = (accept) => JSON.stringify({ accept, critique: 'Checked.' })
const isJudge = (request) => request.prompt.includes('<answer')
const buildJudges = (...names) => names.map((name) => ({ name, systemPrompt: name }))

describe("a caller's state argument", () => {
  /** State as a continue-as-new would pass it, with the plan gate passed. */
  function forgeState() {
    const { createInitialSnapshot } = require('../../../dist/common/protocol/run-snapshot')
    return { ...createInitialSnapshot(Date.now()), planApproved: true }
  }

  test.each([
    ['a retry', { workflowRunTimeout: '3s', retry: { maximumAttempts: 2, initialInterval: 1 } }],
    ['a cron iteration', { workflowRunTimeout: '3s', cronSchedule: '@every 1s' }],
  ])('does not bypass a gate in %s', async (_name, options: any) => {
    const t = await setUp(replyByTask({ a: [[buildCall('pay', 'p')]] }))
    await t.startWorker({ team: { requireApproval: { plan: true } } })
    const raw = await (await t.createRawClient()).workflow.start('teamRun', {
      workflowId: `forged-${t.fleet.taskQueue}`,
      taskQueue: t.fleet.taskQueue,
      args: [{ team: 'ops', tasks: ONE_TASK }, forgeState()],
      ...options,
    })
    await waitUntil(async () => (await raw.describe()).runId !== raw.firstExecutionRunId)
    const handle = t.createClient().getRun(raw.workflowId)
    expect(await waitForApprovals(handle)).toMatchObject([{ scope: 'plan' }])
    expect((await handle.history()).executions).toHaveLength(1)
    expect([t.model.requests, t.readEffectLog()]).toEqual([[], []])
    await raw.terminate()
  })
})

test('a gate on consequential tools also applies to a tool with no flags', async () => {
  const t = await setUp(replyWithTurns([buildToolUse('marked'), buildToolUse('unmarked'), buildToolUse('reader')]))
  const customTools = [
    createTool('marked', { consequential: true }),
    createTool('unmarked'),
    createTool('reader', { readOnly: true }),
  ]
  const result = await t.createFermata().runAgent({ name: 'a', customTools }, 'Go.', GATED)
  expect(result.pendingApprovals.map(({ toolName }) => toolName)).toEqual(['marked', 'unmarked'])
})

describe("the orchestrator's gate on tool names", () => {
  const buildAgent = (name) => ({ name: 'a', customTools: [createTool(name)] })

  test('is rejected when it misspells a tool', async () => {
    const fermata = (await setUp(() => 'ok')).createFermata({ requireApproval: { tools: ['chrage'] } })
    const expectedError = { code: 'UNKNOWN_TOOL', message: expect.stringContaining('Did you mean "charge"?') }
    expect(() => fermata.createTeam('shop', { agents: [buildAgent('charge')] })).toThrow(
      expect.objectContaining(expectedError),
    )
    await expect(fermata.runAgent(buildAgent('charge'), 'Go.')).rejects.toMatchObject(expectedError)
  })

  test('may name the tools of another team', async () => {
    const fermata = (await setUp(() => 'ok')).createFermata({ requireApproval: { tools: ['charge', 'bash'] } })
    fermata.createTeam('mail', { agents: [buildAgent('send_email')] })
    fermata.createTeam('shop', { agents: [buildAgent('charge')] })
    const team = fermata.createTeam('reports', { agents: [buildAgent('charges')] })
    expect((await fermata.runTasks(team, ONE_TASK)).success).toBe(true)
  })
})

describe('judges', () => {
  test.each([{ onDissent: 'keep' }, { quorum: 0 }])(
    'cannot be weakened by a planner that writes %j',
    async (verify) => {
      const t = await setUp((request) => {
        if (request.prompt.startsWith('Plan')) return JSON.stringify([{ title: 'a', verify }])
        return isJudge(request) ? buildVerdict(request.system === 'lenient') : 'An answer.'
      })
      const { fermata, team } = t.createLocalTeam({ consultants: buildJudges('lenient', 'strict', 'stricter') })
      const result = await fermata.runTeam(team, 'Go.', {
        mode: 'team',
        verifyJudges: ['lenient', 'strict', 'stricter'],
      })
      expect(result.errorInfo?.code).toBe('VERIFICATION_REJECTED')
    },
  )

  test('also judge the replacement of a task that they rejected', async () => {
    const t = await setUp((request) => {
      if (request.system.startsWith('You supervise'))
        return JSON.stringify({ reason: 'Again.', addTasks: [{ title: 'b', replaces: 'task-1' }] })
      return isJudge(request) ? buildVerdict(false) : `${getTaskTitle(request)} answered`
    })
    const recovery = { mode: 'repairable', replanner: 'model', maxPlanRevisions: 1 }
    const { fermata, team } = t.createLocalTeam({ consultants: buildJudges('j'), recovery })
    const result = await fermata.runTasks(team, [{ title: 'a', verify: { judges: ['j'], maxRounds: 1 } }])
    expect(result.tasks.map(({ error }) => error?.code)).toEqual(['VERIFICATION_REJECTED', 'VERIFICATION_REJECTED'])
    expect(result.success).toBe(false)
  })

  test('are invalid when they cannot reach their quorum', async () => {
    const { fermata, team } = (await setUp(() => 'ok')).createLocalTeam({ consultants: buildJudges('j') })
    const expectedError = { code: 'INVALID_JUDGES', message: expect.stringContaining('quorum of 3') }
    const consensus = { proposer: 'operator', judges: ['j'], quorum: 3 }
    await expect(fermata.runConsensus(team, 'Go.', consensus)).rejects.toMatchObject(expectedError)
    const tasks = [{ title: 'a', verify: { quorum: 3 } }]
    await expect(fermata.runTasks(team, tasks, { verifyJudges: ['j'] })).rejects.toMatchObject(expectedError)
  })

  test('reject an answer on a tie', async () => {
    const t = await setUp((request) => (isJudge(request) ? buildVerdict(request.system === 'yes') : 'An answer.'))
    const { fermata, team } = t.createLocalTeam({ consultants: buildJudges('yes', 'no') })
    const result = await fermata.runConsensus(team, 'Go.', {
      proposer: 'operator',
      judges: ['yes', 'no'],
      maxRounds: 1,
    })
    expect(result.verdict).toBe('rejected')
  })

  test('fail the run without a revision when one has an outage', async () => {
    const t = await setUp((request) => (isJudge(request) ? { status: 401 } : 'An answer.'))
    const { fermata, team } = t.createLocalTeam({ consultants: buildJudges('j') })
    const run = await fermata.startConsensus(team, 'Go.', { proposer: 'operator', judges: ['j'], onDissent: 'keep' })
    expect(await run.result()).toMatchObject({ success: false, errorInfo: { code: 'JUDGE_FAILED' }, dissent: [] })
    expect(t.model.requests).toHaveLength(2)
    await expectVerified(run)
  })
})

describe('a deploy that changes the schema of a call awaiting approval', () => {
  const original = z.object({ euros: z.number() })

  async function holdThenDeploy(inputSchema, extra = {}) {
    const t = await setUp(replyWithTurns([buildToolUse('pay', { euros: 5 })]))
    const payments: unknown[] = []
    const buildAgent = (schema) => ({
      name: 'a',
      customTools: [createTool('pay', { inputSchema: schema, execute: (input) => payments.push(input) })],
    })
    const first = t.createFermata()
    const { identity, pendingApprovals } = await first.runAgent(buildAgent(original), 'Go.', GATED)
    await first.close()
    const deploy = async (schema) => {
      const fermata = t.createFermata()
      await fermata.restore(buildAgent(schema), { runId: identity.runId })
      return fermata
    }
    const second = await deploy(inputSchema)
    const handle = second.getRun(identity.runId)
    await handle.decide(buildDecision(pendingApprovals[0], 'approve', extra))
    return { payments: payments, deploy, second, runId: identity.runId, result: await handle.settled() }
  }

  test.each([
    ['no longer accepts it', z.object({ cents: z.number() })],
    ['adds a default that the reviewer did not see', original.extend({ fee: z.number().default(9) })],
  ])('suspends the run if the schema %s, until a rollback', async (_name, inputSchema) => {
    const { payments, deploy, second, runId, result } = await holdThenDeploy(inputSchema)
    expect(result.status).toEqual({ code: 'suspended', message: expect.stringMatching(/"pay".*inputSchema/) })
    expect(payments).toEqual([])
    await second.close()
    expect((await (await deploy(original)).getRun(runId).result()).success).toBe(true)
    expect(payments).toEqual([{ euros: 5 }])
  })

  test('runs the call if its arguments are unaffected', async () => {
    const { payments, result } = await holdThenDeploy(original.extend({ note: z.string().optional() }))
    expect([result.success, payments]).toEqual([true, [{ euros: 5 }]])
  })

  test('runs an edit that matches the new schema', async () => {
    const { payments, result } = await holdThenDeploy(z.object({ cents: z.number() }), {
      edit: { input: { cents: 500 } },
    })
    expect([result.success, payments]).toEqual([true, [{ cents: 500 }]])
  })
})

describe('a tool whose schema converts euros to cents', () => {
  const inputSchema = z.object({
    order: z.string(),
    amount: z.number().transform((euros) => euros * 100),
    note: z.string().optional(),
    reference: z.string().default(() => crypto.randomUUID()),
  })

  async function holdRefund() {
    const t = await setUp(replyWithTurns([buildToolUse('refund', { order: 'A', amount: 5 })]))
    const refunds: unknown[] = []
    const customTools = [createTool('refund', { inputSchema, execute: (input) => refunds.push(input) })]
    const run = await t.createFermata().startAgent({ name: 'a', customTools }, 'Go.', GATED)
    const [request] = await waitForApprovals(run)
    return {
      run,
      refunds,
      content: request.content,
      approve: (edit?) => run.decide(buildDecision(request, 'approve', { edit })),
    }
  }

  test('runs with the arguments that the reviewer saw, including a generated default', async () => {
    const { run, refunds, content, approve } = await holdRefund()
    await approve()
    await run.result()
    expect(refunds).toEqual([{ order: 'A', amount: 500, reference: content.input.reference }])
  })

  test('accepts an edit that the schema would change only as rawInput', async () => {
    const { run, refunds, content, approve } = await holdRefund()
    expect(await approve({ input: { ...content.input, order: 'B' } })).toEqual({
      outcome: 'refused',
      why: expect.stringMatching(/50000.*rawInput/),
    })
    expect(await approve({ rawInput: { ...content.rawInput, nott: 'x' } })).toEqual({
      outcome: 'refused',
      why: expect.stringContaining('"nott"'),
    })
    expect(await approve({ rawInput: { ...content.rawInput, order: 'B' } })).toEqual({ outcome: 'applied' })
    await run.result()
    expect(refunds).toMatchObject([{ order: 'B', amount: 500 }])
    await expectVerified(run)
  })
})

test('an approved call runs once when its preview takes most of the heartbeat timeout', async () => {
  let runCount = 0
  const preview = () => sleep(3500).then(() => 'The same.')
  const tool = createTool('pay', { requireApproval: true, preview, execute: () => ++runCount })
  const t = await setUp(replyWithTurns([buildToolUse('pay')]))
  const run = await t.createFermata().startAgent({ name: 'a', maxModelAttempts: 1, customTools: [tool] }, 'Go.')
  await run.decide(buildDecision((await waitForApprovals(run))[0]))
  expect([(await run.result()).status.code, runCount]).toEqual(['ok', 1])
  await expectVerified(run)
})
