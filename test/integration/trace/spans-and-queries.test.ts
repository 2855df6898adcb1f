import { randomUUID } from 'node:crypto'
import { BasicTracerProvider, BatchSpanProcessor, InMemorySpanExporter } from '@opentelemetry/sdk-trace-base'
import { msToTs } from '@temporalio/common'
import fc from 'fast-check'
import { Fermata } from '../../../dist'
import { compareNewestFirst, listChainsByStart } from '../../../dist/client/listing/run-order'
import { createOtelTraceSink } from '../../../dist/client/trace/otel-sink'
import { buildTraceRecords } from '../../../dist/client/trace/records'
import { buildSpans } from '../../../dist/history/views/spans/run-spans'
import { createWorkspace } from '../../support/cli'
import {
  buildCall,
  buildDecision,
  collect,
  replyByTask,
  useEngine,
  waitForApprovals,
  waitUntil,
} from '../../support/harness'
import { TEMPORAL_VARIABLES } from '../../support/shared-server'

const setUp = useEngine()
const GATED = { requireApproval: { tools: ['pay'] } }
const TOKEN = `ghp_${'b2'.repeat(18)}`
const listIds = (runs) => runs.map((run) => run.runId)

function listSpanPaths(spans): string[] {
  const paths = new Map()
  for (const { spanId, parentSpanId, kind } of spans)
    paths.set(spanId, parentSpanId ? `${paths.get(parentSpanId)}/${kind}` : kind)
  return spans.map((span) => `${paths.get(span.spanId)} ${span.status.code}`)
}

