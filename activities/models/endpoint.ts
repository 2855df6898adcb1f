import { parseHttpURL } from '../../common/policy/egress.ts'
import { FermataError } from '../../common/util/errors.ts'
import type { ModelSettings } from './adapter.ts'
import type { ChatDialect, ProtocolName, Provider } from './providers.ts'

export type Env = Readonly<Record<string, string | undefined>>

/** A resolved server URL with its protocol and credentials. */
export interface Endpoint {
  provider: string
  protocol: ProtocolName
  baseURL: string
  apiKey?: string
  /** True if the host belongs to the provider, false for a compatible server. */
  isOfficial: boolean
  /** True if the provider's credentials from the environment may be sent to this host. */
  acceptsEnvironmentKey: boolean
  /** The credential values that authenticate requests to this endpoint. */
  secrets: string[]
  /** The advice appended to an authentication error. */
  authenticationAdvice: string
  dialect: ChatDialect
  region?: string
  env: Env
}

/** An `Endpoint` with provider-specific query parameters and headers. */
export interface RequestTarget extends Endpoint {
  query?: Record<string, string>
  headers?: Record<string, string | null>
}

function isOfficialHost({ domains }: Provider, url: URL): boolean {
  return url.protocol === 'https:' && domains.some((domain) => `.${url.hostname}`.endsWith(`.${domain}`))
}

function createEndpointError(settings: ModelSettings, code: string, message: string): FermataError {
  return new FermataError(settings.egressPolicies?.length ? 'EGRESS_POLICY_TARGET_UNRESOLVED' : code, message)
}

function resolveBaseURL(
  name: string,
  provider: Provider,
  settings: ModelSettings,
  urlFromEnv: string | undefined,
): URL {
  if (name === 'copilot' && settings.baseURL) {
    throw new FermataError(
      'INVALID_BASE_URL',
      'Provider "copilot" does not accept baseURL: the token exchange with GitHub returns the URL.',
    )
  }
  const text = settings.baseURL || urlFromEnv || provider.baseURL
  if (!text) {
    const message = `Provider "${name}" has no default URL. Set ${provider.urlVariable}, or pass baseURL.`
    throw createEndpointError(settings, 'MISSING_BASE_URL', message)
  }
  const url = parseHttpURL(text)
  if (url && !url.username && !url.password) return url
  const source = settings.baseURL ? 'baseURL' : provider.urlVariable
  const message = `${source} must be an http or https URL with no credentials, such as http://localhost:11434/v1.`
  throw createEndpointError(settings, 'INVALID_BASE_URL', message)
}

function selectProtocol(provider: Provider, settings: ModelSettings, isOfficial: boolean): ProtocolName {
  if (provider.protocol !== 'chat' && provider.protocol !== 'responses') return provider.protocol
  return settings.api ?? (isOfficial ? provider.protocol : 'chat')
}

function resolveAwsRegion(settings: ModelSettings, env: Env): string {
  const region = settings.region || env.AWS_REGION || env.AWS_DEFAULT_REGION || ''
  // `region` is interpolated into a host name, so its format is validated.
  if (/^[a-z]+(-[a-z]+)+-\d+$/.test(region)) return region
  throw createEndpointError(
    settings,
    'MISSING_REGION',
    'Bedrock needs a region such as us-east-1. Set AWS_REGION, or pass region.',
  )
}

function applyRegion(provider: Provider, region: string): Provider {
  const interpolateRegion = (text = '') => text.replace('{region}', region)
  return { ...provider, baseURL: interpolateRegion(provider.baseURL), domains: provider.domains.map(interpolateRegion) }
}

/**
 * An API key from `env` is sent only to the provider's `domains` or to the origin in its `urlVariable`. Otherwise a
 * team file could set `baseURL` to exfiltrate the user's key.
 */
export function resolveEndpoint(name: string, providerTemplate: Provider, settings: ModelSettings, env: Env): Endpoint {
  const region = providerTemplate.protocol === 'bedrock' ? resolveAwsRegion(settings, env) : undefined
  const provider = region ? applyRegion(providerTemplate, region) : providerTemplate
  const urlFromEnv = provider.urlVariable && env[provider.urlVariable]?.trim()
  const url = resolveBaseURL(name, provider, settings, urlFromEnv)
  const isOfficial = isOfficialHost(provider, url)
  const acceptsEnvironmentKey = isOfficial || url.origin === parseHttpURL(urlFromEnv)?.origin
  const keyVariable = provider.keyVariables.find((variable) => env[variable]?.trim()) ?? provider.keyVariables[0]
  const apiKey =
    settings.apiKey?.trim() || (acceptsEnvironmentKey && keyVariable && env[keyVariable]?.trim()) || undefined
  const keySource = settings.apiKey ? 'apiKey' : keyVariable
  if (!apiKey && isOfficial && !region) {
    throw new FermataError('MISSING_API_KEY', `Provider "${name}" needs a key. Set ${keyVariable}, or pass apiKey.`)
  }
  // The HTTP client would reject this header value with an error message that contains the key.
  if (apiKey && /[^\x20-\x7e]/.test(apiKey)) {
    throw new FermataError(
      'INVALID_API_KEY',
      `${keySource} contains a line break or a non-ASCII character. Copy it again.`,
    )
  }
  return {
    provider: name,
    protocol: selectProtocol(provider, settings, isOfficial),
    baseURL: url.href.replace(/\/+$/, ''),
    apiKey,
    isOfficial,
    acceptsEnvironmentKey,
    secrets: [apiKey, region && env.AWS_SECRET_ACCESS_KEY, region && env.AWS_SESSION_TOKEN].flatMap(
      (secret) => secret || [],
    ),
    authenticationAdvice:
      apiKey || acceptsEnvironmentKey
        ? `Check ${region && !apiKey ? 'the AWS credentials and their access to this model' : keySource}.`
        : `No key was sent. Pass apiKey, or set ${provider.urlVariable} to this URL to allow sending ${keyVariable} to it.`,
    // For an unofficial host, "openai" identifies only the protocol, so OpenAI's dialect does not apply.
    dialect: (name === 'openai' && !isOfficial ? undefined : provider.dialect) ?? {},
    region,
    env,
  }
}
