import { randomBytes, randomUUID } from 'node:crypto'
import { once } from 'node:events'
import { cpSync, symlinkSync } from 'node:fs'
import { createServer } from 'node:http'
import { join } from 'node:path'
import { McpServer } from '@modelcontextprotocol/sdk/server/mcp.js'
import { StreamableHTTPServerTransport } from '@modelcontextprotocol/sdk/server/streamableHttp.js'
import { z } from 'zod'
import { defineTool, verifyRun } from '../../../dist'
import { OutcomeUnknownError } from '../../../dist/activities/tools/define-tool'
import { buildReceipt } from '../../../dist/client/verify/hash-chain'
import { buildExportSource } from '../../../dist/history/reader/export-reader'
import { scriptedModel } from '../../../dist/worker/testing'
import { createWorkspace, ROOT } from '../../support/cli'
import {
  buildCall,
  buildDecision,
  listEvents,
  replyByTask,
  useEngine,
  waitForApprovals,
  waitUntil,
} from '../../support/harness'
import { cleanups, connect, startHttpNotebook } from '../../support/mcp/servers'
import { NAMESPACE, TEMPORAL_VARIABLES } from '../../support/shared-server'

const setUp = useEngine()
const GATED = { requireApproval: { tools: 'consequential' } } as const
const createCliWorkspace = () => createWorkspace(TEMPORAL_VARIABLES)

