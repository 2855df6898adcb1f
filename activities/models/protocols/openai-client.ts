import { createRequire } from 'node:module'
import type { Awaitable } from '../../../common/util/async.ts'
import type { RequestTarget } from '../endpoint.ts'
import { buildClientOptions, getCachedClient, postWithClient } from '../http/sdk-client.ts'
import type { HttpResponse } from '../http/transport.ts'
import type { ModelCall } from '../model-call.ts'
import { resolveCopilotTarget } from './copilot.ts'

const require = createRequire(import.meta.url)

/** Selects Azure's per-deployment URL or its newer OpenAI-compatible `/openai/v1` URL. */
function buildAzureTarget({ endpoint, request }: ModelCall): RequestTarget {
  const { baseURL, env, apiKey, protocol } = endpoint
  const target = { ...endpoint, headers: { authorization: null, 'api-key': apiKey ?? null } }
  const root = baseURL.replace(/\/openai(\/.*)?$/, '')
  if (protocol === 'responses' || baseURL.endsWith('/v1')) {
    return { ...target, baseURL: baseURL.endsWith('/v1') ? baseURL : `${root}/openai/v1` }
  }
  const deployment = encodeURIComponent(env.AZURE_OPENAI_DEPLOYMENT || request.model)
  const query = { 'api-version': env.AZURE_OPENAI_API_VERSION || '2024-10-21' }
  return { ...target, baseURL: `${root}/openai/deployments/${deployment}`, query }
}

function resolveTarget(call: ModelCall): Awaitable<RequestTarget> {
  if (call.endpoint.provider === 'copilot') return resolveCopilotTarget(call)
  return call.endpoint.provider === 'azure-openai' ? buildAzureTarget(call) : call.endpoint
}

export async function postToOpenAI(call: ModelCall, path: string, body: Uint8Array): Promise<HttpResponse> {
  const target = await resolveTarget(call)
  // The SDK reads OPENAI_* variables, which must not be sent to other providers.
  const acceptsEnvironmentKey = target.acceptsEnvironmentKey && target.provider === 'openai'
  const client = getCachedClient(['openai', target.baseURL, target.apiKey, target.query, acceptsEnvironmentKey], () => {
    const { OpenAI }: typeof import('openai') = require('openai')
    return new OpenAI({
      ...buildClientOptions({ ...target, acceptsEnvironmentKey }, process.env.OPENAI_CUSTOM_HEADERS),
      ...(!acceptsEnvironmentKey && { organization: null, project: null }),
      adminAPIKey: null,
      defaultQuery: target.query,
    })
  })
  return postWithClient(client, call, path, body, target.headers)
}
