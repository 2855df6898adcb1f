import { createRequire } from 'node:module'
import type {
  BedrockRuntimeClientConfig,
  ConverseStreamCommandInput,
  ConverseStreamOutput,
} from '@aws-sdk/client-bedrock-runtime'
import { FermataError, getErrorMessage } from '../../../common/util/errors.ts'
import { createServerError } from '../http/provider-errors.ts'
import { getCachedClient, loadOptional } from '../http/sdk-client.ts'
import { type HttpRequest, sendRequest } from '../http/transport.ts'
import type { ModelCall } from '../model-call.ts'

const require = createRequire(import.meta.url)

type Sdk = typeof import('@aws-sdk/client-bedrock-runtime')

function resolveCredentials({ endpoint, settings }: ModelCall): BedrockRuntimeClientConfig {
  const { apiKey, acceptsEnvironmentKey, env } = endpoint
  if (apiKey || !acceptsEnvironmentKey)
    return { token: { token: apiKey ?? 'unused' }, authSchemePreference: ['httpBearerAuth'] }
  const {
    AWS_ACCESS_KEY_ID: accessKeyId,
    AWS_SECRET_ACCESS_KEY: secretAccessKey,
    AWS_SESSION_TOKEN: sessionToken,
  } = env
  if (accessKeyId && secretAccessKey && !env.AWS_PROFILE) {
    return { credentials: { accessKeyId, secretAccessKey, sessionToken }, authSchemePreference: ['sigv4'] }
  }
  if (!settings.egressPolicies?.length) return { authSchemePreference: ['sigv4'] }
  throw new FermataError(
    'EGRESS_POLICY_UNSUPPORTED',
    'egressPolicy cannot be enforced on the AWS credential chain, which makes its own requests. Set AWS_BEARER_TOKEN_BEDROCK, or AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY with no AWS_PROFILE.',
  )
}

/** Returns middleware that sends the signed request with `sendRequest` instead of the SDK's HTTP handler. */
function createTransport(call: ModelCall) {
  return () => async (args: { request: unknown }) => {
    const request = args.request as HttpRequest & { path: string }
    const { 'x-amz-security-token': sessionToken } = request.headers
    if (sessionToken) call.secrets.push(sessionToken)
    const { statusCode, headers, body } = await sendRequest(call, new URL(request.path, call.endpoint.baseURL), request)
    return { response: { statusCode, headers, body } }
  }
}

function translateError(call: ModelCall, error: unknown): unknown {
  const name = error instanceof Object && 'name' in error ? String(error.name) : ''
  if (name.endsWith('Exception'))
    return createServerError(call, { body: { type: name, message: getErrorMessage(error) } })
  if (!name.endsWith('ProviderError')) return error
  return call.createError(
    'MISSING_API_KEY',
    `has no AWS credentials: ${getErrorMessage(error)}. Sign in, or set AWS_BEARER_TOKEN_BEDROCK.`,
  )
}

export async function streamConverse(
  call: ModelCall,
  input: ConverseStreamCommandInput,
  readEvent: (event: ConverseStreamOutput) => void,
): Promise<void> {
  const sdk = loadOptional<Sdk>('@aws-sdk/client-bedrock-runtime', () => require('@aws-sdk/client-bedrock-runtime'))
  const { baseURL: endpoint, region } = call.endpoint
  // `defaultsMode` is explicit because the environment may select a mode that queries the instance metadata service.
  const options = { ...resolveCredentials(call), endpoint, region, maxAttempts: 1, defaultsMode: 'standard' as const }
  const client = getCachedClient(['bedrock', options], () => new sdk.BedrockRuntimeClient(options))
  const command = new sdk.ConverseStreamCommand(input)
  // The SDK assumes HTTP/2 and would sign the `:authority` header. HTTP/1.1 requires `host`.
  command.middlewareStack.add(
    (next) => (args) => {
      const { headers } = args.request as HttpRequest
      delete headers[':authority']
      headers.host = new URL(endpoint).host
      return next(args)
    },
    { step: 'build', priority: 'low' },
  )
  command.middlewareStack.add(createTransport(call), { step: 'deserialize', priority: 'low' })
  try {
    for await (const event of (await client.send(command)).stream ?? []) {
      if (call.signal.aborted) return
      readEvent(event)
      call.resetIdleTimer()
    }
  } catch (error) {
    throw translateError(call, error)
  }
}
