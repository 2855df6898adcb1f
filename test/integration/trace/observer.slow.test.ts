import { fork } from 'node:child_process'
import { randomUUID } from 'node:crypto'
import { once } from 'node:events'
import { join } from 'node:path'
import * as conventions from '@opentelemetry/semantic-conventions/incubating'
import { buildTraceRecords } from '../../../dist/client/trace/records'
import { getObserverId } from '../../../dist/common/protocol/observer'
import { buildSpans } from '../../../dist/history/views/spans/run-spans'
import { getRootSpanId } from '../../../dist/history/views/spans/span'
import { loadWorkerModule } from '../../../dist/platform/native-runtime'
import { createWorkerParts } from '../../../dist/worker'
import { buildCall, buildDecision, replyByTask, useEngine, waitForApprovals, waitUntil } from '../../support/harness'
import { readEffectLog } from '../../support/ops-team'
import { NAMESPACE } from '../../support/shared-server'

const setUp = useEngine()
const GATED = { requireApproval: { tools: ['pay'] } }
const PAYS = replyByTask({ A: [[buildCall('peek', 'a')], [buildCall('pay', 'b')]] })
const TASKS = [{ title: 'A' }, { title: 'B', dependsOn: ['A'] }]

function createCollector() {
  const traces: any[][] = []
  return { traces, sink: { export: (records) => void traces.push(records) } }
}

const findRootSpan = (records) => records.find((record) => record.type === 'span_end' && record.kind === 'run')

/** The status of each execution's observer, once it has closed. */
async function waitForObservers(raw, runId, count) {
  const { raw: described } = await raw.workflow.getHandle(runId).describe()
  const chain = described.workflowExecutionInfo.firstRunId
  const states: string[] = []
  for (let generation = 0; generation < count; generation++) {
    const handle = raw.workflow.getHandle(getObserverId({ runId, chain, generation }))
    await handle.result().catch(() => undefined)
    states.push((await handle.describe()).status.name)
  }
  return states
}

test('a short script gets the trace of each run before close() returns', async () => {
  const { createLocalTeam, createFermata } = await setUp(replyByTask({}))
  const { traces, sink } = createCollector()
  const { fermata, team } = createLocalTeam(
    {},
    { observability: { sinks: [sink], resource: { 'service.name': 'test' } } },
  )
  const results = await Promise.all([
    ...Array.from({ length: 5 }, () => fermata.runTasks(team, TASKS)),
    fermata.runAgent({ name: 'solo' }, 'Go.'),
  ])
  await fermata.close()

  expect(traces.map((records) => records[0].traceId).sort()).toEqual(results.map((r) => r.identity.traceId).sort())
  const handle = createFermata().getRun(results[0].identity.runId)
  const source = await handle.source()
  const sent = traces.find((records) => records[0].runId === handle.id) as any[]
  expect(sent).toEqual(await buildTraceRecords(source, { resource: { 'service.name': 'test' } }))
  expect(findRootSpan(sent)).toMatchObject({ spanId: getRootSpanId(source.projection), status: { code: 'ok' } })
  expect(await handle.verify()).toMatchObject({ ok: true, failures: [] })
})

test('a run that continues as new has one complete trace', async () => {
  const { createLocalTeam, createRawClient } = await setUp(replyByTask({}))
  const { traces, sink } = createCollector()
  const { fermata, team } = createLocalTeam(
    { maxConcurrency: 1 },
    { maxHistoryEvents: 20, observability: { sinks: [sink] } },
  )
  const handle = await fermata.startTasks(
    team,
    Array.from({ length: 8 }, (_, index) => ({ title: `T${index}` })),
  )
  await handle.result()
  const { executions } = await handle.history()
  expect(executions.length).toBeGreaterThan(2)
  await waitForObservers(await createRawClient(), handle.id, executions.length)

  expect(traces).toHaveLength(1)
  expect(traces[0].filter((record) => record.type === 'span_end' && record.kind === 'llm')).toHaveLength(8)
  expect(await handle.verify()).toMatchObject({ ok: true, failures: [] })
})

test('a cancelled or terminated run is traced with a status other than ok', async () => {
  const { createFermata, buildOpsTeam, fleet, createRawClient } = await setUp(PAYS)
  const { traces, sink } = createCollector()
  const fermata = createFermata({ temporal: fleet, observability: { sinks: [sink] } })
  const team = fermata.createTeam('ops', buildOpsTeam())
  const raw = await createRawClient()
  const [cancelled, terminated] = await Promise.all([1, 2].map(() => fermata.startTasks(team, TASKS, GATED)))
  await Promise.all([waitForApprovals(cancelled), waitForApprovals(terminated)])
  await waitUntil(async () => (await raw.workflow.getHandle(terminated.id).describe()).raw.pendingChildren?.[0]?.runId)
  expect(traces).toEqual([])
  await cancelled.cancel()
  await raw.workflow.getHandle(terminated.id).terminate('By an operator')

  await waitUntil(() => traces.length === 2)
  const roots = Object.fromEntries(traces.map(findRootSpan).map((root) => [root.runId, root]))
  const getEndStatus = (runId) => [roots[runId].status.code, roots[runId].attributes['error.type']]
  expect(getEndStatus(cancelled.id)).toEqual(['cancelled', 'RUN_CANCELLED'])
  expect(getEndStatus(terminated.id)).toEqual(['cancelled', 'RUN_TERMINATED'])
})

