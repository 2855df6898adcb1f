import { LRUCache } from 'lru-cache'
import type { AgentActivityInput } from '../../common/protocol/agent-activity.ts'
import { type CallTraits, matchesTraits } from '../../common/protocol/team-manifest.ts'
import type { ErrorInfo } from '../../common/util/errors.ts'
import type { Model } from './model.ts'

/** `models` is the primary model, then its fallbacks. A route with a `name` applies only to tasks that request it. */
export interface Route {
  match: Partial<CallTraits>
  models: Model[]
  name?: string
}

/** Returns the candidate models for an agent activity, from index `input.fallback`, clamped to the last model. */
export function selectModels(defaultModel: Model, routes: Route[], input: AgentActivityInput): Model[] {
  const { traits, fallback = 0, model, requiredProvider } = input
  const route = routes.find(({ match, name }) => name === model && matchesTraits(match, traits))
  const [primary = defaultModel, ...fallbacks] = route?.models ?? []
  const models = [primary, ...fallbacks.filter(({ provider }) => provider === (requiredProvider ?? provider))]
  return models.slice(Math.min(fallback, models.length - 1))
}

const DEFAULT_DELAY_MS = 1000

/** After a 429, delays every call on this worker that has the same `Model.rateLimitKey`. */
export class RateLimiter {
  private readonly limitedKeys = new LRUCache<string, true>({ max: 1000, ttl: DEFAULT_DELAY_MS })

  getDelayMs(model: Model): number {
    return Math.max(0, Math.ceil(this.limitedKeys.getRemainingTTL(model.rateLimitKey)))
  }

  recordError(model: Model, error: ErrorInfo): void {
    if (!error.retryable || (error.httpStatus !== 429 && error.code !== 'RATE_LIMITED')) return
    const ttl = Math.ceil(error.retryAfterMs ?? DEFAULT_DELAY_MS)
    if (ttl > this.getDelayMs(model)) this.limitedKeys.set(model.rateLimitKey, true, { ttl })
  }
}
