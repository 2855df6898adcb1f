import { createServer, type IncomingMessage, type ServerResponse } from 'node:http'
import type { AddressInfo } from 'node:net'
import { buffer } from 'node:stream/consumers'
import { setTimeout as sleep } from 'node:timers/promises'
import { anthropic } from './model-server/anthropic'
import { bedrock } from './model-server/bedrock'
import { chat } from './model-server/chat'
import { gemini } from './model-server/gemini'
import { responses } from './model-server/responses'
import { checkConversation, InvalidRequestError } from './model-server/rules'
import type { ErrorReply, Reply, Respond, ServerRequest, Turn, WireProtocol } from './model-server/types'

export type { ErrorReply, Reply, Respond, ScriptedCall, ServerRequest } from './model-server/types'

export interface ModelServer {
  url: string
  baseURL: string
  /** The requests that passed the checks and reached `respond`. */
  requests: ServerRequest[]
  /** The reason for each request that got a 400. */
  refusals: string[]
  close(): Promise<void>
}

const WIRE_PROTOCOLS: WireProtocol[] = [chat, responses, anthropic, gemini, bedrock]

function parseRequest(wire: WireProtocol, incoming: IncomingMessage, body: any, closed: Promise<void>): ServerRequest {
  const path = incoming.url!
  const { turns, ...parsed } = wire.parse(body, path)
  checkConversation(turns, parsed.tools)
  const userTurns = turns.filter((turn) => turn.role === 'user' && turn.text)
  const isReply = (turn: Turn) => turn.role === 'assistant'
  return {
    ...parsed,
    protocol: wire.protocol,
    prompt: userTurns[0]?.text ?? '',
    lastUser: userTurns.at(-1)?.text ?? '',
    turn: turns.filter(isReply).length,
    results: turns.slice(turns.findLastIndex(isReply) + 1).flatMap((turn) => turn.results),
    path,
    body,
    headers: incoming.headers,
    closed,
  }
}

function sendError(response: ServerResponse, wire: WireProtocol, { status, error, headers, body }: ErrorReply): void {
  const detail = typeof error === 'object' ? error : { message: error ?? `Scripted ${status}` }
  response.writeHead(status, { 'content-type': 'application/json', ...headers })
  response.end(typeof body === 'string' ? body : JSON.stringify(body ?? wire.errorBody(detail)))
}

async function sendReply(
  response: ServerResponse,
  wire: WireProtocol,
  reply: Reply,
  request: ServerRequest,
): Promise<void> {
  const calls = (reply.calls ?? []).map((call, index) => ({
    ...call,
    id: call.id ?? `call_${request.turn}_${index}`,
    rawArguments: call.rawArguments ?? JSON.stringify(call.input ?? {}),
  }))
  const usage = reply.usage === null ? null : { input_tokens: 10, output_tokens: 5, ...reply.usage }
  const chunks = [reply.text ?? []].flat().filter(Boolean)
  const { content, ending } = wire.stream({ ...reply, chunks, calls, usage, stop: reply.stop ?? 'end' })
  const events = reply.events ?? (reply.fault ? content : [...content, ...ending])
  if (reply.fault === 'error-event') events.push(wire.errorEvent)

  response.writeHead(200, { 'content-type': wire.contentType ?? 'text/event-stream', ...reply.headers })
  if (reply.fault === 'stall') response.flushHeaders()
  for (const event of events) {
    if (response.destroyed) return
    response.write(wire.encodeEvent(event))
    if (reply.chunkDelayMs) await sleep(reply.chunkDelayMs, undefined, { ref: false })
  }
  if (reply.fault === 'drop') response.write('', () => response.destroy())
  else if (reply.fault !== 'stall') response.end()
}

/** Starts a local server that implements each provider's protocol, and rejects what the provider would reject. */
export async function startModelServer(respond: Respond): Promise<ModelServer> {
  const requests: ServerRequest[] = []
  const refusals: string[] = []

  async function handleRequest(incoming: IncomingMessage, response: ServerResponse): Promise<void> {
    const closed = new Promise<void>((resolve) => response.once('close', resolve))
    const wire = WIRE_PROTOCOLS.find(({ path }) => path.test(incoming.url!))
    if (!wire) return sendError(response, chat, { status: 404, error: `No route ${incoming.url}` })
    try {
      const request = parseRequest(wire, incoming, JSON.parse(String(await buffer(incoming))), closed)
      requests.push(request)
      const answer = await respond(request)
      const reply = typeof answer === 'string' ? { text: answer } : answer
      if (reply.delayMs) await Promise.race([sleep(reply.delayMs, undefined, { ref: false }), closed])
      if ('status' in reply) sendError(response, wire, reply)
      else await sendReply(response, wire, reply, request)
    } catch (error) {
      // A script that throws also gets a 400, so that the test fails at once rather than retrying.
      const message = error instanceof InvalidRequestError ? error.message : `The model server threw: ${error}`
      refusals.push(message)
      if (response.headersSent) response.destroy()
      else sendError(response, wire, { status: 400, error: { type: 'invalid_request_error', message } })
    }
  }

  const server = createServer({ keepAliveTimeout: 60_000 }, handleRequest)
  await new Promise<void>((resolve) => server.listen(0, '127.0.0.1', resolve))
  const url = `http://127.0.0.1:${(server.address() as AddressInfo).port}`
  return {
    url,
    baseURL: `${url}/v1`,
    requests,
    refusals,
    close: () =>
      new Promise((resolve) => {
        server.close(() => resolve())
        server.closeAllConnections()
      }),
  }
}
