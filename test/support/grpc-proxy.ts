// A fault-injecting proxy for unary gRPC calls, to put between a worker and a test's Temporal server.
import { once } from 'node:events'
import {
  type ClientHttp2Session,
  connect,
  constants,
  createServer,
  type IncomingHttpHeaders,
  type ServerHttp2Session,
  type ServerHttp2Stream,
} from 'node:http2'
import type { AddressInfo } from 'node:net'
import { buffer } from 'node:stream/consumers'
import { setTimeout as sleep } from 'node:timers/promises'
import { gunzipSync } from 'node:zlib'

const STATUS_CODES = { RESOURCE_EXHAUSTED: 8, UNAVAILABLE: 14 }
/** A gRPC message starts with a compression flag (1 byte) and its length (4 bytes). */
const PREFIX_LENGTH = 5

export interface GrpcRequest {
  /** The method name without its service, such as `RecordActivityTaskHeartbeat`. */
  method: string
  /** The protobuf message, decompressed. */
  body: Buffer
  /** Resolves when the server has answered the first copy of this request, or when the proxy has dropped it. */
  completed: Promise<void>
}

export interface GrpcAction {
  /** Delays delivery to the server. A delayed request is delivered even if its client has exited, unless it is a poll. */
  delayMs?: number
  /** Holds the request until this settles, before `delayMs` starts. A later request's `completed` reorders the two. */
  holdUntil?: Promise<unknown>
  /** Answers the client immediately with this status. The request is dropped unless `deliver` is true. */
  failWith?: keyof typeof STATUS_CODES
  deliver?: boolean
  /** Delivers the request, then replaces the server's response with UNAVAILABLE. */
  dropResponse?: boolean
  /** Delivers a second copy this long after the server has answered the first. */
  duplicateAfterMs?: number
}

export type GrpcInterceptor = (request: GrpcRequest) => GrpcAction | undefined | Promise<GrpcAction | undefined>

interface GrpcResponse {
  headers: IncomingHttpHeaders
  data?: Buffer
  trailers?: IncomingHttpHeaders
}

function buildErrorResponse(status: keyof typeof STATUS_CODES): GrpcResponse {
  const headers = { 'grpc-status': `${STATUS_CODES[status]}`, 'grpc-message': `${status} from the test proxy` }
  return { headers: { ':status': '200', 'content-type': 'application/grpc', ...headers } }
}

function decodeMessage(data: Buffer): Buffer {
  const message = data.subarray(PREFIX_LENGTH)
  return data[0] === 1 ? gunzipSync(message) : message
}

function sendResponse(stream: ServerHttp2Stream, { headers, data, trailers }: GrpcResponse): void {
  if (stream.closed || stream.destroyed) return
  stream.respond(headers, trailers ? { waitForTrailers: true } : { endStream: true })
  if (!trailers) return
  stream.once('wantTrailers', () => stream.sendTrailers(trailers))
  stream.end(data)
}

/** Listens on a free loopback port and forwards each call to `targetAddress`, as `intercept` directs. */
export async function startGrpcProxy(targetAddress: string, intercept: GrpcInterceptor = () => undefined) {
  const clientSessions = new Set<ServerHttp2Session>()
  let upstream: ClientHttp2Session | undefined
  let isClosed = false

  /** Resolves to UNAVAILABLE if the server is unreachable or `signal` aborts. */
  function forwardRequest(headers: IncomingHttpHeaders, data: Buffer, signal?: AbortSignal): Promise<GrpcResponse> {
    if (isClosed || signal?.aborted) return Promise.resolve(buildErrorResponse('UNAVAILABLE'))
    if (!upstream || upstream.closed || upstream.destroyed)
      upstream = connect(`http://${targetAddress}`, { maxSessionMemory: 256 }).on('error', () => {})
    const stream = upstream.request({ ...headers, ':authority': targetAddress })
    signal?.addEventListener('abort', () => stream.close(constants.NGHTTP2_CANCEL))
    const chunks: Buffer[] = []
    const response: GrpcResponse = { headers: {} }
    return new Promise((resolve) => {
      stream
        .on('response', (received) => (response.headers = received))
        .on('data', (chunk: Buffer) => chunks.push(chunk))
        .on('trailers', (received) => (response.trailers = received))
        .on('error', () => {})
        .on('close', () => {
          const isComplete = 'grpc-status' in (response.trailers ?? response.headers)
          resolve(isComplete ? { ...response, data: Buffer.concat(chunks) } : buildErrorResponse('UNAVAILABLE'))
        })
        .end(data)
    })
  }

  async function handleCall(stream: ServerHttp2Stream, headers: IncomingHttpHeaders): Promise<void> {
    const cancellation = new AbortController()
    stream.on('error', () => {}).on('close', () => cancellation.abort())
    const data = await buffer(stream.iterator({ destroyOnReturn: false })).catch(() => undefined)
    // The client disconnected before it had sent the whole message.
    if (!data || data.length < PREFIX_LENGTH || data.length < PREFIX_LENGTH + data.readUInt32BE(1)) return

    const method = headers[':path']!.split('/').at(-1)!
    let markCompleted!: () => void
    const completed = new Promise<void>((resolve) => (markCompleted = resolve))
    const action = (await intercept({ method, body: decodeMessage(data), completed })) ?? {}
    if (action.failWith) sendResponse(stream, buildErrorResponse(action.failWith))
    if (action.failWith && !action.deliver) return markCompleted()

    await Promise.allSettled([action.holdUntil])
    if (action.delayMs) await sleep(action.delayMs, undefined, { ref: false })
    const isLongPoll = !action.failWith && /^Poll|^GetWorkflowExecutionHistory$/.test(method)
    const response = await forwardRequest(headers, data, isLongPoll ? cancellation.signal : undefined)
    if (!action.failWith) sendResponse(stream, action.dropResponse ? buildErrorResponse('UNAVAILABLE') : response)
    markCompleted()

    if (action.duplicateAfterMs === undefined) return
    await sleep(action.duplicateAfterMs, undefined, { ref: false })
    await forwardRequest(headers, data)
  }

  const server = createServer({ maxSessionMemory: 256 })
    .on('stream', handleCall)
    .on('session', (session) => {
      clientSessions.add(session)
      session.on('error', () => {}).on('close', () => clientSessions.delete(session))
    })
  await once(server.listen(0, '127.0.0.1'), 'listening')

  return {
    address: `127.0.0.1:${(server.address() as AddressInfo).port}`,
    /** Closes every connection and discards the requests that are still delayed or held. */
    async close(): Promise<void> {
      isClosed = true
      for (const session of [...clientSessions, upstream]) session?.destroy()
      await new Promise((resolve) => server.close(resolve))
    },
  }
}