test('a run that fails in its first step is traced', async () => {
  const { createFermata, buildOpsTeam, fleet, createRawClient } = await setUp(replyByTask({}))
  const { traces, sink } = createCollector()
  const fermata = createFermata({ temporal: fleet, observability: { sinks: [sink] } })
  await fermata.runTasks(fermata.createTeam('ops', buildOpsTeam()), TASKS)
  const args = [{ team: 'ops', tasks: TASKS, requireApproval: { tools: ['misspelt'] } }]
  await (await createRawClient()).workflow.start('teamRun', { workflowId: 'refused', taskQueue: fleet.taskQueue, args })

  const root = await waitUntil(() => traces.map(findRootSpan).find(({ runId }) => runId === 'refused'))
  expect([root.status.code, root.attributes['error.type']]).toEqual(['error', 'UNKNOWN_TOOL'])
})

test('close() names the runs whose trace it could not wait for', async () => {
  const { createLocalTeam } = await setUp(replyByTask({}))
  const sink = { export: (_records, { signal }) => once(signal, 'abort') }
  const { fermata, team } = createLocalTeam({}, { observability: { sinks: [sink] } })
  const { identity } = await fermata.runTasks(team, TASKS)
  const warn = jest.spyOn(process, 'emitWarning').mockImplementation(() => {})
  await fermata.close()
  expect(warn).toHaveBeenCalledWith(expect.stringContaining(`scoring of "${identity.runId}" finished`))
  warn.mockRestore()
})

test('a run that another process restores has one trace and no open observer', async () => {
  const { createLocalTeam, createRawClient } = await setUp(PAYS)
  const { traces, sink } = createCollector()
  const first = createLocalTeam({}, { observability: { sinks: [sink] } })
  const { identity, pendingApprovals } = await first.fermata.runTasks(first.team, TASKS, GATED)
  await first.fermata.close()
  expect(traces).toEqual([])

  const second = createLocalTeam({}, { observability: { sinks: [sink] } })
  await second.fermata.restore(second.team, { runId: identity.runId })
  const handle = second.fermata.getRun(identity.runId)
  await handle.decide(buildDecision(pendingApprovals[0]))
  await handle.result()
  await second.fermata.close()

  expect(traces).toHaveLength(1)
  expect(findRootSpan(traces[0])).toMatchObject({ traceId: identity.traceId, events: [{ name: 'restored' }] })
  expect(await waitForObservers(await createRawClient(), identity.runId, 2)).toEqual([expect.any(String), 'COMPLETED'])
})

test('a run that is terminated between two executions is traced by the observer of the first', async () => {
  const { createLocalTeam, options, fleet, buildOpsTeam, createRawClient } = await setUp(PAYS)
  const { traces, sink } = createCollector()
  const { fermata, team } = createLocalTeam({}, { observability: { sinks: [sink] } })
  const { runId } = (await fermata.runTasks(team, TASKS, GATED)).identity
  const workflow = (await createRawClient()).workflow.getHandle(runId)

  // A worker with no workflows lets the run continue as new on its queue, where no workflow task is then processed.
  const parts = await createWorkerParts({ ...options, teams: [buildOpsTeam()] })
  const worker = await loadWorkerModule().Worker.create({ ...parts.options, taskQueue: fleet.taskQueue })
  await worker.runUntil(async () => {
    await workflow.signal('resume', { taskQueue: fleet.taskQueue })
    await waitUntil(async () => (await workflow.describe()).taskQueue === fleet.taskQueue)
  })
  await parts.close()
  expect(traces).toEqual([])
  await workflow.terminate()

  expect(await waitForObservers(await createRawClient(), runId, 1)).toEqual(['COMPLETED'])
  expect(traces.map((records) => findRootSpan(records).attributes['error.type'])).toEqual(['RUN_TERMINATED'])
})

