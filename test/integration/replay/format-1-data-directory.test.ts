import { mkdirSync, mkdtempSync, rmSync, writeFileSync } from 'node:fs'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { defineTool, Fermata } from '../../../dist'
import { FermataClient } from '../../../dist/client'
import { createWorker } from '../../../dist/worker'
import { joinEmbeddedServer } from '../../../dist/worker/embedded-server/join-server'
import { scriptedModel } from '../../../dist/worker/testing'
import { createTeams } from '../../fixtures/format-1/teams'
import { readFixture, readHead, readJsonFixture } from '../../support/format-1'
import { buildDecision, waitUntil } from '../../support/harness'

/** The side effects of the recording, followed by those of this test. */
const effectLog: string[] = readJsonFixture('data-directory/effects.json')
const teams = createTeams({ defineTool, scriptedModel, onEffect: (effect) => effectLog.push(effect) })
const resources = new AsyncDisposableStack()
let client
let fermata
let billingTeam

beforeAll(async () => {
  const directory = mkdtempSync(join(tmpdir(), 'fermata-format-1-'))
  resources.defer(() => rmSync(directory, { recursive: true }))
  const dataDir = join(directory, 'data')
  const defaultCwd = join(directory, 'workspace')
  mkdirSync(dataDir)
  writeFileSync(join(dataDir, 'temporal.db'), readFixture('data-directory/temporal.db.zst'))

  const { address } = resources.adopt(await joinEmbeddedServer({ dataDir }), (server) => server.leave())
  const temporal = { address, taskQueue: 'format-1' }
  const closeResource = (resource) => resource.close()
  client = resources.adopt(new FermataClient({ temporal }), closeResource)
  resources.adopt(await createWorker({ teams, temporal, defaultCwd }), closeResource)
  fermata = resources.adopt(new Fermata({ dataDir, defaultCwd }), closeResource)
  billingTeam = fermata.createTeam('billing', teams[0])
}, 300_000)
afterAll(() => resources.disposeAsync())

function listEffects(runId: string): string[] {
  const prefix = `${runId} `
  return effectLog.flatMap((effect) => (effect.startsWith(prefix) ? effect.slice(prefix.length) : [])).sort()
}

function listOutputs(result): string[] {
  return result.tasks.map(({ id }) => result.taskResults.get(id)?.output)
}

/** Decides each request of `handle` until the run ends. Returns the scopes of those requests. */
async function decideUntilClosed(handle, decision: string): Promise<string[]> {
  const scopes: string[] = []
  await waitUntil(async () => {
    const { state, pendingApprovals } = await handle.status()
    for (const request of pendingApprovals.filter(({ queuedDecision }) => !queuedDecision)) {
      scopes.push(request.scope)
      await handle.decide(buildDecision(request, decision))
    }
    return state !== 'running' && state !== 'suspended'
  }, 50_000)
  return scopes
}

const PAYMENT_EFFECTS = ['pay invoice', 'write before']
const OPEN_RUNS = [
  { runId: 'plan-approval', scopes: ['plan'], outputs: ['write', 'report'], effects: ['write note'] },
  { runId: 'tool-approval', scopes: ['tool_call'], outputs: ['pay', 'report'], effects: PAYMENT_EFFECTS },
  { runId: 'quorum', scopes: ['tool_call'], outputs: ['pay'], effects: PAYMENT_EFFECTS },
  { runId: 'mixed-turn-approve', scopes: ['tool_call'], outputs: ['mixed'], effects: ['pay invoice', 'write notice'] },
  {
    runId: 'mixed-turn-reject',
    decision: 'reject',
    scopes: ['tool_call'],
    outputs: ['mixed'],
    effects: ['write notice'],
  },
  { runId: 'expired-approval', scopes: [], outputs: ['pay'], effects: ['write before'], prepare: waitForResult },
  {
    runId: 'paused',
    scopes: [],
    outputs: ['pay', 'write'],
    effects: [...PAYMENT_EFFECTS, 'write note'],
    prepare: resumeRun,
  },
  {
    runId: 'mid-effect',
    decision: 'reject',
    scopes: ['uncertain_effect'],
    outputs: ['write', 'report'],
    effects: ['write note'],
  },
  { runId: 'mid-effect-reconcile', scopes: [], outputs: ['transfer'], effects: ['transfer invoice'] },
  { runId: 'mid-model-call', scopes: [], outputs: ['write'], effects: ['write note'] },
  { runId: 'judges', scopes: [], outputs: ['write', 'report'], effects: ['write note'] },
  { runId: 'large-value', scopes: ['tool_call'], outputs: ['large'], effects: ['pay invoice'] },
  {
    runId: 'mail-and-sub-agent',
    scopes: ['tool_call'],
    outputs: ['lead', 'read 1 message'],
    effects: PAYMENT_EFFECTS,
    memory: { 'operator/total': 250 },
  },
  // These two recorded `bash` as a tool of the Explore sub-agent, which workers no longer grant.
  { runId: 'before-explore', scopes: ['tool_call'], outputs: ['survey'], effects: ['pay invoice'] },
  { runId: 'mid-explore', scopes: [], outputs: ['survey'], effects: ['pay invoice'] },
  // No worker polls the task queues of these two.
  { runId: 'private-queue', scopes: ['tool_call'], outputs: ['pay'], effects: PAYMENT_EFFECTS, prepare: restoreRun },
  {
    runId: 'continued',
    scopes: ['tool_call'],
    outputs: ['write', 'one', 'two', 'pay', 'report'],
    effects: [...PAYMENT_EFFECTS, 'write note'],
    prepare: restoreRun,
  },
].map((run) => ({ ...run, outputs: run.outputs.map((text) => (text.includes(' ') ? text : `${text} answered`)) }))