describe('spans', () => {
  test("keep stable ids from a planned run's approval wait to its end", async () => {
    const plan = {
      tasks: ['A', 'B'].map((title, i) => ({
        title,
        description: '',
        assignee: 'operator',
        dependsOn: i ? ['A'] : [],
      })),
    }
    const tasks = replyByTask({ A: [[buildCall('pay', 'a')]] })
    const { createLocalTeam } = await setUp((request) => (request.schema ? JSON.stringify(plan) : tasks(request)))
    const { fermata, team } = createLocalTeam()
    const { identity, pendingApprovals } = await fermata.runTeam(team, 'Pay.', { ...GATED, mode: 'team' })
    const handle = fermata.getRun(identity.runId)
    const waiting = await buildSpans(await handle.source())
    expect(listSpanPaths(waiting)).toEqual([
      'run suspended',
      'run/task suspended',
      'run/plan ok',
      'run/plan/llm ok',
      'run/task/agent suspended',
      'run/task/agent/llm ok',
      'run/task/agent/approval suspended',
    ])
    expect(waiting.filter((span) => span.status.code === 'suspended' && 'endedAt' in span)).toEqual([])

    await handle.decide(buildDecision(pendingApprovals[0], 'reject'))
    const result = await handle.result()
    const spans = await buildSpans(await handle.source())
    const ids = spans.map((span) => span.spanId)
    expect(new Set(ids).size).toBe(ids.length)
    expect(ids).toEqual(expect.arrayContaining(waiting.map((span) => span.spanId)))
    expect(listSpanPaths(spans).filter((path) => !path.endsWith(' ok'))).toEqual([
      'run/task/agent/tool rejected',
      'run/task/agent/approval rejected',
    ])
    expect(spans.at(-1)).toMatchObject({
      attributes: { 'fermata.approval.reviewer': 'reviewer-1', 'gen_ai.tool.name': 'pay' },
      endedAt: result.approvalDecisions[0].decidedAt.getTime(),
    })
    const links = spans.flatMap((span) => span.links)
    expect(links.map((link) => link.type)).toEqual(['depends_on', 'consumed', 'consumed', 'consumed'])
    expect(ids).toEqual(expect.arrayContaining(links.map((link) => link.spanId)))
    const tokens = spans.reduce((sum, span) => sum + Number(span.attributes['gen_ai.usage.input_tokens'] ?? 0), 0)
    expect(tokens).toBe(result.totalTokenUsage.input_tokens)
  })

  test('contain only the requested content, without secrets or reasoning', async () => {
    const { createFermata, buildOpsTeam } = await setUp(({ turn }) =>
      turn === 0
        ? { calls: [buildCall('peek', `INPUT ${TOKEN}`, { password: 'hunter2' })] }
        : `<think>THOUGHT</think>REPLY ${TOKEN}`,
    )
    const [agent] = buildOpsTeam({ systemPrompt: 'SYSTEM' }).agents
    const metadata = { tenant: 'acme', api_key: 'hunter2', note: TOKEN }
    const handle = await createFermata().startAgent(agent, `PROMPT ${TOKEN}`, { metadata })
    expect(JSON.stringify((await handle.result()).messages)).toContain('THOUGHT')
    const source = await handle.source()
    const findCapturedWords = async (capture) => {
      const text = JSON.stringify(await buildTraceRecords(source, { capture }))
      const words = ['acme', 'SYSTEM', 'PROMPT', 'REPLY', 'INPUT', '] done', 'THOUGHT', 'hunter2', 'ghp_']
      return words.filter((word) => text.includes(word)).join()
    }
    expect(await findCapturedWords(undefined)).toBe('acme')
    expect(await findCapturedWords({ prompts: true })).toBe('acme,SYSTEM,PROMPT')
    expect(await findCapturedWords({ completions: true, maxChars: 15 })).toBe('acme,REPLY')
    expect(await findCapturedWords({ toolInput: true })).toBe('acme,INPUT')
    expect(await findCapturedWords(true)).toBe('acme,SYSTEM,PROMPT,REPLY,INPUT,] done')
  })

  test('reflect the structure of delegated agents and code agents', async () => {
    const delegation = { name: 'delegate_to_agent', input: { target_agent: 'aide', prompt: 'Help.' } }
    const lead = replyByTask({ A: [[delegation]] })
    const { createLocalTeam } = await setUp((request) =>
      request.prompt.startsWith('Help.') ? 'Helped.' : lead(request),
    )
    const agents = [{ name: 'lead', tools: [delegation.name] }, { name: 'aide' }, { name: 'code', handle: () => 1 }]
    const { fermata, team } = createLocalTeam({ agents })
    const handle = await fermata.startTasks(team, [
      { title: 'A', assignee: 'lead' },
      { title: 'B', assignee: 'code', dependsOn: ['A'] },
    ])
    await handle.result()
    const spans = await buildSpans(await handle.source(), { capture: { toolOutput: true } })
    const findSpan = (name) => spans.find((span) => span.name === name) as any
    const { spanId } = findSpan('invoke_agent lead')
    expect(findSpan('invoke_agent aide')).toMatchObject({
      parentSpanId: spanId,
      links: [{ type: 'delegated_from', spanId }],
    })
    expect(findSpan('execute_tool delegate_to_agent').attributes['gen_ai.tool.call.result']).toBe('Helped.')
    const callers = spans.filter((span) => span.kind === 'llm').map((span) => span.attributes['gen_ai.agent.name'])
    expect(callers).toEqual(['lead', 'lead', 'aide'])
  })

  test('of a failed run identify the failure', async () => {
    const { createLocalTeam } = await setUp(() => ({ status: 400, error: { message: `No ${TOKEN}` } }))
    const { fermata, team } = createLocalTeam()
    const handle = await fermata.startTasks(team, [{ title: 'A' }, { title: 'B', dependsOn: ['A'] }])
    await handle.result()
    const source = await handle.source()
    const spans = await buildSpans(source)
    expect(listSpanPaths(spans)).toEqual(['run error', 'run/task error', 'run/task error', 'run/task/agent error'])
    expect(spans[0].status.message).toContain('No [redacted]')

    const records = await buildTraceRecords(source)
    expect(records.map((record) => record.sequence)).toEqual([1, 2, 3, 4, 5, 6, 7, 8])
    expect(new Set(records.map((record) => record.recordId)).size).toBe(8)
    expect([records[0], records[7]]).toMatchObject([
      { type: 'span_start', kind: 'run' },
      { type: 'span_end', ...spans[0] },
    ])
  })
})

test("a trace larger than the SDK's queue arrives complete", async () => {
  const exporter = new InMemorySpanExporter()
  const tracerProvider = new BasicTracerProvider({ spanProcessors: [new BatchSpanProcessor(exporter)] })
  const common = {
    type: 'span_end',
    kind: 'task',
    name: 'a',
    startedAt: 1,
    at: 2,
    status: { code: 'ok' },
    links: [],
    events: [],
  }
  const records: any = Array.from({ length: 5000 }, (_, i) => ({
    ...common,
    spanId: `${i}`,
    parentSpanId: i < 4999 ? '4999' : undefined,
  }))
  await createOtelTraceSink({ tracerProvider }).export(records, { signal: new AbortController().signal })
  expect(exporter.getFinishedSpans()).toHaveLength(5000)
  expect(new Set(exporter.getFinishedSpans().map((span) => span.spanContext().traceId)).size).toBe(1)
  await tracerProvider.shutdown()
})

