// A small MCP server that stores a value, exits or hangs on request, and lists two tools per page.
const { spawn } = require('node:child_process')
const { appendFileSync } = require('node:fs')
const { Server } = require('@modelcontextprotocol/sdk/server/index.js')
const { StdioServerTransport } = require('@modelcontextprotocol/sdk/server/stdio.js')
const { CallToolRequestSchema, ListToolsRequestSchema, McpError } = require('@modelcontextprotocol/sdk/types.js')

const ODD_NAMES = ['files/read', 'a.b', 'a/b', 'a_b', '9lives', '検索', `${'x'.repeat(70)}1`, `${'x'.repeat(70)}2`]
const SCHEMAS = {
  pair: {
    properties: { pair: { type: 'array', prefixItems: [{ type: 'string' }, { type: 'number' }], items: false } },
    additionalProperties: false,
  },
  broken: { properties: { a: { $ref: '#/nowhere' } } },
}

const buildTextResult = (value) => ({ content: [{ type: 'text', text: String(value) }] })

function createNotebookServer(onCall) {
  let storedValue = 'empty'
  const tools = {
    set: ({ value }) => {
      storedValue = value
      return buildTextResult('kept')
    },
    get: () => buildTextResult(storedValue),
    pid: () => buildTextResult(process.pid),
    reply: (result) => result,
    slow: () => new Promise((resolve) => setTimeout(resolve, 300, buildTextResult('late'))),
    hang: () => new Promise(() => {}),
    die: () => {
      console.error(`Giving up on ${process.env.TOKEN}`)
      process.exit(3)
    },
    refuse: ({ code = -32000, message = 'Not today' }) => Promise.reject(new McpError(code, message)),
    dig_in: () => {
      process.on('SIGTERM', () => {})
      setInterval(() => {}, 1000)
      return buildTextResult(`${process.pid} ${spawn('sleep', ['60']).pid}`)
    },
    ...Object.fromEntries([...ODD_NAMES, ...Object.keys(SCHEMAS)].map((name) => [name, () => buildTextResult(name)])),
  }
  const listed = Object.keys(tools).map((name) => ({ name, inputSchema: { type: 'object', ...SCHEMAS[name] } }))
  const server = new Server({ name: 'notebook', version: '1' }, { capabilities: { tools: {} } })
  server.setRequestHandler(ListToolsRequestSchema, ({ params }) => {
    const end = Number(params?.cursor ?? 0) + 2
    return { tools: listed.slice(end - 2, end), nextCursor: end < listed.length ? String(end) : undefined }
  })
  server.setRequestHandler(CallToolRequestSchema, ({ params }) => {
    onCall(params.name)
    return tools[params.name](params.arguments)
  })
  return server
}

module.exports = { createNotebookServer, ODD_NAMES }

if (require.main === module) {
  const log = (event) => appendFileSync(process.argv[2], `${process.pid} ${event}\n`)
  log('start')
  console.log('A banner that is not JSON')
  createNotebookServer(log).connect(new StdioServerTransport())
}
