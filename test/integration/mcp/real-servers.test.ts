import { spawn } from 'node:child_process'
import { once } from 'node:events'
import { readFileSync } from 'node:fs'
import { join } from 'node:path'
import { validate } from '../../../dist/activities/tools/schema'
import { CANARY, cleanups, connect, createTempDirectory, resolveServerPath } from '../../support/mcp/servers'

const command = process.execPath

test('server-everything works over stdio, in a minimal environment', async () => {
  process.env.WORKER_KEY = 'for-the-worker-only'
  cleanups.push(() => delete process.env.WORKER_KEY)
  const { tools, findTool, call } = await connect({
    command,
    args: [resolveServerPath('everything')],
    env: { TOKEN: CANARY },
    namePrefix: 'all',
    sessions: 'stateless',
  })
  expect(tools.filter((each) => each.readOnly || each.idempotent || !each.consequential)).toEqual([])
  expect(findTool('all_simulate-research-query')).toBeUndefined()
  expect(await call('all_echo', { message: 'hi' })).toEqual({ data: 'Echo: hi' })
  expect(await validate(findTool('all_get-sum').inputSchema, { a: '1' })).toEqual({
    validationError: "must have required property 'b'\nmust be number (at a)",
  })
  expect((await call('all_get-tiny-image')).modelOutput).toContainEqual({
    type: 'image',
    source: { type: 'base64', media_type: 'image/png', data: expect.stringMatching(/^iVBOR/) },
  })
  const weather = await call('all_get-structured-content', { location: 'Chicago' })
  expect(weather.data).toHaveProperty('temperature')
  expect(JSON.parse(weather.modelOutput)).toEqual(weather.data)

  const env = JSON.parse((await call('all_get-env')).data)
  expect([env.TOKEN, env.WORKER_KEY, env.PATH]).toEqual([CANARY, undefined, process.env.PATH])
  expect(findTool('all_get-env').secrets).toEqual([CANARY])
})

test('server-everything works over HTTP until it exits, which ends a call immediately', async () => {
  const server = spawn(command, [
    '-r',
    join(__dirname, '../../support/mcp/listen-on-loopback.js'),
    resolveServerPath('everything'),
    'streamableHttp',
  ])
  const exited = once(server, 'exit')
  cleanups.push(() => server.kill('SIGKILL') && exited)
  const port = await new Promise((resolve) => server.stdout.on('data', (data) => /^\d+$/m.exec(data)?.forEach(resolve)))
  const { call } = await connect({ url: `http://127.0.0.1:${port}/mcp` })
  const long = call('trigger-long-running-operation', { duration: 50, steps: 1 }).catch((error) => error)
  expect((await call('get-sum', { a: 2, b: 3 })).data).toMatch(/is 5/)

  server.kill('SIGKILL')
  const killedAt = Date.now()
  expect((await long).code).toBe('OUTCOME_UNKNOWN')
  expect(Date.now() - killedAt).toBeLessThan(5000)
  await expect(call('echo', { message: 'hi' })).rejects.toMatchObject({ code: 'MCP_UNAVAILABLE' })
})

test("server-filesystem's annotations apply when trusted, unless the user overrides them", async () => {
  const cwd = createTempDirectory()
  const args = [resolveServerPath('filesystem'), '.']
  const { findTool, call } = await connect({ command, args, cwd, trustAnnotations: true, idempotent: ['search_files'] })
  expect(findTool('read_text_file')).toMatchObject({ readOnly: true, consequential: false })
  expect(findTool('write_file')).toMatchObject({ readOnly: false, idempotent: true, consequential: true })
  expect(findTool('edit_file')).toMatchObject({ readOnly: false, idempotent: false, consequential: true })
  expect(findTool('search_files')).toMatchObject({ readOnly: false, idempotent: true, consequential: true })

  const path = join(cwd, 'note.txt')
  await call('write_file', { path, content: 'Hello' })
  expect(readFileSync(path, 'utf8')).toBe('Hello')
  expect((await call('read_text_file', { path })).modelOutput).toBe('Hello')
  expect(await call('read_text_file', { path: join(cwd, 'absent') })).toMatchObject({ isError: true })
})