test.each(['first', 'last'])('a run that is reset to its %s step while it waits is traced once', async (step) => {
  const { createLocalTeam, createRawClient } = await setUp(replyByTask({}))
  const { traces, sink } = createCollector()
  const { fermata, team } = createLocalTeam({}, { heartbeatTimeoutMs: 1000, observability: { sinks: [sink] } })
  const { runId } = (await fermata.runTasks(team, TASKS, { requireApproval: { plan: true } })).identity
  const raw = await createRawClient()
  const listWorkflowTasks = async () =>
    (await raw.workflow.getHandle(runId).fetchHistory()).events?.filter((e) => e.workflowTaskCompletedEventAttributes)
  await waitUntil(async () => (await listWorkflowTasks())?.[1])
  await raw.workflowService.resetWorkflowExecution({
    namespace: NAMESPACE,
    workflowExecution: { workflowId: runId },
    workflowTaskFinishEventId: (await listWorkflowTasks())?.at(step === 'first' ? 0 : -1)?.eventId,
    requestId: randomUUID(),
  })
  const handle = fermata.getRun(runId)
  await handle.decide(buildDecision((await waitForApprovals(handle))[0]))
  await handle.result()

  expect(await waitForObservers(raw, runId, 1)).toEqual(['COMPLETED'])
  expect(traces.map((records) => findRootSpan(records).status.code)).toEqual(['ok'])
})

test('a sink that throws or hangs affects neither the run nor another sink', async () => {
  const { createLocalTeam, createRawClient } = await setUp(replyByTask({}))
  const [healthy, flaky] = [createCollector(), createCollector()]
  const token = `ghp_${'b2'.repeat(18)}`
  const release = new AbortController()
  let failures = 0
  const sinks = [
    { export: () => once(release.signal, 'abort') },
    { export: (records) => (failures++ ? flaky.sink.export(records) : Promise.reject(new Error(`Refused ${token}`))) },
    healthy.sink,
  ]
  const warn = jest.spyOn(process, 'emitWarning').mockImplementation(() => {})
  const { fermata, team } = createLocalTeam({}, { observability: { sinks } })
  const result = await fermata.runTasks(team, TASKS)
  expect(result.success).toBe(true)
  await waitUntil(() => flaky.traces.length > 0)
  release.abort()

  expect(await waitForObservers(await createRawClient(), result.identity.runId, 1)).toEqual(['COMPLETED'])
  expect([healthy.traces.length, flaky.traces.length]).toEqual([1, 1])
  expect(warn).toHaveBeenCalledWith(expect.stringMatching(/trace sink 2 failed.*Refused \[redacted]$/))
  warn.mockRestore()
})

test('spans arrive through the OpenTelemetry SDK once, even if workers are killed during the run and the export', async () => {
  const { options, fleet, directory, createClient, createRawClient } = await setUp(
    replyByTask({ A: [[buildCall('peek', 'a', { firstTime: 'die' })], [buildCall('pay', 'b', { fail: true })]] }),
  )
  const files = { effectLogPath: join(directory, 'ledger'), spans: join(directory, 'spans') }
  const children: any[] = []
  const startWorker = async (hang = false) => {
    const argument = { ...files, hang, options: { ...options, temporal: fleet, heartbeatTimeoutMs: 1500 } }
    const child = fork(join(__dirname, 'traced-worker.js'), [JSON.stringify(argument)], { env: process.env })
    children.push(child)
    await once(child, 'message')
    return child
  }
  try {
    const exited = once(await startWorker(), 'exit')
    const handle = await createClient().startTasks('ops', TASKS, GATED)
    await exited
    const second = await startWorker(true)
    const exporting = once(second, 'message')
    await handle.decide(buildDecision((await waitForApprovals(handle))[0]))
    const { identity } = await handle.result()
    await exporting
    second.kill('SIGKILL')
    await startWorker()
    expect(await waitForObservers(await createRawClient(), handle.id, 1)).toEqual(['COMPLETED'])

    const exportedSpans = readEffectLog(files.spans)
    const listIds = (spans) => spans.map((span) => `${span.traceId} ${span.parentSpanId} ${span.spanId}`).sort()
    expect(listIds(exportedSpans)).toEqual(listIds(await buildSpans(await handle.source())))
    expect(exportedSpans[0].traceId).toBe(identity.traceId)
    const findSpansByName = (name) => exportedSpans.filter((span) => span.name === name)
    expect(findSpansByName('chat test')).toHaveLength(4)
    expect(findSpansByName('chat test')[0]).toMatchObject({
      kind: 2,
      attributes: { 'gen_ai.provider.name': 'openai', 'gen_ai.usage.input_tokens': expect.any(Number) },
    })
    expect(exportedSpans.filter((span) => span.status.code === 2)).toEqual(findSpansByName('execute_tool pay'))
    expect(findSpansByName('task task-2')[0].links).toMatchObject([
      { context: { spanId: findSpansByName('task task-1')[0].spanId } },
    ])
    expect(findSpansByName('invoke_agent operator')[0].events).toContainEqual(
      expect.objectContaining({ name: 'worker_lost' }),
    )
    const used = exportedSpans
      .flatMap((span) => Object.keys(span.attributes))
      .filter((name) => name.startsWith('gen_ai.'))
    expect(Object.values(conventions)).toEqual(expect.arrayContaining(used))
    expect(await handle.verify()).toMatchObject({ ok: true, failures: [] })
  } finally {
    for (const child of children) child.kill('SIGKILL')
  }
})
