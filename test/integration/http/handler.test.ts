import { once } from 'node:events'
import type { Server } from 'node:http'
import { serve } from '@hono/node-server'
import { EventSourceParserStream } from 'eventsource-parser/stream'
import express from 'express'
import { Hono } from 'hono'
import { mount as mountInHono } from 'hono/mount'
import { createHandler, toNodeListener } from '../../../dist/http'
import { PERMISSIONS as permissions } from '../../../dist/http/access'
import { buildCall, collect, replyByTask, useEngine, waitForApprovals, waitUntil } from '../../support/harness'

const setUp = useEngine()
const servers: Server[] = []
afterEach(() => {
  for (const server of servers.splice(0)) server.close().closeAllConnections()
})

const GATED = { requireApproval: { tools: 'consequential' } }
const PAYS = replyByTask({ Pay: [[buildCall('pay', 'p')], { text: ['The ', 'bill ', 'is paid.'] }] })
const PAY = { team: 'ops', tasks: [{ title: 'Pay' }] }
const authorizeUser = ({ headers }) => headers.has('x-user') && { reviewer: { id: headers.get('x-user') }, permissions }

const MOUNTS = {
  Express: (handler) => express().use('/api', toNodeListener(handler)).listen(0, '127.0.0.1'),
  'Express, behind its JSON parser': (handler) =>
    express().use(express.json()).use('/api', toNodeListener(handler)).listen(0, '127.0.0.1'),
  Hono: (handler) => {
    const { fetch } = new Hono().all('/api/*', mountInHono(handler))
    return serve({ fetch, port: 0, hostname: '127.0.0.1', overrideGlobalObjects: false })
  },
}

async function mountHandler(mount, handler) {
  const server = mount(handler)
  servers.push(server)
  await once(server, 'listening')
  return createApi(fetch, `http://127.0.0.1:${server.address().port}/api`)
}

const createDirectApi = (handler, base = 'http://127.0.0.1') =>
  createApi((url, init) => handler(new Request(url, init)), base)

function createApi(send, base: string) {
  const sendRaw = (path: string, body?: unknown, headers = {}): Promise<Response> =>
    send(base + path, {
      method: body === undefined ? 'GET' : 'POST',
      body: typeof body === 'string' ? body : JSON.stringify(body),
      headers: { 'content-type': 'application/json', 'x-user': 'finance', ...headers },
    })
  return {
    sendRaw: sendRaw,
    async json(path: string, body?: unknown, headers = {}) {
      const response = await sendRaw(path, body, headers)
      return { http: response.status, ...((await response.json()) as any) }
    },
    async *events(runId: string, headers = {}) {
      const { body } = await sendRaw(`/runs/${encodeURIComponent(runId)}/events`, undefined, headers)
      for await (const { id, data } of body!
        .pipeThrough(new TextDecoderStream())
        .pipeThrough(new EventSourceParserStream()))
        yield { id, ...JSON.parse(data) }
    },
  }
}

const buildApproval = ({ id, requestHash }, extra = {}) => ({
  requestId: id,
  requestHash,
  decision: 'approve',
  ...extra,
})

