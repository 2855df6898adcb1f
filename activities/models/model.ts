import type { EgressPolicy } from '../../common/policy/egress.ts'
import { hashJson } from '../../common/util/hash.ts'
import type { LLMAdapter, ModelSettings } from './adapter.ts'
import { resolveModel } from './resolve-model.ts'

/** A model and endpoint configured by an agent or a route. The constructor validates `settings`. */
export class Model {
  readonly name: string
  readonly provider: string
  readonly baseURL?: string
  readonly secrets: string[]
  /** The rate limit key. Equal for models that share a rate limit. */
  readonly rateLimitKey: string
  readonly #settings: ModelSettings
  readonly #adapter: LLMAdapter

  constructor(settings: ModelSettings) {
    const { model, adapter, secrets } = resolveModel(settings)
    this.name = model
    this.provider = adapter.name
    this.baseURL = settings.baseURL
    this.secrets = secrets
    this.rateLimitKey = hashJson([adapter.name, model, settings.baseURL, secrets])
    this.#settings = settings
    this.#adapter = adapter
  }

  /** Returns an adapter that enforces `runPolicy` in addition to the worker's egress policies. */
  getAdapter(runPolicy: EgressPolicy | undefined): LLMAdapter {
    if (!runPolicy) return this.#adapter
    const egressPolicies = [...(this.#settings.egressPolicies ?? []), runPolicy]
    return resolveModel({ ...this.#settings, egressPolicies }).adapter
  }
}
