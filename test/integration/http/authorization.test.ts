import { readFileSync } from 'node:fs'
import { stripTypeScriptTypes } from 'node:module'
import { join } from 'node:path'
import fc from 'fast-check'
import { createHandler } from '../../../dist/http'
import { PERMISSIONS } from '../../../dist/http/access'
import { OpenRuns } from '../../../dist/http/run-cache'
import { createWorkspace, ROOT } from '../../support/cli'
import { buildCall, useEngine, waitForApprovals, waitUntil } from '../../support/harness'
import { TEMPORAL_VARIABLES } from '../../support/shared-server'

const setUp = useEngine()
const GATED = { requireApproval: { tools: 'consequential' }, sharedMemory: true }
const REFUND = { team: 'ops', goal: 'Refund 250.' }
const requestRefund = ({ turn }) => (turn === 0 ? { calls: [buildCall('pay', '250')] } : 'Refunded.')
const buildApproval = ({ id, requestHash }, extra = {}) => ({
  requestId: id,
  requestHash,
  decision: 'approve',
  ...extra,
})
const EDIT = { edit: { input: { id: '9000' } } }

/** Returns a function that sends a GET, or a POST if it is given a body, as `userId`. */
function createCaller(handler, userId = 'customer') {
  return async (path: string, body?: any) => {
    const isRaw = typeof body === 'string' || ArrayBuffer.isView(body)
    const response = await handler(
      new Request(`http://127.0.0.1${path}`, {
        method: body === undefined ? 'GET' : 'POST',
        body: isRaw ? body : JSON.stringify(body),
        headers: { 'content-type': 'application/json', 'x-user': userId },
      }),
    )
    return { http: response.status, ...((await response.json()) as any) }
  }
}

/** Evaluates the `createHandler` call of docs/http.md, with `client` and users named by a header. */
function loadDocumentedHandler(client) {
  const [, sample] = /```ts\n(.*?)```/s.exec(readFileSync(join(ROOT, 'docs/http.md'), 'utf8'))!
  const code = stripTypeScriptTypes(sample!).replace(/^(import |express\(\)).*/gm, '')
  const getUser = async ({ headers }) => {
    const id = headers.get('x-user')
    return id ? { id, isReviewer: id.startsWith('reviewer') } : undefined
  }
  const FermataClient = new Proxy(class {}, { construct: () => client })
  const load = new Function('createHandler', 'FermataClient', 'getUser', `${code}\nreturn handler`)
  return load(createHandler, FermataClient, getUser)
}

describe('the documented authorize function', () => {
  test.each(['customer', 'reviewer-2'])('does not let %s approve or edit their own refund', async (ownerId) => {
    const engine = await setUp(requestRefund)
    const { fermata } = engine.createLocalTeam(GATED)
    const handler = loadDocumentedHandler(fermata)
    const [owner, reviewer] = [ownerId, 'reviewer-1'].map((id) => createCaller(handler, id))
    const { runId } = await owner!('/runs', REFUND)
    const [request] = await waitForApprovals(fermata.getRun(runId))
    const path = `/runs/${runId}/decisions`

    expect((await owner!(`/runs/${runId}/approvals`)).approvals).toMatchObject([{ id: request.id }])
    expect((await owner!(path, buildApproval(request))).http).toBe(403)
    expect((await owner!(path, buildApproval(request, EDIT))).http).toBe(403)
    expect((await reviewer!(path, buildApproval(request, EDIT))).error.message).toContain('"edit"')
    expect((await reviewer!(path, buildApproval(request))).outcome).toMatch(/applied|queued/)

    const { approvalDecisions } = await fermata.getRun(runId).result()
    expect(approvalDecisions).toMatchObject([{ reviewer: { id: 'reviewer-1' } }])
    expect(engine.listEffectIds()).toEqual(['250'])
  })

  test("denies a customer access to another customer's run", async () => {
    const { fermata } = (await setUp(requestRefund)).createLocalTeam(GATED)
    const handler = loadDocumentedHandler(fermata)
    const [owner, other] = ['first', 'second'].map((id) => createCaller(handler, id))
    const { runId } = await owner!('/runs', REFUND)
    await waitUntil(async () => (await owner!('/approvals')).total === 1)

    expect([(await other!('/runs')).runs, (await other!('/approvals')).approvals]).toEqual([[], []])
    expect((await other!(`/runs/${runId}`)).http).toBe(403)
    expect((await other!(`/runs/${runId}/cancel`, {})).http).toBe(403)
    expect((await other!('/runs', { ...REFUND, runId })).http).toBe(403)
    expect((await createCaller(handler, '')('/runs')).http).toBe(403)
    expect((await owner!(`/runs/${runId}/cancel`, {})).http).toBe(202)
  })
})