test.each(Object.entries(MOUNTS))(
  'in %s, a run can be started, followed across a reconnect and approved',
  async (name, mount) => {
    const t = await setUp(PAYS)
    const { fermata } = t.createLocalTeam(GATED)
    if (name === 'Hono') await t.startWorker({ team: GATED })
    const api = await mountHandler(
      mount,
      createHandler(name === 'Hono' ? t.createClient() : fermata, { authorize: authorizeUser, teams: ['ops'] }),
    )
    const runId = `bills/${name} 100%?`
    const path = `/runs/${encodeURIComponent(runId)}`
    expect(await api.json('/runs', { ...PAY, runId, stream: true })).toEqual({ http: 201, runId })

    const before: any[] = []
    for await (const event of api.events(runId)) if (before.push(event) && event.type === 'approval_pending') break
    expect((await api.json(`${path}/result`)).error.code).toBe('RUN_NOT_ENDED')
    const [request] = (await api.json(`${path}/approvals`)).approvals
    expect((await api.json(`${path}/decisions`, buildApproval(request))).outcome).toMatch(/applied|queued/)
    const after = await collect(api.events(runId, { 'last-event-id': before.at(-1).id }))

    const listLifecycleTypes = (events) => events.filter(({ type }) => type !== 'text').map(({ type }) => type)
    expect(listLifecycleTypes([...before, ...after])).toEqual(listLifecycleTypes(await collect(api.events(runId))))
    expect(after.map(({ text = '' }) => text).join('')).toBe('The bill is paid.')
    expect((await api.sendRaw(`${path}/events?after=${after.at(-1).id}`)).status).toBe(204)
    expect(await api.json(`${path}/result`)).toMatchObject({
      success: true,
      taskResults: { 'task-1': { output: 'The bill is paid.' } },
      approvalDecisions: [{ reviewer: { id: 'finance' } }],
    })
    expect(t.listEffectIds()).toEqual(['p'])
  },
)

test('every route calls authorize, and a denial does not reveal whether the run exists', async () => {
  const t = await setUp(PAYS)
  const { fermata, team } = t.createLocalTeam(GATED)
  const handle = await fermata.startTasks(team, PAY.tasks, { metadata: { owner: 'sales' } })
  const [request] = await waitForApprovals(handle)
  const authorize = jest.fn((_request, _action) => false)
  const getRun = jest.spyOn(fermata, 'getRun')
  const api = createDirectApi(createHandler(fermata, { authorize, page: true, teams: ['ops'] }))
  const reads = ['', '/events', '/approvals', '/result', '/view', '/evidence', '/state', '/memory']
  const listRunRoutes = (id) => [
    ...reads.map((path) => [`/runs/${id}${path}`]),
    ...['cancel', 'pause', 'resume'].map((action) => [`/runs/${id}/${action}`, {}]),
    [`/runs/${id}/messages`, { to: 'operator', payload: 'Stop.' }],
    [`/runs/${id}/memory`, { key: 'limit', value: 1 }],
    [`/runs/${id}/decisions`, buildApproval(request)],
  ]
  for (const [path, body] of [
    ['/'],
    ['/session'],
    ['/runs'],
    ['/approvals'],
    ['/runs', PAY],
    ...listRunRoutes('none'),
    ...listRunRoutes(handle.id),
  ])
    expect([path, await api.json(path, body)]).toMatchObject([path, { http: 403, error: { code: 'FORBIDDEN' } }])

  expect(getRun).not.toHaveBeenCalled()

  authorize.mockImplementation((_request, { action }) => action === 'read')
  expect((await api.json(`/runs/${handle.id}/decisions`, buildApproval(request))).http).toBe(403)
  expect(authorize.mock.lastCall![1]).toMatchObject({
    action: 'decide',
    runId: handle.id,
    team: 'ops',
    metadata: { owner: 'sales' },
    decision: { decision: 'approve' },
    approval: { toolName: 'pay', content: { input: { id: 'p' } } },
  })
  expect([(await handle.approvals()).length, (await handle.status()).state === 'cancelled', t.listEffectIds()]).toEqual(
    [1, false, []],
  )
})