test('an invalid sink or query is rejected with its cause', async () => {
  expect(() => createOtelTraceSink({})).toThrow(/needs \{ tracerProvider }/)
  expect(() => new Fermata({ observability: { sinks: [() => {}] } } as any)).toThrow(/sinks\[0]: Expected a sink/)
  const client = (await setUp(replyByTask({}))).createClient()
  const bad: [any, RegExp][] = [
    [{ status: 'done' }, /status: Expected one of/],
    [{ limit: 501 }, /from 1 to 500/],
    [{ since: new Date(Number.NaN) }, /since: Expected a Date/],
    [{ cursor: 'nonsense' }, /not a cursor/],
    [{ teem: 'ops' }, /Unrecognized key: "teem"\. Did you mean "team"/],
  ]
  for (const [query, message] of bad) await expect(client.queryRuns(query)).rejects.toThrow(message)
})

describe('queries', () => {
  test('executions are grouped into runs ordered by first start, for any page size', async () => {
    const gaps = fc.array(fc.integer({ min: 1, max: 5000 }), { minLength: 1, maxLength: 4 })
    const runs = fc.array(fc.record({ startedAt: fc.integer({ min: 1, max: 30_000 }), gaps, isOpen: fc.boolean() }))
    const property = fc.asyncProperty(runs, fc.integer({ min: 1, max: 5 }), async (generated, size) => {
      const executions = generated.flatMap(({ startedAt, gaps, isOpen }, run) => {
        let at = startedAt
        return gaps.map((gap, index) => {
          const from = at
          at += gap
          return { id: `r${run}`, from, to: isOpen && index === gaps.length - 1 ? 1e9 : at }
        })
      })
      const infos = executions
        .sort((a, b) => b.to - a.to)
        .map(({ id, from, to }) => ({
          execution: { workflowId: id },
          startTime: msToTs(from),
          closeTime: to < 1e9 ? msToTs(to) : null,
        }))
      async function* generatePages() {
        for (let from = 0; from < infos.length; from += size) yield infos.slice(from, from + size)
      }
      const expected = generated.map(({ startedAt }, run) => ({ runId: `r${run}`, startedAt })).sort(compareNewestFirst)
      expect(await collect(listChainsByStart(generatePages()))).toMatchObject(expected)
    })
    await fc.assert(property, { seed: 1 })
  })

  test('filter runs by status, team, agent, time and metadata', async () => {
    const { createFermata, buildOpsTeam, fleet, createRawClient } = await setUp(
      replyByTask({ Pay: [[buildCall('pay', 'a')]] }),
    )
    const fermata = createFermata({ temporal: fleet })
    const name = `O'Brien \\ "and" 100%`
    const team = fermata.createTeam(name, { agents: [...buildOpsTeam().agents, { name: 'Clerk' }] })
    const executeRun = async (task, options) => (await fermata.runTasks(team, [task], options)).identity.runId
    const first = await executeRun({ title: 'A', assignee: 'Clerk' }, { metadata: { tenant: name, tags: ['x', 'y'] } })
    const second = await executeRun({ title: 'Pay', assignee: 'operator' }, { ...GATED, metadata: { tier: 2 } })
    const [plain, args] = [randomUUID(), [{ team: name, tasks: [{ title: 'A' }], metadata: { tier: 2 } }]]
    await (await createRawClient()).workflow.execute('teamRun', { workflowId: plain, taskQueue: fleet.taskQueue, args })

    const findRunIds = async (filter) => listIds((await fermata.queryRuns({ team: name, ...filter })).runs)
    await waitUntil(
      async () => (await findRunIds({ status: 'ok' })).length === 2 && (await findRunIds({ status: 'suspended' }))[0],
    )
    const { runs } = await fermata.queryRuns({ team: name })
    expect(listIds(runs)).toEqual([plain, second, first])
    expect(await findRunIds({ status: ['suspended', 'error'] })).toEqual([second])
    expect(await findRunIds({ agent: 'clerk' })).toEqual([first])
    expect(await findRunIds({ metadata: { tenant: name, tags: 'y' } })).toEqual([first])
    expect(await findRunIds({ metadata: { tier: 2 } })).toEqual([plain, second])
    expect(await findRunIds({ metadata: { tier: 2, tags: 'x' } })).toEqual([])
    expect(await findRunIds({ since: runs[1].startedAt })).toEqual([plain, second])
    expect(await findRunIds({ until: runs[1].startedAt })).toEqual([first])
    expect(listIds(await fermata.listRuns({ team: name, limit: 2 }))).toEqual([second, plain])
  })

  test('pages contain each run once, even if runs start, end or continue as new between them', async () => {
    const { createLocalTeam } = await setUp(replyByTask({ A: [[buildCall('pay', 'a')]] }))
    const { fermata, team } = createLocalTeam({ maxConcurrency: 1 }, { maxHistoryEvents: 20 })
    const metadata = { batch: randomUUID() }
    const tasks = ['A', 'B', 'C', 'D'].map((title, i) => ({ title, dependsOn: i ? ['A'] : [] }))
    const startRun = () => fermata.startTasks(team, tasks, { ...GATED, metadata })
    const handles = [await startRun(), await startRun(), await startRun(), await startRun()]
    const countRuns = async (status) => (await fermata.queryRuns({ metadata, status })).runs.length
    await waitUntil(async () => (await countRuns('suspended')) === 4)
    const { runs } = await fermata.queryRuns({ metadata })
    const page = await fermata.queryRuns({ metadata, limit: 2 })

    await startRun()
    for (const handle of [handles[0], handles[3]]) {
      await handle.decide(buildDecision((await waitForApprovals(handle))[0]))
      await handle.result()
    }
    expect((await handles[0].history()).executions.length).toBeGreaterThan(1)
    await waitUntil(async () => (await countRuns('ok')) === 2)
    const next = await fermata.queryRuns({ metadata, limit: 2, cursor: page.nextCursor })
    expect(listIds([...page.runs, ...next.runs])).toEqual(listIds(runs))
    expect(next).toEqual({ runs: [runs[2], expect.objectContaining({ state: 'ok', startedAt: runs[3].startedAt })] })
  })

  test('deleteRun removes only the given ended run, with its chain and large values', async () => {
    const { createLocalTeam, createRawClient } = await setUp(
      replyByTask({ A: [[buildCall('peek', 'a', { bytes: 400_000 })]] }),
    )
    const { fermata, team } = createLocalTeam({}, { maxHistoryEvents: 20, observability: { sinks: [{ export() {} }] } })
    const tasks = ['A', 'B', 'C', 'D'].map((title, i, all) => ({ title, dependsOn: i ? [all[i - 1]] : [] }))
    const runId = `it's \\ 1_0% "é"`
    for (const id of [runId, `${runId}/2`]) await fermata.runTasks(team, tasks, { runId: id })
    await fermata.runTasks(team, tasks, { runId: 'open', requireApproval: { plan: true } })
    await expect(fermata.deleteRun('open')).rejects.toMatchObject({ code: 'RUN_NOT_ENDED' })
    await expect(fermata.deleteRun('absent')).rejects.toMatchObject({ code: 'RUN_NOT_FOUND' })

    const raw = await createRawClient()
    const listRunWorkflows = async () =>
      (await collect(raw.workflow.list())).filter(
        ({ workflowId: id }) => id.includes(runId) && !id.includes(`${runId}/2/`) && id !== `${runId}/2`,
      )
    await waitUntil(async () => (await fermata.listRuns({ open: true })).some((run) => run.runId === 'open'))
    expect(new Set((await listRunWorkflows()).map((part) => part.type))).toEqual(
      new Set(['teamRun', 'fermataChunk', 'fermataObserver']),
    )
    await fermata.deleteRun(runId)
    await waitUntil(async () => (await listRunWorkflows()).length === 0)
    await expect(fermata.getRun(runId).status()).rejects.toMatchObject({ code: 'RUN_NOT_FOUND' })
    expect(await fermata.getRun(`${runId}/2`).verify()).toMatchObject({ ok: true })
  })
})