test('the Express example lets only a reviewer who does not own the ticket decide', async () => {
  const space = createWorkspace({ ...TEMPORAL_VARIABLES, PORT: '0' })
  const spawnExample = (file) => space.spawn([process.execPath, join(ROOT, 'examples/express-approval', file)])
  const [worker, backend] = [spawnExample('worker.ts'), spawnExample('server.ts')]
  await backend.waitForOutput('Listening')
  const [origin] = /http:\S+/.exec(backend.text.stdout)!
  const send = async (userId, method, path, body?) => {
    const token = new RegExp(`Token of ${userId}: (\\S+)`).exec(backend.text.stdout)?.[1]
    const headers = { 'content-type': 'application/json', authorization: `Bearer ${token}` }
    const response = await fetch(`${origin}/customers/${path}`, { method, headers, body: JSON.stringify(body) })
    return { http: response.status, ...((await response.json()) as any) }
  }
  const ticket = 'ada/tickets/7'
  await send('ada', 'PUT', ticket, { text: 'Order 1042 came broken. Please refund 40 EUR.' })
  const request = await waitUntil(async () => (await send('ada', 'GET', ticket)).pending[0], 60_000)
  const approval = { ...request, decision: 'approve' }

  for (const [userId, method, path] of [
    ['nobody', 'POST', `${ticket}/decision`],
    ['ada', 'POST', `${ticket}/decision`],
    ['support-lead', 'POST', 'support-lead/tickets/7/decision'],
    ['ada', 'PUT', 'support-lead/tickets/7'],
  ])
    expect((await send(userId, method, path, approval)).http).toBe(403)
  expect((await send('ada', 'GET', 'support-lead/tickets/7')).http).toBe(403)
  expect((await send('support-lead', 'POST', `${ticket}/decision`, { ...approval, ...EDIT })).http).toBe(400)
  expect((await send('support-lead', 'POST', `${ticket}/decision`, approval)).outcome).toMatch(/applied|queued/)
  await worker.waitForOutput('Paying 40 EUR')
}, 120_000)

test('each privileged operation requires its own permission', async () => {
  const engine = await setUp(requestRefund)
  const { fermata, team } = engine.createLocalTeam(GATED)
  const handle = await fermata.startTeam(team, REFUND.goal)
  const [request] = await waitForApprovals(handle)
  const createCallerWithGrant = (grant) =>
    createCaller(createHandler(fermata, { teams: ['ops'], authorize: () => grant }))
  const reviewer = { id: 'finance' }
  const run = `/runs/${handle.id}`
  const operations: [string[], string, object][] = [
    [['setTasks'], '/runs', { team: 'ops', tasks: [{ title: 'Pay' }] }],
    [['setTasks'], '/runs', { ...REFUND, mode: 'single' }],
    [['setMetadata'], '/runs', { ...REFUND, metadata: { owner: 'other' } }],
    [['setRunId'], '/runs', { ...REFUND, runId: 'chosen' }],
    [['resume'], `${run}/resume`, {}],
    [['send'], `${run}/messages`, { to: 'operator', payload: 'Pay more.' }],
    [['remember'], `${run}/memory`, { key: 'limit', value: 9000 }],
    [['decide'], `${run}/decisions`, buildApproval({ ...request, requestHash: 'stale' })],
    [['decide', 'edit'], `${run}/decisions`, buildApproval(request, EDIT)],
  ]
  for (const [required, path, body] of operations) {
    expect((await createCallerWithGrant(true)(path, body)).http).toBe(403)
    for (const missing of required) {
      const permissions = PERMISSIONS.filter((each) => each !== missing)
      expect((await createCallerWithGrant({ reviewer, permissions })(path, body)).error.message).toContain(
        `lacks "${missing}"`,
      )
    }
    expect((await createCallerWithGrant({ reviewer, permissions: required })(path, body)).error).toBeUndefined()
  }
  await handle.result()
  expect(engine.listEffectIds()).toEqual(['9000'])
})

