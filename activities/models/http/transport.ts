import { lookup } from 'node:dns'
import { createRequire } from 'node:module'
import type { LookupFunction } from 'node:net'
import type { Dispatcher } from 'undici'
import { assertEgressAllowed, isLoopback } from '../../../common/policy/egress.ts'
import type { ModelCall } from '../model-call.ts'
import { createServerError } from './provider-errors.ts'

const require = createRequire(import.meta.url)

export interface HttpRequest {
  method: string
  headers: Record<string, string>
  body?: string | Uint8Array
}

export type HttpResponse = Dispatcher.ResponseData

const MAX_ERROR_BYTES = 64 * 1024
/**
 * Disables undici's 300 s timeouts, so that only the call's idle timeout applies. Disables HTTP/2, so that a stalled or
 * reset connection affects one call instead of every call to that host.
 */
const POOL_OPTIONS = { headersTimeout: 0, bodyTimeout: 0, keepAliveTimeout: 30_000, allowH2: false }
const PROXY_VARIABLES = ['https_proxy', 'HTTPS_PROXY', 'http_proxy', 'HTTP_PROXY']

/** Resolves every host as `localhost`. DNS may map `*.localhost` to any address, but offline mode requires loopback. */
const lookUpLocalhost: LookupFunction = (_host, options, callback) => lookup('localhost', options, callback)

let loopbackDispatcher: Dispatcher | undefined
let remoteDispatcher: Dispatcher | undefined

export function getDispatcher(url: URL): Dispatcher {
  const loadUndici = (): typeof import('undici') => require('undici')
  if (isLoopback(url)) {
    loopbackDispatcher ??= new (loadUndici().Agent)({ ...POOL_OPTIONS, connect: { lookup: lookUpLocalhost } })
    return loopbackDispatcher
  }
  // With `proxyTunnel`, a request to an http: URL goes through CONNECT too.
  remoteDispatcher ??= PROXY_VARIABLES.some((name) => process.env[name])
    ? new (loadUndici().EnvHttpProxyAgent)({ ...POOL_OPTIONS, proxyTunnel: true })
    : new (loadUndici().Agent)(POOL_OPTIONS)
  return remoteDispatcher
}

async function readBodyHead(body: HttpResponse['body']): Promise<string> {
  let head = Buffer.alloc(0)
  try {
    for await (const chunk of body) {
      head = Buffer.concat([head, chunk])
      if (head.length > MAX_ERROR_BYTES) break
    }
  } catch {
    // The status code is sufficient to classify the error.
  }
  return head.toString()
}

async function createHttpError(call: ModelCall, { statusCode: status, headers, body }: HttpResponse): Promise<Error> {
  const text = await readBodyHead(body)
  if (status >= 400) return createServerError(call, { status, headers, body: text })
  const code = call.settings.egressPolicies?.length ? 'EGRESS_POLICY_DENIED' : 'REDIRECT_REFUSED'
  return call.createError(code, 'returned a redirect, which is never followed. Set baseURL to the final address.', {
    httpStatus: status,
  })
}

/** Sends `request` for any built-in provider, after checking the egress policies. Resolves only for a 2xx status. */
export async function sendRequest(call: ModelCall, url: URL, request: HttpRequest): Promise<HttpResponse> {
  try {
    assertEgressAllowed(call.settings.egressPolicies ?? [], url)
    const response = await getDispatcher(url).request({
      origin: url.origin,
      path: url.pathname + url.search,
      method: request.method as Dispatcher.HttpMethod,
      headers: request.headers,
      body: request.body,
      signal: call.signal,
    })
    call.resetIdleTimer()
    if (response.statusCode >= 300) throw await createHttpError(call, response)
    // An abort may occur before the reader attaches its `error` listener.
    response.body.on('error', (error) => call.fail(error))
    return response
  } catch (error) {
    call.fail(error)
    throw error
  }
}