test('the command gives the same trace of a filtered run from the server and from a file', async () => {
  const { createLocalTeam } = await setUp(replyByTask({ A: [[{ name: 'no\u001b[2Jtool', input: {} }]] }))
  const { fermata, team } = createLocalTeam()
  const metadata = { batch: randomUUID() }
  for (const runId of ['cli-1', 'cli-2']) await fermata.runTasks(team, [{ title: 'A' }], { runId, metadata })
  await waitUntil(async () => (await fermata.queryRuns({ metadata, status: 'ok' })).runs.length === 2)
  const space = createWorkspace(TEMPORAL_VARIABLES)
  space.write('run.json', await fermata.getRun('cli-1').history())

  const filter = [
    'runs',
    '--metadata',
    `batch=${metadata.batch}`,
    '--status',
    'ok,error',
    '--since',
    '1h',
    '--limit',
    '1',
  ]
  const [page, live, file, tree, bad] = await Promise.all([
    space.fermata(...filter),
    space.fermata('trace', 'cli-1'),
    space.fermata('trace', 'run.json'),
    space.terminal('trace', 'run.json').done,
    space.fermata('runs', '--since', 'yesterday'),
  ])
  expect(listIds(page.json.runs)).toEqual(['cli-2'])
  expect(listIds((await space.fermata(...filter, '--cursor', page.json.nextCursor)).json.runs)).toEqual(['cli-1'])
  expect(live.json.records).toEqual(await buildTraceRecords(await fermata.getRun('cli-1').source()))
  expect(file.json).toEqual(live.json)
  expect(tree.stdout).toMatch(/^ {6}execute_tool no\S+tool +error /m)
  expect(tree.stdout).not.toContain('\u001b')
  expect([bad.code, bad.stderr]).toEqual([2, expect.stringContaining('an age such as')])
})