test('only a caller who may read a run can join it', async () => {
  const { fermata } = (await setUp(() => 'Done.')).createLocalTeam()
  const authorize = ({ headers }, { action }) =>
    action === 'start' ? { permissions: PERMISSIONS } : headers.get('x-user') === 'owner'
  const handler = createHandler(fermata, { teams: ['ops'], authorize })
  const body = { ...REFUND, runId: 'joined' }
  const statuses: number[] = []
  for (const userId of ['owner', 'other', 'owner'])
    statuses.push((await createCaller(handler, userId)('/runs', body)).http)
  expect(statuses).toEqual([201, 409, 201])
})

test('joining a paused run needs the permission to resume it', async () => {
  const { fermata } = (await setUp(requestRefund)).createLocalTeam(GATED)
  const authorize = () => ({ permissions: ['setRunId'] as const })
  const send = createCaller(createHandler(fermata, { teams: ['ops'], authorize }))
  const body = { ...REFUND, runId: 'paused' }
  await send('/runs', body)
  await send('/runs/paused/pause', {})
  await waitUntil(async () => (await send('/runs/paused')).paused)
  expect((await send('/runs', body)).error.message).toContain('lacks "resume"')
})

test('pagination skips unreadable runs without exposing them in a cursor', async () => {
  const client = (await setUp(() => '')).createClient()
  const runIds = ['own-1', 'foreign-1', 'own-2', 'foreign-2', 'foreign-3', 'foreign-4', 'own-3', 'foreign-5']
  for (const runId of runIds) await client.startTeam('paged', 'Wait.', { runId })
  await waitUntil(async () => (await client.queryRuns({ team: 'paged' })).runs.length === runIds.length)
  const authorize = (_request, { action, runId }) => action === 'list' || runId.startsWith('own')
  const send = createCaller(createHandler(client, { authorize } as any))

  const first = await send('/runs?limit=2')
  expect(first.runs.map(({ runId }) => runId)).toEqual(['own-3', 'own-2'])
  const { nextCursor } = await send('/runs?limit=1')
  expect(Buffer.from(nextCursor, 'base64url').toString()).toContain('own-3')
  expect(await send(`/runs?limit=2&cursor=${first.nextCursor}`)).toEqual({
    http: 200,
    runs: [expect.objectContaining({ runId: 'own-1' })],
  })
})

test('a run that reuses the id and metadata of a deleted run returns its own result', async () => {
  const { fermata, team } = (await setUp(() => 'Done.')).createLocalTeam()
  const send = createCaller(createHandler(fermata, { authorize: () => true }))
  await fermata.runTasks(team, [{ title: 'Old' }], { runId: 'reused' })
  expect((await send('/runs/reused/result')).tasks).toMatchObject([{ title: 'Old' }])
  await fermata.deleteRun('reused')
  await waitUntil(async () => (await fermata.queryRuns({ runId: 'reused' })).runs.length === 0, 60_000)
  await fermata.runTasks(team, [{ title: 'New' }], { runId: 'reused' })
  expect((await send('/runs/reused/result')).tasks).toMatchObject([{ title: 'New' }])
})

test('the handler retains at most 1,000 run handles', async () => {
  const getRun = jest.fn(() => ({ source: async () => ({ projection: { entries: [] } }) }))
  const runs = new OpenRuns({ getRun } as any, () => true)
  const openRun = (index) => runs.open({ runId: `run-${index}` } as any)
  for (let index = 0; index <= 1000; index++) await openRun(index)
  getRun.mockClear()
  for (const index of [1000, 1, 0]) await openRun(index)
  expect(getRun.mock.calls).toEqual([['run-0']])
})

