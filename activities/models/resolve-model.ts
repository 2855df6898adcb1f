import { assertEgressAllowed, parseEgressPolicy } from '../../common/policy/egress.ts'
import { FermataError } from '../../common/util/errors.ts'
import { formatNames, toSingleLine } from '../../common/util/text.ts'
import type { LLMAdapter, ModelSettings, ResolvedModel } from './adapter.ts'
import { type Env, resolveEndpoint } from './endpoint.ts'
import type { Protocol } from './model-call.ts'
import { ProtocolAdapter } from './protocol-adapter.ts'
import { streamAnthropic } from './protocols/anthropic.ts'
import { streamBedrock } from './protocols/bedrock.ts'
import { streamChat } from './protocols/chat.ts'
import { streamGemini } from './protocols/gemini.ts'
import { streamResponses } from './protocols/responses.ts'
import { PROVIDERS, type ProtocolName } from './providers.ts'

const PROTOCOLS: Record<ProtocolName, Protocol> = {
  chat: streamChat,
  responses: streamResponses,
  anthropic: streamAnthropic,
  gemini: streamGemini,
  bedrock: streamBedrock,
}

const MODEL_ADVICE = `Set provider and model, write model as "provider/model", or set FERMATA_MODEL=provider/model.`

/** Splits `text` as `provider/model` only if the prefix is in `PROVIDERS`, because many model ids contain a slash. */
export function splitModel(text: string | undefined): { provider?: string; model?: string } {
  const [, prefix = '', model] = /^([^/]+)\/(.+)$/.exec(text ?? '') ?? []
  return Object.hasOwn(PROVIDERS, prefix) ? { provider: prefix, model } : { model: text || undefined }
}

function selectModel(settings: ModelSettings, env: Env): { provider: string; model: string } {
  const configured = settings.provider ? settings : splitModel(settings.model)
  const fallback = splitModel(env.FERMATA_MODEL?.trim())
  const provider = configured.provider ?? fallback.provider
  // Model ids are provider-specific, so `fallback.model` is not used with a different provider.
  const model = configured.model ?? (provider === (fallback.provider ?? provider) ? fallback.model : undefined)
  if (!model) throw new FermataError('MISSING_MODEL', `No model is set. ${MODEL_ADVICE}`)
  if (provider) return { provider, model }
  const message = `No provider is set for model "${toSingleLine(model, 80)}". ${MODEL_ADVICE} ${formatKnownProviders()}`
  throw new FermataError('MISSING_PROVIDER', message)
}

function formatKnownProviders(): string {
  return `Providers: ${formatNames(Object.keys(PROVIDERS))}. For a compatible server, use "openai" with a baseURL.`
}

function resolveAdapter(adapter: LLMAdapter, settings: ModelSettings): ResolvedModel {
  if (settings.egressPolicies?.length) {
    const message = `egressPolicy cannot be enforced on adapter "${adapter.name}", which makes its own requests. Use a built-in provider, or remove the policy.`
    throw new FermataError('EGRESS_POLICY_UNSUPPORTED', message)
  }
  return {
    model: settings.model ?? adapter.name,
    adapter: adapter instanceof ProtocolAdapter ? adapter.withSettings(settings) : adapter,
    secrets: settings.apiKey ? [settings.apiKey] : [],
  }
}

/** Validates `settings` and selects the adapter. Loads no SDK and opens no connection. */
export function resolveModel(settings: ModelSettings, env: Env = process.env): ResolvedModel {
  const egressPolicies = settings.egressPolicies?.map(parseEgressPolicy) ?? []
  if (settings.adapter) return resolveAdapter(settings.adapter, settings)

  const { provider: name, model } = selectModel(settings, env)
  const provider = Object.hasOwn(PROVIDERS, name) ? PROVIDERS[name] : undefined
  if (!provider) {
    throw new FermataError(
      'UNKNOWN_PROVIDER',
      `There is no provider "${toSingleLine(name, 80)}". ${formatKnownProviders()}`,
    )
  }
  const endpoint = resolveEndpoint(name, provider, settings, env)
  // Copilot's URL is unknown until the token exchange. `sendRequest` also checks the policies on every request.
  if (name !== 'copilot') assertEgressAllowed(egressPolicies, new URL(endpoint.baseURL))
  return {
    model,
    adapter: new ProtocolAdapter(PROTOCOLS[endpoint.protocol], endpoint, { ...settings, egressPolicies }),
    secrets: endpoint.secrets,
  }
}
