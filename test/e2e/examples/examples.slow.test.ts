import { readdirSync, readFileSync } from 'node:fs'
import { join } from 'node:path'
import { FermataClient } from '../../../dist/client'
import { createWorkspace, createWorkspaceWithModel, ROOT } from '../../support/cli'
import { waitUntil } from '../../support/harness'
import { SHARED_TEMPORAL, TEMPORAL_VARIABLES, useNamespace } from '../../support/shared-server'

const EXAMPLES = join(ROOT, 'examples')

useNamespace()

const buildNodeCommand = (file: string, ...args: string[]) => [process.execPath, join(EXAMPLES, file), ...args]

/** Returns the lines that an example prints, after it has exited successfully. */
async function runExample(
  name: string,
  args: string[] = [],
  space = createWorkspace(TEMPORAL_VARIABLES),
): Promise<string[]> {
  const { code, stdout, stderr } = await space.spawn(buildNodeCommand(`${name}/index.ts`, ...args)).done
  expect({ code, stderr }).toMatchObject({ code: 0 })
  return stdout.split('\n').filter(Boolean)
}

test('the table lists every example', () => {
  const table = readFileSync(join(EXAMPLES, 'README.md'), 'utf8')
  const directories = readdirSync(EXAMPLES, { withFileTypes: true }).filter((entry) => entry.isDirectory())
  expect(directories.map(({ name }) => name).filter((name) => !table.includes(`| [${name}](`))).toEqual([])
})

test('run-modes prints the result of each mode', async () => {
  expect(await runExample('run-modes')).toEqual([
    'runAgent: bolts: 140',
    'runTasks: Order 88 nuts.',
    'runTeam (single: keeper): washers: 75',
    'runTeam (team: keeper, keeper, keeper, buyer): Order 88 nuts and 25 washers.',
  ])
})

test('chart-reader measures the bars in the image', async () => {
  expect(await runExample('chart-reader')).toEqual(['The bars show 10, 25, 30, 45. The trend is rising.'])
})

test('with FERMATA_MODEL, the image and the schema go to that model', async () => {
  const space = await createWorkspaceWithModel(() => '{"values": [3, 1], "trend": "falling"}', TEMPORAL_VARIABLES)
  expect(await runExample('chart-reader', [], space)).toEqual(['The bars show 3, 1. The trend is falling.'])
  const [request] = space.model.requests
  expect(request!.schema.required).toEqual(['values', 'trend'])
  expect(JSON.stringify(request!.body)).toContain(readFileSync(join(EXAMPLES, 'chart-reader/chart.png'), 'base64'))
})

test('contract-review runs its middle tasks concurrently', async () => {
  const lines = await runExample('contract-review')
  expect(lines.slice(0, 2)).toEqual(['task_start clauses', 'task_complete clauses'])
  expect(lines.slice(2, 4).sort()).toEqual(['task_start deadlines', 'task_start risks'])
  expect(lines.slice(6)).toEqual([
    'task_start memo',
    'task_complete memo',
    'Do not sign yet.',
    'Risks',
    '- Term: renews automatically',
    '- Liability: unlimited',
    'Deadlines',
    '- Payment: 14 days',
    '- Term: 12 months',
    '- Termination: 30 days',
  ])
})

test('fan-out keeps the order of its prompts', async () => {
  const lines = await runExample('fan-out')
  expect(lines.pop()).toBe('Fix delivery first: it has 3 of 5 complaints.')
  expect(lines.map((line) => line.split(':')[0])).toEqual(['delivery', 'billing', 'product', 'delivery', 'delivery'])
})

test('consensus revises the answer by the critiques', async () => {
  expect(await runExample('consensus')).toEqual([
    'dba: Without CONCURRENTLY, it blocks writes.',
    'operator: Without IF NOT EXISTS, a second run fails.',
    'accepted in round 2: CREATE INDEX CONCURRENTLY IF NOT EXISTS orders_customer_id ON orders (customer_id);',
  ])
})

