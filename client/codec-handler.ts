import type { Payload } from '@temporalio/common'
import type { Awaitable } from '../common/util/async.ts'
import { FermataError } from '../common/util/errors.ts'
import { isRecord } from '../common/util/fields.ts'
import { decrypt, encrypt } from '../history/encryption/cipher.ts'
import { type EncryptionOptions, requireKeys } from '../history/encryption/keys.ts'

/** Twice Temporal's request size limit, after base64 encoding. */
const MAX_BODY_BYTES = 12 * 1024 * 1024

export interface CodecHandlerOptions extends EncryptionOptions {
  /** Returning `true` grants read access to every run. The `X-Namespace` header is not verified. */
  authorize(request: Request): Awaitable<boolean>
  /** The origins of the Web UIs that may call from a browser, such as `https://temporal.example.com`. */
  origins?: readonly string[]
}

/** Serves Temporal's remote codec protocol at any path that ends in `/decode` or `/encode`. */
export function createCodecHandler(options: CodecHandlerOptions): (request: Request) => Promise<Response> {
  if (typeof options?.authorize !== 'function') {
    throw new FermataError(
      'INVALID_CONFIG',
      'createCodecHandler needs `authorize`, a function that says whether a request may read every run.',
    )
  }
  const origins = (options.origins ?? []).map(getOrigin)
  const keys = requireKeys(options)

  async function handleRequest(request: Request): Promise<Response> {
    // A browser sends no credentials with its preflight.
    if (request.method === 'OPTIONS') return new Response(null, { status: 204 })
    if (request.method !== 'POST') return createErrorResponse(405, 'Use POST.')
    if ((await options.authorize(request)) !== true) return createErrorResponse(401, 'This request is not authorized.')
    const action = new URL(request.url).pathname.split('/').at(-1)
    if (action !== 'decode' && action !== 'encode')
      return createErrorResponse(404, 'The path must end in /decode or /encode.')

    const body = await readBody(request)
    if (body === undefined) return createErrorResponse(413, `The body exceeds ${MAX_BODY_BYTES} bytes.`)
    const payloads = parsePayloads(body)
    if (!payloads) return createErrorResponse(400, 'The body must be JSON: { payloads: [{ metadata, data }] }.')
    try {
      const converted = payloads.map((each) => (action === 'decode' ? decrypt(keys, each) : encrypt(keys[0], each)))
      return Response.json({ payloads: converted.map(serializePayload) })
    } catch (error) {
      if (!(error instanceof FermataError)) throw error
      return createErrorResponse(400, error.message)
    }
  }

  return async (request) => {
    const origin = request.headers.get('origin')
    if (origin !== null && !origins.includes(origin)) return createErrorResponse(403, 'This origin is not allowed.')
    const response = await handleRequest(request)
    response.headers.set('cache-control', 'no-store')
    if (origin !== null) allowOrigin(response.headers, origin)
    return response
  }
}

function getOrigin(url: string): string {
  const origin = URL.parse(url)?.origin
  if (origin && /^https?:\/\/[^*]+$/.test(url)) return origin
  throw new FermataError('INVALID_CONFIG', `"${url}" is not an origin. Name each Web UI, as in https://host:port.`)
}

function allowOrigin(headers: Headers, origin: string): void {
  headers.set('access-control-allow-origin', origin)
  headers.set('access-control-allow-credentials', 'true')
  headers.set('access-control-allow-methods', 'POST')
  headers.set('access-control-allow-headers', 'content-type, x-namespace, authorization, authorization-extras')
  headers.set('vary', 'origin')
}

function createErrorResponse(status: number, message: string): Response {
  return Response.json({ message }, { status })
}

async function readBody({ body }: Request): Promise<string | undefined> {
  const chunks: Uint8Array[] = []
  let bytes = 0
  for await (const chunk of body ?? []) {
    bytes += chunk.length
    if (bytes > MAX_BODY_BYTES) return undefined
    chunks.push(chunk)
  }
  return Buffer.concat(chunks).toString()
}

function parsePayloads(body: string): Payload[] | undefined {
  const decodeBase64 = (value: unknown): Buffer => {
    if (typeof value !== 'string') throw new TypeError('Not base64')
    return Buffer.from(value, 'base64')
  }
  try {
    return JSON.parse(body).payloads.map((payload: unknown) => {
      const metadata = isRecord(payload) && (payload.metadata ?? {})
      if (!isRecord(payload) || !isRecord(metadata)) throw new TypeError('Not a payload')
      return { metadata: mapValues(metadata, decodeBase64), data: decodeBase64(payload.data ?? '') }
    })
  } catch {
    return undefined
  }
}

function serializePayload({ metadata, data }: Payload): object {
  const encodeBase64 = (bytes: Uint8Array): string => Buffer.from(bytes).toString('base64')
  return { metadata: mapValues(metadata ?? {}, encodeBase64), data: encodeBase64(data ?? new Uint8Array()) }
}

function mapValues<From, To>(record: Record<string, From>, transform: (value: From) => To): Record<string, To> {
  return Object.fromEntries(Object.entries(record).map(([name, value]) => [name, transform(value)]))
}
