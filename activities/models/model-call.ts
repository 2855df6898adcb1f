import { hash } from 'node:crypto'
import { addAbortListener } from 'node:events'
import type { Json, Opaque } from '../../common/conversation/messages.ts'
import { type ErrorDetails, FermataError } from '../../common/util/errors.ts'
import { truncate } from '../../common/util/text.ts'
import { maskDiagnostic } from '../../platform/secrets.ts'
import type { CallSettings, ModelCallOptions, ModelRequest } from './adapter.ts'
import type { Endpoint } from './endpoint.ts'
import { FeatureFallback } from './http/feature-fallback.ts'
import { ReplyAccumulator } from './reply/reply-accumulator.ts'
import { createRequestSearch } from './reply/think-tags.ts'

/** Sends one request and writes the response to `call.reply`. */
export type Protocol = (call: ModelCall) => Promise<void>

const DEFAULT_IDLE_TIMEOUT_MS = 600_000
/** The idle timeout after the stop reason is received. It is short because only usage data can follow. */
const TRAILER_TIMEOUT_MS = 3_000

/** The state of one in-flight request: its partial reply, idle timer and error handling. */
export class ModelCall {
  readonly endpoint: Endpoint
  readonly settings: CallSettings
  readonly request: ModelRequest
  readonly reply: ReplyAccumulator
  readonly featureFallback: FeatureFallback
  /** Identifies the model and server. The server URL is hashed so that it is not stored in history. */
  readonly issuer: string
  /** Values redacted from every error message, because servers echo credentials. */
  readonly secrets: string[]
  readonly #controller = new AbortController()
  readonly #callerSignal: AbortSignal
  readonly #completion = Promise.withResolvers<void>()
  #idleTimer?: NodeJS.Timeout
  #idleTimeoutMs = 0

  constructor(endpoint: Endpoint, settings: CallSettings, request: ModelRequest, options: ModelCallOptions) {
    this.endpoint = endpoint
    this.settings = settings
    this.request = request
    const serverHash = hash('sha256', `${endpoint.protocol} ${endpoint.baseURL}`)
    this.issuer = `${endpoint.provider}/${request.model}@${serverHash.slice(0, 8)}`
    this.secrets = [...endpoint.secrets]
    this.reply = new ReplyAccumulator(options.onDelta, createRequestSearch(request))
    this.featureFallback = new FeatureFallback(this.issuer)
    this.#callerSignal = options.signal
  }

  get signal(): AbortSignal {
    return this.#controller.signal
  }

  createOpaque(data: Json): Opaque {
    return { issuer: this.issuer, data }
  }

  maskSecrets(text: string): string {
    // Skips placeholder keys such as "x" or "none", because redacting them would corrupt `text`.
    const secrets = this.secrets.filter((secret) => secret.length >= 6)
    return maskDiagnostic(text, secrets, 0)
  }

  createError(code: string, description: string, details: ErrorDetails = {}): FermataError {
    const { provider } = this.endpoint
    const message = truncate(this.maskSecrets(`${provider} model "${this.request.model}" ${description}`), 1_200)
    return new FermataError(code, message, { kind: 'provider', provider, ...details })
  }

  /** Rejects the call with `reason`, regardless of the error that an SDK throws for the abort. */
  fail(reason: unknown): void {
    this.#completion.reject(reason)
    this.#controller.abort()
  }

  /** Resets the idle timer. Called when data is received from the server. */
  resetIdleTimer(): void {
    const idleMs = this.settings.idleTimeoutMs ?? DEFAULT_IDLE_TIMEOUT_MS
    const timeoutMs = this.reply.stop ? Math.min(idleMs, TRAILER_TIMEOUT_MS) : idleMs
    if (timeoutMs === this.#idleTimeoutMs) return void this.#idleTimer?.refresh()
    clearTimeout(this.#idleTimer)
    this.#idleTimeoutMs = timeoutMs
    this.#idleTimer = setTimeout(() => {
      const description = `sent no data for ${timeoutMs} ms. If the model needs more time, increase idleTimeoutMs.`
      this.fail(this.createError('MODEL_IDLE_TIMEOUT', description, { kind: 'timeout', retryable: true }))
    }, timeoutMs).unref()
  }

  async run(protocol: Protocol): Promise<void> {
    this.#callerSignal.throwIfAborted()
    using _listener = addAbortListener(this.#callerSignal, () => this.fail(this.#callerSignal.reason))
    this.resetIdleTimer()
    Promise.try(protocol, this).then(this.#completion.resolve, (error) => this.fail(error))
    await this.#completion.promise.finally(() => clearTimeout(this.#idleTimer))
  }
}
