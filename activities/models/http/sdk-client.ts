import { LRUCache } from 'lru-cache'
import { FermataError, getErrorMessage } from '../../../common/util/errors.ts'
import { MAX_TIMER_MS } from '../../../platform/timeouts.ts'
import type { Endpoint } from '../endpoint.ts'
import type { ModelCall } from '../model-call.ts'
import { type HttpRequest, type HttpResponse, sendRequest } from './transport.ts'

const clients = new LRUCache<string, object>({ max: 200 })

/** Returns the cached client for `key`, or calls `create`. Constructing a client costs more than a call. */
export function getCachedClient<Client extends object>(key: unknown[], create: () => Client): Client {
  const id = JSON.stringify(key)
  if (!clients.has(id)) clients.set(id, create())
  return clients.get(id) as Client
}

export function loadOptional<Sdk>(name: string, load: () => Sdk): Sdk {
  try {
    return load()
  } catch (error) {
    const reason = getErrorMessage(error).split('\n')[0]
    throw new FermataError('MISSING_PACKAGE', `This provider needs a package: run "npm install ${name}". (${reason})`)
  }
}

export function toHttpRequest(init: RequestInit = {}): HttpRequest {
  const headers = init.headers instanceof Headers ? init.headers : new Headers(init.headers)
  return { method: init.method ?? 'GET', headers: Object.fromEntries(headers), body: init.body as HttpRequest['body'] }
}

/** Passed in a request's `fetchOptions`, so that a shared client can dispatch to that request's `ModelCall`. */
interface FetchOptions {
  sendRequest(url: URL, request: HttpRequest): Promise<void>
}

/** Returns the options shared by the OpenAI and Anthropic clients. */
export function buildClientOptions({ baseURL, apiKey, acceptsEnvironmentKey }: Endpoint, customHeaders = '') {
  // Both SDKs add headers from the environment, which may contain credentials for another host.
  const excludedHeaders = acceptsEnvironmentKey
    ? []
    : (customHeaders.match(/^[^:\n]+(?=:)/gm) ?? []).map((name) => name.trim())
  return {
    baseURL,
    // Without `apiKey`, the SDKs load their default credentials.
    apiKey: apiKey ?? 'unused',
    defaultHeaders: {
      ...Object.fromEntries(excludedHeaders.map((name) => [name, null])),
      ...(apiKey === undefined ? { authorization: null, 'x-api-key': null } : { authorization: `Bearer ${apiKey}` }),
    },
    maxRetries: 0,
    timeout: MAX_TIMER_MS,
    logLevel: 'off' as const,
    async fetch(url: unknown, init?: RequestInit): Promise<Response> {
      await (init as FetchOptions).sendRequest(new URL(String(url)), toHttpRequest(init))
      return new Response()
    },
  }
}

interface SdkClient {
  post(path: string, options: object): { asResponse(): Promise<unknown> }
}

/** Posts `body` to `path`. `client` builds the URL and authentication headers, and `sendRequest` transfers the raw bytes. */
export function postWithClient(
  client: SdkClient,
  call: ModelCall,
  path: string,
  body: Uint8Array,
  headers: Record<string, string | null> = {},
): Promise<HttpResponse> {
  let response: HttpResponse
  const fetchOptions: FetchOptions = {
    async sendRequest(url, request) {
      response = await sendRequest(call, url, request)
    },
  }
  return client
    .post(path, {
      body,
      fetchOptions,
      headers: { 'content-type': 'application/json', 'x-stainless-timeout': null, ...headers },
    })
    .asResponse()
    .then(() => response)
}