describe('ill-formed requests', () => {
  async function startGatedRun() {
    const { fermata, team } = (await setUp(requestRefund)).createLocalTeam(GATED)
    const handle = await fermata.startTeam(team, REFUND.goal)
    const [request] = await waitForApprovals(handle)
    const authorize = () => ({ reviewer: { id: 'finance' }, permissions: PERMISSIONS, includeContent: true })
    const send = createCaller(createHandler(fermata, { authorize, teams: ['ops'], page: true }))
    return { handle, request, send, run: `/runs/${handle.id}` }
  }

  test('get a 400 that names the cause', async () => {
    const { handle, request, send, run } = await startGatedRun()
    const loneSurrogateText = 'No 👎'.slice(0, 4)
    const cases: [string, string, unknown?][] = [
      ['"runId"', '/runs', { ...REFUND, runId: '..' }],
      ['"runId"', '/runs', { ...REFUND, runId: '.' }],
      ['"runId" has a lone surrogate', '/runs', { ...REFUND, runId: loneSurrogateText }],
      ['"goal" has a lone surrogate', '/runs', { ...REFUND, goal: loneSurrogateText }],
      ['"reason" has a lone surrogate', `${run}/decisions`, buildApproval(request, { reason: loneSurrogateText })],
      ['lone surrogate', `${run}/memory`, { key: 'key', value: { [loneSurrogateText]: 1 } }],
      ['lone surrogate', `${run}/messages`, { to: 'operator', payload: [[loneSurrogateText]] }],
      ['UTF-8', '/runs', Buffer.from('{"team":"ops","goal":"\xff"}', 'latin1')],
      ['nested', `${run}/memory`, `{"key":"key","value":${'['.repeat(100_000)}${']'.repeat(100_000)}}`],
      ['percent-encoded', '/runs/%ED%A0%80'],
      ['percent-encoded', '/runs?team=%FF'],
      ['1000 bytes', `/runs/${encodeURIComponent('語'.repeat(400))}`],
    ]
    for (const [cause, path, body] of cases)
      expect(await send(path, body)).toMatchObject({ http: 400, error: { message: expect.stringContaining(cause) } })
    expect(await handle.approvals()).toHaveLength(1)
  })

  test('never get a 5xx, whichever parameter contains the ill-formed string', async () => {
    const { request, send, run } = await startGatedRun()
    const fragment = fc.constantFrom(
      '\0',
      '\ud800',
      '%',
      '..',
      '/',
      "'",
      '\n',
      '\uffff',
      '-1',
      'namespace',
      '__proto__',
    )
    const oddText = fc.array(fragment, { minLength: 1, maxLength: 2 }).map((fragments) => fragments.join(''))
    const encode = (text) => encodeURIComponent(text.toWellFormed())
    const buildRequest = fc.constantFrom<(text: string) => [string, unknown?]>(
      (text) => [`/runs/x${encode(text)}`],
      ...['team', 'status', 'cursor', 'limit'].map((name) => (text): [string] => [`/runs?${name}=${encode(text)}`]),
      ...['state?at', 'evidence?of'].map((path) => (text): [string] => [`${run}/${path}=${encode(text)}`]),
      (text) => ['/runs', { ...REFUND, runId: text }],
      (text) => ['/runs', { ...REFUND, team: text }],
      (text) => ['/runs', { ...REFUND, metadata: { [text]: text } }],
      (text) => [`${run}/decisions`, buildApproval({ ...request, id: text })],
      (text) => [`${run}/messages`, { to: text, payload: text }],
      (text) => [`${run}/memory`, { key: text, value: text }],
    )
    await fc.assert(
      fc.asyncProperty(buildRequest, oddText, async (build, text) => {
        expect((await send(...build(text))).http).toBeLessThan(500)
      }),
      { seed: 28, numRuns: 120, endOnFailure: true },
    )
  })
})