test('plan-and-fork reruns only the task that adds up the prices', async () => {
  expect(await runExample('plan-and-fork')).toEqual([
    'From the plan:',
    '  Price the venue -> venue: 900 EUR',
    '  Price the catering -> catering: 600 EUR',
    '  Price the band -> band: 400 EUR',
    '  Add up -> 1900 EUR',
    'If the venue were free:',
    '  Price the venue (reused) -> venue: 0 EUR',
    '  Price the catering (reused) -> catering: 600 EUR',
    '  Price the band (reused) -> band: 400 EUR',
    '  Add up -> 1000 EUR',
  ])
})

test('mcp reads the notes through the server', async () => {
  expect(await runExample('mcp')).toEqual([
    'notes_list_directory .',
    'notes_read_text_file monday.md',
    'notes_read_text_file thursday.md',
    'Renew the TLS certificate',
    'Book the fire drill',
  ])
})

test('local-model calls its tool over Chat Completions without an API key', async () => {
  const { model } = await createWorkspaceWithModel(({ turn, prompt, results }) => {
    if (turn > 0) return { text: ['It is ', results[0]!.content, '.'] }
    const [from, to] = prompt.match(/\d{4}-\d\d-\d\d/g)!
    return { calls: [{ name: 'days_between', input: { from, to } }] }
  })
  const space = createWorkspace({ ...TEMPORAL_VARIABLES, OPENAI_API_KEY: 'sk-not-for-a-local-server' })
  expect(await runExample('local-model', ['qwen3', model.baseURL], space)).toEqual(['It is 328 days.'])
  expect(model.requests).toMatchObject(Array(2).fill({ protocol: 'chat', model: 'qwen3' }))
  expect(JSON.stringify(model.requests)).not.toContain('sk-not-for-a-local-server')
})

test('express-approval pays once for a decision sent while no worker runs', async () => {
  const space = createWorkspace({ ...TEMPORAL_VARIABLES, PORT: '0' })
  const first = space.spawn(buildNodeCommand('express-approval/worker.ts'))
  const backend = space.spawn(buildNodeCommand('express-approval/server.ts'))
  await backend.waitForOutput('Listening')
  const base = `${/http:\S+/.exec(backend.text.stdout)![0]}/customers/ada/tickets`
  const sendRequest = async (method: string, path: string, body?: object): Promise<any> => {
    const userId = method === 'POST' ? 'support-lead' : 'ada'
    const token = new RegExp(`Token of ${userId}: (\\S+)`).exec(backend.text.stdout)![1]
    const headers = { 'content-type': 'application/json', authorization: `Bearer ${token}` }
    const response = await fetch(base + path, { method, headers, body: JSON.stringify(body) })
    return { status: response.status, ...((await response.json()) as object) }
  }
  const waitForTicketState = (state: string) =>
    waitUntil(() => sendRequest('GET', '/7').then((ticket) => ticket.state === state && ticket))

  expect(await sendRequest('GET', '/7')).toMatchObject({ status: 404 })
  expect(await sendRequest('PUT', '/7', {})).toMatchObject({ status: 400, code: 'INVALID_INPUT' })
  const text = 'Order 1042 came broken. Please refund 40 EUR.'
  for (const _ of [1, 2])
    expect(await sendRequest('PUT', '/7', { text })).toEqual({ status: 202, runId: 'ticket/ada/7' })
  const [request] = (await waitForTicketState('suspended')).pending
  expect(request.content).toMatchObject({ toolName: 'refund', input: { order: 1042, euros: 40 } })

  first.child.kill('SIGKILL')
  expect((await first.done).stdout).not.toContain('Paying')
  expect(await sendRequest('POST', '/7/decision', { ...request, decision: 'approve' })).toMatchObject({
    outcome: 'queued',
  })

  const second = space.spawn(buildNodeCommand('express-approval/worker.ts'))
  expect((await waitForTicketState('ok')).answer).toBe('Order 1042 has been refunded 40 EUR.')
  second.child.kill('SIGTERM')
  expect((await second.done).stdout.match(/Paying.*/g)).toEqual(['Paying 40 EUR back on order 1042.'])

  const client = new FermataClient({ temporal: SHARED_TEMPORAL })
  const { approvalDecisions } = await client
    .getRun('ticket/ada/7')
    .result()
    .finally(() => client.close())
  expect(approvalDecisions).toMatchObject([{ decision: 'approve', reviewer: { id: 'support-lead' } }])
}, 120_000)
