import { spawn } from 'node:child_process'
import { once } from 'node:events'
import { waitUntil } from '../../support/harness'
import { CANARY, cleanups, connect, createStdioNotebook, isAlive, startHttpNotebook } from '../../support/mcp/servers'

const LOSS_NOTICE = expect.stringMatching(/session was lost.*\nempty$/)
const LOSS_ERROR = { isError: true, data: expect.stringMatching(/not sent.*session.*was lost/) }
const [A, B, C] = ['a', 'b', 'c'].map((runId) => ({ runId }))

test('a call during which the server exits is not repeated on the replacement process', async () => {
  const server = createStdioNotebook()
  const { call, disconnect } = await connect({ ...server.options, env: { TOKEN: CANARY } })
  await call('set', { value: 'one' })
  await expect(call('die')).rejects.toMatchObject({
    code: 'OUTCOME_UNKNOWN',
    message: expect.stringMatching(/exit code 3.*Giving up on \[redacted]/),
  })
  expect(await call('get')).toEqual(LOSS_ERROR)
  const later = await Promise.all([call('get'), call('get')])
  expect(later).toEqual([{ data: 'empty', modelOutput: LOSS_NOTICE }, { data: 'empty' }])
  expect((await call('get', {}, { taskId: 'task-2' })).modelOutput).toEqual(LOSS_NOTICE)
  expect(server.events()).toEqual(['start', 'set', 'die', 'start', 'get', 'get', 'get'])
  expect(server.listLivePids()).toHaveLength(1)

  await disconnect()
  expect(server.listLivePids()).toEqual([])
  await expect(call('get')).rejects.toThrow('disconnected')
})

test('a timeout ends the session with an unknown outcome, or an error for a read-only tool', async () => {
  const server = await startHttpNotebook()
  const options = { ...server.options, requestTimeoutMs: 2000 }
  const [writer, reader] = [await connect(options), await connect({ ...options, readOnly: ['hang'] })]
  const [thrown, result] = await Promise.all([writer.call('hang').catch((error) => error), reader.call('hang')])
  expect(thrown.code).toBe('OUTCOME_UNKNOWN')
  expect(result).toEqual({ data: expect.stringContaining('requestTimeoutMs is 2000'), isError: true })
  expect([server.calls, server.sessions.size]).toEqual([['hang', 'hang'], 0])
  expect((await writer.call('get')).modelOutput).toEqual(LOSS_NOTICE)
})

test('each run has its own session, and the least recently used is evicted', async () => {
  const server = await startHttpNotebook()
  const { call, disconnect } = await connect({ ...server.options, maxSessions: 2 })
  await Promise.all([call('set', { value: 'of a' }, A), call('set', { value: 'of b' }, B)])
  expect([await call('get', {}, B), await call('get', {}, A)]).toEqual([{ data: 'of b' }, { data: 'of a' }])

  expect((await call('get', {}, C)).data).toBe('empty')
  expect(await call('get', {}, A)).toEqual({ data: 'of a' })
  expect(await call('get', {}, B)).toEqual(LOSS_ERROR)
  expect((await call('get', {}, B)).data).toBe('empty')
  expect(server.sessions.size).toBe(2)
  await disconnect()
  expect(server.sessions.size).toBe(0)
})

test('a run that waits for a free session can be cancelled', async () => {
  const server = await startHttpNotebook()
  const { call } = await connect({ ...server.options, maxSessions: 1 })
  const order: string[] = []
  const calls = [
    call('slow', {}, A),
    call('get', {}, B),
    call('pid', {}, { ...C, abortSignal: AbortSignal.timeout(1) }),
  ]
  await Promise.all(
    calls.map((each) =>
      each
        .then(
          ({ data }) => data,
          ({ name }) => name,
        )
        .then((end) => order.push(end)),
    ),
  )
  expect(order).toEqual(['AbortError', 'late', 'empty'])
  expect(server.calls).toEqual(['slow', 'get'])
})

test('a shared session survives the cancellation of one of its runs', async () => {
  const server = await startHttpNotebook()
  const { call } = await connect({ ...server.options, sessions: 'shared' })
  await call('set', { value: 'of a' }, A)
  const controller = new AbortController()
  const hanging = call('hang', {}, { ...A, abortSignal: controller.signal })
  await waitUntil(() => server.calls.includes('hang'))
  controller.abort()
  await expect(hanging).rejects.toMatchObject({ code: 'OUTCOME_UNKNOWN' })
  expect((await call('get', {}, B)).data).toBe('of a')
})

test('an expired HTTP session is replaced, and a 5xx is an unknown outcome', async () => {
  const server = await startHttpNotebook()
  const { call } = await connect(server.options)
  await call('set', { value: 'one' })
  server.sessions.clear()
  expect(await call('get')).toEqual(LOSS_ERROR)
  expect((await call('get')).data).toBe('empty')
  expect(server.calls).toEqual(['set', 'get'])

  server.refuseWith = 429
  expect(await call('get')).toMatchObject({ isError: true })
  server.refuseWith = 502
  await expect(call('get')).rejects.toMatchObject({ code: 'OUTCOME_UNKNOWN' })
})

test('a server that ignores SIGTERM exits with its child when the worker is killed', async () => {
  const script = `
    require('../../../dist/activities/tools/mcp/connect').connectMCPTools(JSON.parse(process.argv[1]))
      .then(({ tools }) => tools.find(({ name }) => name === 'dig_in').execute({}, { abortSignal: AbortSignal.any([]) }))
      .then(({ data }) => console.log(data))`
  const worker = spawn(process.execPath, ['-e', script, JSON.stringify(createStdioNotebook().options)], {
    cwd: __dirname,
  })
  cleanups.push(() => worker.kill('SIGKILL'))
  const pids = String(await once(worker.stdout, 'data'))
    .split(' ')
    .map(Number)
  expect(pids.map(isAlive)).toEqual([true, true])
  worker.kill('SIGKILL')
  await waitUntil(() => !pids.some(isAlive), 5000)
})