test('users see only the runs and content that authorize grants them', async () => {
  const t = await setUp(PAYS)
  const authorize = ({ headers }, { action, runId, metadata }) => {
    const owner = headers.get('x-user')
    if (action === 'start' || (action === 'list' && headers.has('x-narrow')))
      return { permissions, metadata: { owner } }
    return (
      (!runId || metadata?.owner === owner) && {
        reviewer: { id: owner },
        permissions,
        includeContent: headers.has('x-content'),
      }
    )
  }
  const api = createDirectApi(createHandler(t.createLocalTeam(GATED).fermata, { authorize, teams: ['ops'] } as any))
  const { runId } = await api.json('/runs', { ...PAY, stream: true, metadata: { owner: 'legal' } })
  const [request] = await waitUntil(
    async () => (await api.json('/approvals')).approvals.length && (await api.json('/approvals')).approvals,
  )
  const legal = { 'x-user': 'legal' }
  const other = await api.json('/runs', { team: 'ops', tasks: [{ title: 'Rest' }] }, { 'x-user': 'sales' })
  await waitUntil(
    async () => (await api.json('/runs', undefined, { 'x-user': 'sales' })).runs[0]?.runId === other.runId,
  )
  expect((await api.json('/runs')).runs).toMatchObject([{ runId }])
  expect((await api.json('/runs?limit=1', undefined, { 'x-narrow': '1' })).runs).toMatchObject([{ runId }])
  expect((await api.json('/runs', undefined, legal)).runs).toEqual([])
  expect(await api.json('/approvals', undefined, legal)).toMatchObject({ approvals: [], total: 0 })
  expect((await api.json(`/runs/${runId}/decisions`, buildApproval(request), legal)).http).toBe(403)

  await api.json(`/runs/${runId}/decisions`, buildApproval(request))
  const readAllResponses = async (headers) =>
    JSON.stringify([
      await collect(api.events(runId, headers)),
      await api.json(`/runs/${runId}/result`, undefined, headers),
    ])
  expect(await readAllResponses({})).not.toMatch(/p done|# Task/)
  expect(await readAllResponses({ 'x-content': '1' })).toMatch(/"tool_result".*p done.*# Task/)
})

test('the grant for a list also filters the inbox', async () => {
  const { fermata, team } = (await setUp(PAYS)).createLocalTeam(GATED)
  const handle = await fermata.startTasks(team, PAY.tasks, { metadata: { owner: 'audit' } })
  const api = createDirectApi(
    createHandler(fermata, { authorize: ({ headers }) => ({ metadata: { owner: headers.get('x-user')! } }) }),
  )
  await waitUntil(async () => (await api.json('/approvals', undefined, { 'x-user': 'audit' })).total === 1)
  expect(await api.json('/approvals', undefined, { 'x-user': 'stores' })).toMatchObject({ approvals: [], total: 0 })
  await handle.cancel()
})

test("a deleted run and a new run with its id expose nothing to each other's owners", async () => {
  const { fermata, team } = (await setUp(PAYS)).createLocalTeam(GATED)
  const authorize = ({ headers }, { metadata }) => metadata?.owner === headers.get('x-user')
  const api = createDirectApi(createHandler(fermata, { authorize } as any))
  const first = await fermata.startTasks(team, PAY.tasks, { runId: 'twice', metadata: { owner: 'finance' } })
  await waitForApprovals(first)
  expect((await api.json('/runs/twice')).tasks).toMatchObject([{ title: 'Pay' }])
  await first.cancel()
  await first.result()
  await fermata.deleteRun('twice')
  await waitUntil(async () => (await fermata.queryRuns({ runId: 'twice' })).runs.length === 0)

  await fermata.runTasks(team, [{ title: 'Rest' }], { runId: 'twice', metadata: { owner: 'legal' } })
  expect((await api.json('/runs/twice')).http).toBe(403)
  expect((await api.json('/runs/twice', undefined, { 'x-user': 'legal' })).tasks).toMatchObject([{ title: 'Rest' }])
})

test("a run that plain Temporal started is authorized by its input's team and metadata", async () => {
  const client = (await setUp(PAYS)).createClient()
  const args = [{ ...PAY, metadata: { owner: 'plain' } }]
  const { workflow } = (await (client as any).connection.get()).client
  const started = await workflow.start('teamRun', { workflowId: 'plain', taskQueue: 'nobody', args })
  const authorize = ({ headers }, { action, team, metadata }) =>
    action === 'list' || (team === 'ops' && metadata?.owner === headers.get('x-user'))
  const api = createDirectApi(createHandler(client, { authorize } as any))
  const owner = { 'x-user': 'plain' }
  expect([(await api.json('/runs/plain')).http, (await api.json('/runs/plain', undefined, owner)).http]).toEqual([
    403, 200,
  ])
  expect(await waitUntil(async () => (await api.json('/runs', undefined, owner)).runs[0])).toMatchObject({
    runId: 'plain',
  })
  await started.terminate()
})

test('invalid requests are rejected with their cause and have no effect', async () => {
  const t = await setUp(PAYS)
  const { fermata, team } = t.createLocalTeam(GATED)
  const handle = await fermata.startTasks(team, PAY.tasks)
  const [request] = await waitForApprovals(handle)
  const api = await mountHandler(
    MOUNTS.Express,
    createHandler(fermata, { authorize: authorizeUser, teams: ['ops'], maxBodyBytes: 1000 }),
  )
  const run = `/runs/${handle.id}`
  const cases: [number, string, string, unknown?, object?][] = [
    [400, 'INVALID_INPUT', '/runs', '{'],
    [400, 'INVALID_INPUT', '/runs', []],
    [400, 'INVALID_INPUT', '/runs', { team: 'ops' }],
    [400, 'INVALID_INPUT', '/runs', { ...PAY, abortSignal: {} }],
    [400, 'INVALID_INPUT', '/runs', { ...PAY, goal: 'Both.' }],
    [400, 'INVALID_INPUT', '/runs', { ...PAY, runId: `fermata-chunk/${handle.id}/0` }],
    [400, 'INVALID_INPUT', '/runs', { ...PAY, runId: `fermata-observer/${handle.id}/0.1` }],
    [400, 'INVALID_INPUT', '/runs', { ...PAY, metadata: { eval_id: 'mine' } }],
    ...['reused', 'inherited', 'fixedPlan', 'forkedFrom', 'memory', 'priority'].map((key): any => [
      400,
      'INVALID_INPUT',
      '/runs',
      { ...PAY, [key]: {} },
    ]),
    [400, 'INVALID_TASK', '/runs', { ...PAY, tasks: [{ title: 'Pay', verify: { judges: [{ name: 'mine' }] } }] }],
    [400, 'INVALID_RECIPIENT', `${run}/messages`, { to: 'nobody', payload: 'Hello.' }],
    [400, 'UNKNOWN_TEAM', '/runs', { ...PAY, team: 'other' }],
    [400, 'INVALID_INPUT', '/runs?limit=501'],
    [400, 'INVALID_CURSOR', `${run}/events?after=soon`],
    [400, 'INVALID_DECISION', `${run}/decisions`, buildApproval(request, { reviewer: { id: 'legal' } })],
    [400, 'INVALID_DECISION', `${run}/decisions`, buildApproval(request, { decision: 'maybe' })],
    [403, 'FOREIGN_ORIGIN', `${run}/decisions`, buildApproval(request), { origin: 'http://other.test' }],
    [404, 'RUN_NOT_FOUND', '/runs/none'],
    [404, 'NOT_FOUND', '/'],
    [409, 'RUN_ID_CONFLICT', '/runs', { team: 'ops', goal: 'Other.', runId: handle.id }],
    [413, 'BODY_TOO_LARGE', '/runs', { team: 'ops', goal: 'x'.repeat(1000) }],
    [415, 'NOT_JSON', `${run}/cancel`, {}, { 'content-type': 'text/plain' }],
  ]
  for (const [http, code, path, body, headers] of cases)
    expect([path, await api.json(path, body, headers)]).toMatchObject([path, { http, error: { code } }])
  expect((await api.json(`${run}/decisions`, buildApproval({ ...request, requestHash: 'other' }))).outcome).toBe(
    'stale',
  )

  const anonymous = createDirectApi(createHandler(fermata, { authorize: () => ({ permissions }), maxBodyBytes: 1000 }))
  expect((await anonymous.json(`${run}/decisions`, buildApproval(request))).error.message).toContain('no reviewer')
  expect((await anonymous.json('/runs', PAY)).error.code).toBe('UNKNOWN_TEAM')
  // This request has no Content-Length, so its bytes are counted.
  expect((await anonymous.json('/runs', ' '.repeat(1001))).http).toBe(413)
  expect(await handle.approvals()).toHaveLength(1)

  expect((await api.json(`${run}/cancel`, {})).http).toBe(202)
  expect([(await handle.result()).status.code, t.listEffectIds()]).toEqual(['cancelled', []])
})

test('a run can be steered over HTTP', async () => {
  const t = await setUp(PAYS)
  const { fermata, team } = t.createLocalTeam({ ...GATED, sharedMemory: true })
  const handle = await fermata.startTasks(team, PAY.tasks)
  const [request] = await waitForApprovals(handle)
  const authorize = ({ headers }) => ({
    reviewer: { id: 'finance' },
    permissions,
    includeContent: !headers.has('x-guest'),
  })
  const api = createDirectApi(createHandler(fermata, { authorize }), `http://127.0.0.1/runs/${handle.id}`)
  await api.json('/pause', {})
  await waitUntil(async () => (await api.json('')).paused)
  await api.json('/messages', { to: 'task-1', payload: 'Ask for a receipt.' })
  await api.json('/memory', { key: 'limit', value: 40 })
  await api.json('/decisions', buildApproval(request))
  await api.json('/resume', {})

  expect((await handle.result()).success).toBe(true)
  expect(t.model.requests.at(-1)!.lastUser).toContain('Ask for a receipt.')
  expect((await api.json('/memory')).memory).toMatchObject({ limit: 40 })
  expect(await api.json('/state?at=1')).toMatchObject({ memory: {}, messages: [{ payload: 'Ask for a receipt.' }] })
  expect((await api.json('/memory', undefined, { 'x-guest': '1' })).http).toBe(403)
  expect(await api.json('/pause', {})).toMatchObject({ http: 409, error: { code: 'RUN_ENDED' } })
})

test('a failing authorize denies the request and reports the cause only on the server', async () => {
  const client = (await setUp(PAYS)).createClient()
  for (const options of [undefined, {}, { authorize: true }, { authorize: authorizeUser, origins: ['*'] }])
    expect(() => createHandler(client, options as any)).toThrow(
      /createHandler is not valid\. (authorize|origins\[0\]): Expected/,
    )

  const faults = [
    () => Promise.reject(new Error('private detail')),
    () => new Response(null, { status: 401 }),
    () => ({ ok: false }),
    () => 'no',
    () => ({ permissions: 'decide' }),
    () => ({ permissions: ['approve'] }),
    () => ({ includeContent: 'false' }),
  ]
  for (const authorize of faults) {
    const onError = jest.fn()
    const answer = await createDirectApi(createHandler(client, { authorize, onError } as any)).json('/runs')
    expect([answer.http, JSON.stringify(answer).includes('private'), onError.mock.calls.length]).toEqual([
      500,
      false,
      1,
    ])
  }
})

test('the handler respects its base path and allowed origins', async () => {
  const origin = 'http://app.test'
  const handler = createHandler((await setUp(PAYS)).createClient(), {
    authorize: authorizeUser,
    page: true,
    basePath: '/api/agents',
    origins: [origin],
  })
  const api = createDirectApi(handler, 'http://127.0.0.1/api/agents')
  for (const root of ['', '/']) expect(await (await api.sendRaw(root)).text()).toMatch(/^<!doctype html>/)
  const { status, headers } = await api.sendRaw('/session', undefined, { origin })
  expect([status, headers.get('access-control-allow-origin'), headers.get('cache-control')]).toEqual([
    200,
    origin,
    'no-store',
  ])
  const preflight = { method: 'OPTIONS', headers: { origin, 'access-control-request-method': 'POST' } }
  expect((await handler(new Request('http://127.0.0.1/api/agents/runs', preflight))).status).toBe(204)
})
