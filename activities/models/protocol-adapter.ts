import type { ModelReply } from '../../common/conversation/messages.ts'
import { FermataError } from '../../common/util/errors.ts'
import type { CallSettings, LLMAdapter, ModelCallOptions, ModelRequest } from './adapter.ts'
import type { Endpoint } from './endpoint.ts'
import { createConnectionError } from './http/provider-errors.ts'
import { ModelCall, type Protocol } from './model-call.ts'
import { buildReply } from './reply/build-reply.ts'

/** The adapter for all built-in providers. `protocol` populates a `ReplyAccumulator`, which `buildReply` finalizes. */
export class ProtocolAdapter implements LLMAdapter {
  readonly name: string
  // Private fields exclude the API key when an adapter is logged or serialized.
  readonly #protocol: Protocol
  readonly #endpoint: Endpoint
  readonly #settings: CallSettings

  constructor(protocol: Protocol, endpoint: Endpoint, settings: CallSettings) {
    this.name = endpoint.provider
    this.#protocol = protocol
    this.#endpoint = endpoint
    this.#settings = settings
  }

  /** An official API rejects an oversized prompt. An AI SDK model has no `baseURL` and may use any server. */
  get mayTruncatePrompt(): boolean {
    return !this.#endpoint.isOfficial || !this.#endpoint.baseURL
  }

  withSettings(settings: CallSettings): ProtocolAdapter {
    return new ProtocolAdapter(this.#protocol, this.#endpoint, settings)
  }

  async chat(request: ModelRequest, options: ModelCallOptions): Promise<ModelReply> {
    const call = new ModelCall(this.#endpoint, this.#settings, request, options)
    try {
      await call.run(this.#protocol)
    } catch (error) {
      options.signal.throwIfAborted()
      const isTransportError = !(error instanceof FermataError) || error.info.kind === 'timeout'
      // A complete reply is already billed, so it is returned even if its trailing usage data is lost.
      if (!call.reply.stop || !isTransportError)
        throw error instanceof FermataError ? error : createConnectionError(call, error)
    }
    return buildReply(call)
  }
}
