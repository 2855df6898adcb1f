import type { ModelSettings } from '../../activities/models/adapter.ts'
import { Model } from '../../activities/models/model.ts'
import { splitModel } from '../../activities/models/resolve-model.ts'
import type { Route } from '../../activities/models/routing.ts'
import { modelSettingsShape } from '../../activities/models/settings-shape.ts'
import type { EgressPolicy } from '../../common/policy/egress.ts'
import { AGENT_PHASES, COORDINATOR, COORDINATOR_PHASES } from '../../common/protocol/team-manifest.ts'
import type { FermataOptions, ModelRouting } from '../config/config.ts'

export function pick<Picked>(config: object, shape: object): Picked {
  return Object.fromEntries(
    Object.entries(config).filter(([key, value]) => key in shape && value !== undefined),
  ) as Picked
}

/** Merges `config` over `base`. `baseURL` and `apiKey` are never inherited by a different provider or host. */
export function inheritSettings(base: ModelSettings, config: object): ModelSettings {
  const own = pick<ModelSettings>(config, modelSettingsShape)
  const { model, provider, baseURL, apiKey, adapter, api, region, ...portable } = base
  const inherited = splitModel(provider ? undefined : model)
  const baseProvider = provider ?? inherited.provider
  // A gateway's model ids contain slashes, so no provider prefix is parsed if `base` has `baseURL` and `provider`.
  const named = own.provider || (baseURL && provider) || own.adapter ? {} : splitModel(own.model)
  const ownProvider = own.provider ?? named.provider
  const hasOtherEndpoint = own.adapter || (ownProvider && (adapter || (baseProvider && ownProvider !== baseProvider)))
  if (hasOtherEndpoint || (adapter && own.baseURL)) return { ...portable, ...own }

  const sameHost = !own.baseURL || own.baseURL === baseURL
  const endpoint = sameHost ? { baseURL, apiKey, api } : {}
  return {
    ...portable,
    ...endpoint,
    adapter,
    region,
    provider: ownProvider ?? baseProvider,
    ...own,
    model: named.model ?? own.model ?? inherited.model ?? model,
  }
}

export function getDefaults(options: FermataOptions, agentPolicy: EgressPolicy | undefined): ModelSettings {
  return {
    provider: options.defaultProvider,
    model: options.defaultModel ?? options.settings?.model,
    baseURL: options.defaultBaseURL,
    apiKey: options.defaultApiKey,
    egressPolicies: [options.egressPolicy, agentPolicy].filter((policy) => policy !== undefined),
  }
}

/** Replaces `model` and keeps the provider, endpoint and key, even if `model` has a provider prefix. */
export function withModelName(settings: ModelSettings, model: string): ModelSettings {
  return { ...settings, provider: settings.provider ?? splitModel(settings.model).provider, model }
}

/** Builds the routes that can match `agentName`. A route inherits from `settings`, and a fallback from its route. */
export function buildRoutes(agentName: string, settings: ModelSettings, routing: ModelRouting | undefined): Route[] {
  const phases: readonly string[] = agentName === COORDINATOR ? COORDINATOR_PHASES : AGENT_PHASES
  const rules = routing?.rules.filter(
    ({ match }) => (match.agent ?? agentName) === agentName && (!match.phase || phases.includes(match.phase)),
  )
  return (rules ?? []).map(({ match, route }) => {
    const first = inheritSettings(settings, route)
    return {
      match,
      models: [first, ...(route.fallback ?? []).map((next) => inheritSettings(first, next))].map(
        (each) => new Model(each),
      ),
    }
  })
}
