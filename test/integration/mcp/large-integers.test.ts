import { once } from 'node:events'
import { createServer } from 'node:http'
import type { AddressInfo } from 'node:net'
import { json } from 'node:stream/consumers'
import { formatResponse } from '../../support/mcp/raw-server'
import { cleanups, connect } from '../../support/mcp/servers'

async function startHttpServer(contentType: string, formatBody: (message: string) => string) {
  const server = createServer(async (request, response) => {
    if (request.method !== 'POST') return response.writeHead(405).end()
    const message = formatResponse((await json(request)) as any)
    if (!message) return response.writeHead(202).end()
    return response.writeHead(200, { 'content-type': contentType }).end(formatBody(message))
  }).listen(0, '127.0.0.1')
  await once(server, 'listening')
  cleanups.push(() => server.close().closeAllConnections())
  return { url: `http://127.0.0.1:${(server.address() as AddressInfo).port}` }
}

const formatEvent = (message: string) =>
  `id: 1\r\nevent: message\r\ndata: ${message.replace(', ', ',\r\ndata: ')}\r\n\r\n`

test.each([
  ['stdio', async () => ({ command: process.execPath, args: [require.resolve('../../support/mcp/raw-server')] })],
  ['HTTP with JSON', () => startHttpServer('application/json', (message) => message)],
  ['HTTP with an event stream', () => startHttpServer('text/event-stream', formatEvent)],
])('over %s, a large integer keeps its digits in a result and stays a number in a schema', async (_, start) => {
  const { call, findTool } = await connect({ ...(await start()), sessions: 'stateless' })
  const data = { ids: ['1234567890123456789', '-9007199254740993', 9007199254740991], ratio: 0.1234567890123456 }
  expect(await call('find')).toEqual({ data, modelOutput: JSON.stringify(data) })
  expect(findTool('find').spec.inputSchema).toMatchObject({ properties: { id: { maximum: 2 ** 63 } } })
})
