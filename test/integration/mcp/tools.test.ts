import { execFileSync } from 'node:child_process'
import { connectMCPTools } from '../../../dist'
import { validate } from '../../../dist/activities/tools/schema'
import { ODD_NAMES } from '../../support/mcp/notebook-server'
import { CANARY, connect, createStdioNotebook, startHttpNotebook } from '../../support/mcp/servers'

const connectStateless = async () => connect({ ...(await startHttpNotebook()).options, sessions: 'stateless' })

test('the tools of every page get valid, distinct names', async () => {
  const { tools, call } = await connectStateless()
  const names = tools.map(({ name }) => name)
  expect(new Set(names).size).toBe(19)
  for (const name of names) expect(name).toMatch(/^[A-Za-z_][\w-]{0,63}$/)
  expect(names).toEqual(expect.arrayContaining(['files_read', 'a_b']))
  const reached = await Promise.all(names.slice(9, 17).map(async (name) => (await call(name)).data))
  expect(reached).toEqual(ODD_NAMES)
})

test('input is validated as JSON Schema 2020-12 unless the schema is invalid', async () => {
  const { findTool } = await connectStateless()
  expect(await validate(findTool('pair').inputSchema, { pair: ['a', 1] })).toEqual({ value: { pair: ['a', 1] } })
  expect(await validate(findTool('pair').inputSchema, { pair: ['a', 'b'], more: 1 })).toEqual({
    validationError: 'must NOT have additional properties: "more"\nmust be number (at pair.1)',
  })
  expect(await validate(findTool('broken').inputSchema, { a: 1 })).toEqual({ value: { a: 1 } })
})

test('content is converted to non-empty parts that every model accepts', async () => {
  const { call } = await connectStateless()
  const content = [
    { type: 'text', text: '' },
    { type: 'resource', resource: { uri: 'demo://a/b.pdf', mimeType: 'application/pdf', blob: 'JVBE' } },
    { type: 'resource', resource: { uri: 'demo://c', mimeType: 'text/plain', blob: btoa('Words') } },
    { type: 'audio', mimeType: 'audio/wav', data: 'AAAA' },
    { type: 'resource_link', name: 'd', uri: 'demo://d' },
  ]
  expect((await call('reply', { content })).modelOutput).toEqual([
    { type: 'file', filename: 'b.pdf', source: { type: 'base64', media_type: 'application/pdf', data: 'JVBE' } },
    { type: 'text', text: 'Resource demo://c:\nWords' },
    { type: 'text', text: expect.stringContaining('3 bytes of audio/wav') },
    { type: 'text', text: 'Resource "d" at demo://d' },
  ])
  expect((await call('reply', { content: [] })).modelOutput).toBe('The tool returned nothing.')
  expect(await call('reply', { structuredContent: { a: 1 } })).toEqual({ data: { a: 1 }, modelOutput: '{"a":1}' })
  expect(await call('refuse')).toEqual({ data: expect.stringContaining('Not today'), isError: true })
})

test('a misspelt declaration is rejected without leaving a process', async () => {
  const server = createStdioNotebook()
  await expect(connectMCPTools({ ...server.options, readOnly: ['gett'] })).rejects.toThrow(
    /"readOnly" names "gett".*"get"/,
  )
  expect(server.listLivePids()).toEqual([])
})

test.each([
  [{}, /Give a "command"/],
  [{ command: 'x', readonly: [] }, /readonly/],
  [{ url: 'http://127.0.0.1:1', type: 'sse' }, /streamable HTTP/],
  [{ url: `http://me:${CANARY}@127.0.0.1:1` }, /Put credentials in "headers"/],
  [{ url: 'http://127.0.0.1:1', headers: { key: `${CANARY}\n` } }, /one line/],
  [{ command: 'no-such-mcp-server' }, /not on PATH/],
  [
    { command: 'sh', args: ['-c', 'read line; echo "bad $A $B" >&2; exit 7'], env: { A: CANARY, B: 'pin' } },
    /code 7.*bad \[redacted] \[redacted]/,
  ],
  [{ command: 'sleep', args: ['30'], requestTimeoutMs: 100 }, /requestTimeoutMs is 100/],
])('a connection error gives the cause and no secret (%#)', async (options, expected) => {
  const { message } = await connectMCPTools(options as any).catch((error) => error)
  expect(message).toMatch(expected)
  expect(message).not.toContain(CANARY)
})

test('a token that a 401 echoes is masked', async () => {
  const { url } = (await startHttpNotebook()).options
  await expect(connectMCPTools({ url, headers: { Authorization: 'Bearer stale' } })).rejects.toThrow(
    'No entry for [redacted] (HTTP 401)',
  )
})

test('without the SDK, only connecting fails, with the package to install', () => {
  const script = `
    const Module = require('node:module'), load = Module._load
    Module._load = (name, ...rest) => load(name.replace('@modelcontextprotocol', '@absent'), ...rest)
    require('../../../dist').connectMCPTools({ command: 'x' }).catch((error) => console.log(error.message))`
  expect(String(execFileSync(process.execPath, ['-e', script], { cwd: __dirname }))).toContain(
    'npm install @modelcontextprotocol/sdk',
  )
})
