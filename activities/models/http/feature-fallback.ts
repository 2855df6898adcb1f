import { LRUCache } from 'lru-cache'

/** Maps each optional request feature to a pattern that matches a server error rejecting it. */
const REJECTION_PATTERNS = {
  'structured output': /response_?format|schema|json_object|json mode|output_?config|text\.format|grammar|structured/i,
  'usage reporting': /stream_options|include_usage/i,
  'prompt caching': /cache_?control|cachePoint|caching/i,
  max_tokens: /max_completion_tokens/i,
  'turning thinking off': /thinking|reasoning/i,
  'reasoning summaries': /summar|verified/i,
  'encrypted reasoning': /encrypted content is not supported|\binclude\b/i,
} as const

export type OptionalFeature = keyof typeof REJECTION_PATTERNS

const rejectedFeatures = new LRUCache<string, true>({ max: 1_000, ttl: 3_600_000 })

/** Caches rejected features per process, because servers have no API that lists their supported features. */
export class FeatureFallback {
  private readonly issuer: string
  readonly #features: { feature: string; pattern: RegExp; disable: () => void }[] = []

  constructor(issuer: string) {
    this.issuer = issuer
  }

  /** Returns whether to send the feature `feature`. Rejections are cached by issuer, `feature` and `variant`. */
  tryFeature(feature: OptionalFeature, variant = ''): boolean {
    const key = `${this.issuer} ${feature} ${variant}`
    if (rejectedFeatures.has(key)) return false
    this.registerFeature(feature, REJECTION_PATTERNS[feature], () => rejectedFeatures.set(key, true))
    return true
  }

  registerFeature(feature: string, pattern: RegExp, disable: () => void): void {
    this.#features.push({ feature, pattern, disable })
  }

  /** Disables the features of this request whose pattern matches the error text `errorText`. Returns their names. */
  disableRejectedFeatures(errorText: string): string[] {
    const rejected = this.#features.filter(({ pattern }) => pattern.test(errorText))
    for (const { disable } of rejected) disable()
    return rejected.map(({ feature }) => feature)
  }
}