function waitForResult(handle): Promise<unknown> {
  return handle.result()
}

async function resumeRun(handle): Promise<void> {
  expect(await handle.status()).toMatchObject({ state: 'suspended', paused: true })
  await handle.resume()
}

function restoreRun(handle): Promise<unknown> {
  return fermata.restore(billingTeam, { runId: handle.id })
}

const CLOSED_RUNS = [
  { runId: 'closed-goal', expected: { status: { code: 'ok' }, output: 'Final answer.' } },
  { runId: 'closed-large-value', expected: { status: { code: 'ok' }, tasks: [{ status: 'completed' }] } },
  { runId: 'closed-cancelled', expected: { status: { code: 'cancelled' } } },
]

test('every recorded run is listed', async () => {
  const runIds = (await client.listRuns()).map(({ runId }) => runId)
  expect(runIds.sort()).toEqual([...OPEN_RUNS, ...CLOSED_RUNS].map(({ runId }) => runId).sort())
})

test.each(OPEN_RUNS)(
  'the open run $runId completes with each side effect once and verifies against its earlier head',
  async ({ runId, decision = 'approve', scopes, outputs, effects, memory = {}, prepare }: any) => {
    const handle = client.getRun(runId)
    await prepare?.(handle)
    expect(await decideUntilClosed(handle, decision)).toEqual(scopes)

    const result = await handle.result()
    expect(result.status).toMatchObject({ code: 'ok' })
    expect(listOutputs(result)).toEqual(outputs)
    expect(listEffects(runId)).toEqual(effects)
    expect(await handle.memory()).toEqual(memory)
    const toolCalls = [...result.agentResults.values()].flatMap((agentResult) => agentResult.toolCalls)
    if (runId.endsWith('-explore'))
      expect(toolCalls).toContainEqual(
        expect.objectContaining({ toolName: 'Agent', output: expect.stringContaining('explore answered') }),
      )

    const verification = await handle.verify({ head: readHead(`data-${runId}`) })
    expect(verification.failures).toEqual([])
    expect(verification.recordsAfterHead).toBeGreaterThan(0)
  },
)

test.each(CLOSED_RUNS)('the closed run $runId has its recorded result and head', async ({ runId, expected }) => {
  const handle = client.getRun(runId)
  expect(await handle.result()).toMatchObject(expected)
  expect((await handle.receipt()).head).toBe(readHead(`data-${runId}`))
})

test('a closed run can be forked', async () => {
  const fork = await client.getRun('closed-goal').fork({ from: 'report', runId: 'fork' })
  expect(await fork.result()).toMatchObject({
    output: 'Final answer.',
    tasks: [{ reused: true }, { status: 'completed' }],
  })
  expect(listEffects('fork')).toEqual([])
})

test('the schedule keeps its settings and starts a run', async () => {
  expect(await client.schedules.list()).toMatchObject([
    { id: 'yearly', cron: '0 0 1 1 *', timeZone: 'Europe/Paris', paused: true },
  ])
  const { runId } = await client.schedules.trigger('yearly')
  expect(listOutputs(await client.getRun(runId).result())).toEqual(['write answered'])
  expect(listEffects(runId)).toEqual(['write note'])
})

test('the plan artifact runs', async () => {
  const result = await client.runFromPlan('billing', readJsonFixture('plan-artifact.json'), { synthesis: true })
  expect(result).toMatchObject({ success: true, goal: 'Audit the invoices.', output: 'Final answer.' })
  expect(listOutputs(result)).toEqual(['a answered', 'b answered'])
})

test('a chat continues from the stored history', async () => {
  const history = readJsonFixture('chat-history.json')
  const adapter = scriptedModel(({ turn }) => `Reply ${turn}.`)
  const chat = fermata.createChat({ name: 'operator', model: 'scripted', adapter }, { history })
  expect((await chat.prompt('Third.')).output).toBe('Reply 3.')
  expect(adapter.requests[0].messages.slice(0, -1)).toEqual(history)
})
