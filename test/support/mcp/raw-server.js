// An MCP server that writes its JSON as text, so that it can send integers that JavaScript would round.
const { createInterface } = require('node:readline')

const RESULTS = {
  initialize: '{"protocolVersion":"2025-06-18","capabilities":{"tools":{}},"serverInfo":{"name":"raw","version":"1"}}',
  'tools/list':
    '{"tools":[{"name":"find","inputSchema":{"type":"object","properties":{"id":{"maximum":9223372036854775807}}}}]}',
  'tools/call':
    '{"content":[], "structuredContent":{"ids":[1234567890123456789,-9007199254740993,9007199254740991],"ratio":0.1234567890123456}}',
}

function formatResponse({ id, method }) {
  return id === undefined ? undefined : `{"jsonrpc":"2.0","id":${id},"result":${RESULTS[method]}}`
}

module.exports = { formatResponse }

if (require.main === module)
  createInterface(process.stdin).on('line', (line) => console.log(formatResponse(JSON.parse(line)) ?? ''))