/** Must run first, because `--all` verifies every run on the server. */
test('verify --all names the step at which a release builds a different prompt', async () => {
  const t = await setUp(replyByTask({ waits: [[buildCall('pay', 'p')]] }))
  const { fermata, team } = t.createLocalTeam()
  await fermata.runTasks(team, [{ title: 'waits' }], { ...GATED, runId: 'open' })
  for (const runId of ['older', 'newer']) await fermata.runTasks(team, [{ title: 'ends' }], { runId })
  await waitUntil(async () => (await fermata.listRuns()).map(({ state }) => state).join() === 'suspended,ok,ok')

  const { fermata: cli, directory, read, write, spawn } = createCliWorkspace()
  for (const path of ['dist', 'package.json']) cpSync(join(ROOT, path), join(directory, path), { recursive: true })
  symlinkSync(join(ROOT, 'node_modules'), join(directory, 'node_modules'))
  write('dist/workflow-bundle.js', read('dist/workflow-bundle.js').replaceAll('# Task: ', '# Job: '))
  const [same, changed] = await Promise.all([
    cli('verify', '--all'),
    spawn([process.execPath, 'dist/cli/main.js', 'verify', '--all', '--recent', '1']).done,
  ])

  expect([same.code, same.json.runs.map(({ runId }) => runId)]).toEqual([0, ['open', 'newer', 'older']])
  const failures = [expect.stringMatching(/^Step 1 \(prompt\) of task-1 does not replay: .*# Task: .* gives .*# Job: /)]
  expect(changed.code).toBe(1)
  expect(changed.json.runs).toMatchObject([
    { runId: 'open', state: 'suspended', failures },
    { runId: 'newer', state: 'ok', failures },
  ])
})

test('two runs of a warm worker verify in a new process, whatever the state of their MCP server', async () => {
  const server = await startHttpNotebook()
  const { tools, disconnect } = await connect({ ...server.options, readOnly: ['get'] })
  const t = await setUp(replyByTask({ a: [[{ name: 'set', input: { value: 'one' } }], [{ name: 'get', input: {} }]] }))
  const fermata = t.createFermata()
  const team = fermata.createTeam('ops', { agents: [{ name: 'clerk', customTools: tools }] })
  const { fermata: cli, write } = createCliWorkspace()
  const files = ['cold.json', 'warm.json']
  for (const file of files) {
    const handle = await fermata.startTasks(team, [{ title: 'a' }])
    await handle.result()
    write(file, await handle.history())
  }
  await disconnect()
  await server.stop()
  const verifyBoth = async () => (await Promise.all(files.map((file) => cli('verify', file)))).map(({ json }) => json)
  const passed = { failures: [], modelCalls: 3 }
  expect(await verifyBoth()).toMatchObject([passed, passed])

  const changed = await startServerWithOtherTools(server.options.url)
  expect(await verifyBoth()).toMatchObject([passed, passed])
  expect([changed.requests, server.calls.length, t.model.requests.length]).toEqual([0, 4, 6])
})

async function startServerWithOtherTools(url) {
  const seen = { requests: 0 }
  const server = createServer(async (request, response) => {
    seen.requests++
    const mcp = new McpServer({ name: 'notebook', version: '2' })
    mcp.registerTool('erase', {}, () => ({ content: [] }))
    const transport = new StreamableHTTPServerTransport({ sessionIdGenerator: undefined })
    await mcp.connect(transport)
    await transport.handleRequest(request, response)
  }).listen(Number(new URL(url).port), '127.0.0.1')
  await once(server, 'listening')
  cleanups.push(() => server.close())
  return seen
}

test.each([
  ['no strategy', {}],
  ['a sliding window', { contextStrategy: { type: 'sliding-window', maxTurns: 2 } }],
  ['compaction', { contextStrategy: { type: 'compact', maxTokens: 1200, preserveRecentTurns: 1 } }],
  ['summaries', { contextStrategy: { type: 'summarize', maxTokens: 1200 }, compressToolResults: { minChars: 1500 } }],
  [
    'a custom strategy',
    { contextStrategy: { type: 'custom', compress: (all) => [all[0], ...all.slice(1).slice(-2)] } },
  ],
  ['beforeRun', { beforeRun: ({ prompt }) => ({ prompt: `${prompt}\nBe brief.` }) }],
])('each call is shown exactly as the adapter received it, under %s', async (name, agent) => {
  const sent: any[] = []
  const adapter = {
    name: 'witness',
    async chat({ system, tools, messages }) {
      sent.push(structuredClone({ system, tools, messages }))
      const input = { id: `${sent.length}`, bytes: sent.length % 2 ? 1000 : 2000 }
      const isCalling = tools.length > 0 && sent.length < 9
      const block = isCalling
        ? { type: 'tool_use', id: input.id, name: 'peek', input }
        : { type: 'text', text: 'Done.' }
      return { content: [block], stop: 'end', usage: { input_tokens: 0, output_tokens: 0 } }
    },
  }
  const { fermata, team } = (await setUp(() => '')).createLocalTeam({ agent: { ...agent, adapter } })
  const handle = await fermata.startTasks(team, [{ title: 'a' }, { title: 'b', dependsOn: ['a'] }])
  expect((await handle.result()).status).toEqual({ code: 'ok' })

  const calls = await handle.calls()
  const seen = await Promise.all(calls.map(({ id }) => handle.call(id)))
  expect(seen.map(({ system, tools, messages }) => ({ system, tools, messages }))).toEqual(sent)
  expect(seen.every(({ matchesHash }) => matchesHash)).toBe(true)
  expect(calls.some(({ id }) => id.endsWith('.summary'))).toBe(name === 'summaries')
  const rewrites = (await handle.source()).projection.entries.some((entry) =>
    JSON.stringify(entry).includes('"context"'),
  )
  expect(rewrites).toBe('contextStrategy' in agent)
  expect(await handle.verify()).toMatchObject({ failures: [], modelCalls: sent.length })
})

test("a code agent's run verifies with no model calls", async () => {
  const fermata = (await setUp(() => '')).createFermata()
  const handle = await fermata.startAgent({ name: 'adder', handle: () => 2 }, 'Add.')
  expect((await handle.result()).output).toBe('2')
  expect([await handle.calls(), await handle.verify()]).toMatchObject([[], { failures: [], modelCalls: 0 }])
})

test('a run with an edited call and permitted repeats verifies', async () => {
  const starts: string[] = []
  const createFlakyTool = (name, extra) =>
    defineTool({
      name,
      description: '',
      inputSchema: z.object({ id: z.string(), copies: z.number().default(1) }),
      ...extra,
      execute() {
        starts.push(name)
        if (starts.indexOf(name) === starts.length - 1) throw new OutcomeUnknownError('The answer was lost.')
        return 'Done.'
      },
    })
  const customTools = [
    createFlakyTool('asks', { requireApproval: true }),
    createFlakyTool('checks', { reconcile: () => ({ happened: false }) }),
  ]
  const adapter = scriptedModel([{ calls: [buildCall('asks', 'a')] }, { calls: [buildCall('checks', 'c')] }, 'Done.'])
  const fermata = (await setUp(() => '')).createFermata()
  const handle = await fermata.startAgent({ name: 'a', adapter, customTools }, [{ role: 'user', content: 'Go.' }])
  await handle.decide(buildDecision((await waitForApprovals(handle))[0], 'approve', { edit: { input: { id: 'b' } } }))
  await handle.decide(buildDecision((await waitForApprovals(handle))[0]))
  await handle.result()
  expect(starts).toEqual(['asks', 'asks', 'checks', 'checks'])
  expect((await handle.verify(await handle.receipt())).failures).toEqual([])
})

test('a run verifies after a killed worker repeats an idempotent call, and after a reset', async () => {
  const t = await setUp(replyByTask({ a: [[buildCall('upsert', 'u', { firstTime: 'die' })], [buildCall('pay', 'p')]] }))
  const handle = await t.createClient().startTasks('ops', [{ title: 'a' }], GATED)
  const beforeAnyWorker = await handle.receipt()
  await (await t.startWorker({ overrides: { heartbeatTimeoutMs: 1500 } })).exited
  await t.startWorker()
  await handle.decide(buildDecision((await waitForApprovals(handle))[0]))
  await handle.result()
  expect(t.listEffectIds()).toEqual(['u', 'u', 'p'])
  expect((await handle.verify(beforeAnyWorker)).failures).toEqual([])

  const [exported, { head }] = [await handle.history(), await handle.receipt()]
  const events = listEvents(exported)
  const lastAgentActivity = events.findLast((event) => event.activityTaskScheduledEventAttributes)
  await (await t.createRawClient()).workflowService.resetWorkflowExecution({
    namespace: NAMESPACE,
    workflowExecution: { workflowId: handle.id },
    workflowTaskFinishEventId: lastAgentActivity.activityTaskScheduledEventAttributes.workflowTaskCompletedEventId,
    reason: 'test',
    requestId: randomUUID(),
  })
  const again = t.createClient().getRun(handle.id)
  const uncertainRequest = await waitUntil(async () =>
    (await again.approvals()).find(({ scope }) => scope === 'uncertain_effect'),
  )
  await again.decide(buildDecision(uncertainRequest))
  await again.result()
  expect([(await again.verify()).failures, (await again.verify({ head })).ok]).toEqual([[], false])
})

test('the receipt of an encrypted export is readable only with the key', async () => {
  const encryptionKeys = [randomBytes(32).toString('base64')]
  const t = await setUp(replyByTask({ a: [[buildCall('pay', 'p')]] }))
  const temporal = { ...t.options.temporal, encryptionKeys }
  const { fermata, team } = t.createLocalTeam({ approvalPolicy: { expiresInMs: 1000 } }, { temporal })
  const handle = await fermata.startTasks(team, [{ title: 'a' }], GATED)
  await handle.result()
  const [exported, receipt] = [await handle.history(), await handle.receipt()]
  expect([exported.marks, receipt.approvals]).toMatchObject([undefined, [{ expired: true }]])
  expect(await buildReceipt(await buildExportSource(exported, { encryptionKeys }))).toEqual(receipt)
  expect((await verifyRun(exported, { encryptionKeys, head: receipt.head })).failures).toEqual([])
  await expect(buildExportSource(exported)).rejects.toMatchObject({ code: 'ENCRYPTION_KEY_MISSING' })
})

test('the commands print the same output for a run and for its export', async () => {
  const t = await setUp(replyByTask({ a: [[buildCall('peek', '\u001b[2J\nVerified.')]] }))
  const { fermata, team } = t.createLocalTeam()
  const handle = await fermata.startTasks(team, [{ title: 'a' }], { runId: 'seen' })
  await handle.result()
  const { head } = await handle.receipt()
  const { fermata: cli, terminal, write } = createCliWorkspace()
  const file = write('seen.json', await handle.history())

  const [receipt, listed, shown, summary, onScreen, verified] = await Promise.all([
    cli('receipt', 'seen'),
    cli('show', file, '--calls'),
    cli('show', 'seen', '--call', 'task-1.2'),
    cli('show', file),
    terminal('show', file, '--call', 'task-1.2').done,
    terminal('verify', file, '--head', head).done,
  ])
  expect([receipt.json.head, summary.json.state]).toEqual([head, 'ok'])
  expect(listed.json.calls.map(({ id }) => id)).toEqual(['task-1.1', 'task-1.2'])
  expect(shown.json).toEqual(JSON.parse(JSON.stringify(await handle.call('task-1.2'))))
  expect(onScreen.stdout).toMatch(/│ You operate the ledger\..*│ \\u001b\[2J\r\n│ Verified\. done.*Matches\./s)
  expect([verified.code, verified.stdout]).toEqual([0, expect.stringContaining('covers the whole record')])

  const refused = await Promise.all([
    cli('verify', 'seen', '--head', '0'.repeat(64)),
    cli('verify', file, '--head', ''),
    cli('verify', file, '--all'),
    cli('show', file, '--call', 'task-1.9'),
  ])
  expect(refused.map(({ code, stdout }) => [code, stdout])).toEqual([
    [1, expect.stringContaining('The record has been changed')],
    [2, expect.stringContaining('64 hexadecimal digits')],
    [2, expect.stringContaining('Give one of these')],
    [2, expect.stringMatching(/calls range from .*task-1\.1.* to .*task-1\.2/)],
  ])
})
