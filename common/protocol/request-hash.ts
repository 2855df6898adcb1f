import stableStringify from 'fast-json-stable-stringify'
import { LRUCache } from 'lru-cache'
import type { ContentBlock, LLMMessage, ToolSpec } from '../conversation/messages.ts'

const PIECE_CHARS = 32 * 1024
const CACHED_PIECES = 1024
const SAMPLE_CHARS = 64

/** The part of a model request that its hash covers. */
export interface SentRequest {
  model: string
  system?: string
  tools: readonly ToolSpec[]
  messages: readonly LLMMessage[]
}

/** Node's `createHash`, which this directory cannot import. */
export type CreateHash = (algorithm: 'sha256') => { update(text: string): { digest(encoding: 'hex'): string } }

/**
 * Hashes model requests at the cost of what is new in each. The hash depends on content alone, but a message or a list
 * of tools must not change once it has been hashed, and a list of messages may only grow or have its last one replaced.
 */
export class RequestHasher {
  private readonly createHash: CreateHash
  private readonly preambles = new WeakMap<SentRequest['tools'], { system?: string; hash: string }>()
  private readonly lists = new WeakMap<SentRequest['messages'], { length: number; last?: LLMMessage; hash: string }>()
  private readonly messages = new WeakMap<LLMMessage, string>()
  private readonly pieces = new LRUCache<string, { piece: string; hash: string }>({ max: CACHED_PIECES })

  constructor(createHash: CreateHash) {
    this.createHash = createHash
  }

  hashRequest(request: SentRequest): string {
    return this.hash(this.hashPreamble(request) + this.hashMessages(request.messages) + request.model)
  }

  /** Sorted by key, since a worker uses its own copy of a team manifest that may differ in key order only. */
  private hashPreamble({ system, tools }: SentRequest): string {
    const known = this.preambles.get(tools)
    if (known && known.system === system) return known.hash
    const hash = this.hash(stableStringify({ system, tools }))
    this.preambles.set(tools, { system, hash })
    return hash
  }

  private hashMessages(messages: SentRequest['messages']): string {
    const known = this.lists.get(messages)
    const isPrefixUnchanged = known && messages[known.length - 1] === known.last
    let { length, hash } = isPrefixUnchanged ? known : { length: 0, hash: this.hash('') }
    for (const message of messages.slice(length)) hash = this.hash(hash + this.hashMessage(message))
    this.lists.set(messages, { length: messages.length, last: messages.at(-1), hash })
    return hash
  }

  private hashMessage(message: LLMMessage): string {
    const hash =
      this.messages.get(message) ??
      this.hash(JSON.stringify([message.role, message.content.map((block) => this.condenseBlock(block))]))
    this.messages.set(message, hash)
    return hash
  }

  /** Splits long text into chunks aligned to its end, so that prompts ending in the same outputs share chunks. */
  private condenseBlock(block: ContentBlock): object {
    if (block.type !== 'text' || block.text.length < PIECE_CHARS) return block
    const start = block.text.length % PIECE_CHARS
    const text = [block.text.slice(0, start)]
    for (let from = start; from < block.text.length; from += PIECE_CHARS)
      text.push(this.hashPiece(block.text.slice(from, from + PIECE_CHARS)))
    return { ...block, text }
  }

  /** Caches the hash, because comparing `piece` is many times faster than hashing it. */
  private hashPiece(piece: string): string {
    const sample = piece.slice(0, SAMPLE_CHARS) + piece.slice(-SAMPLE_CHARS)
    const known = this.pieces.get(sample)
    if (known?.piece === piece) return known.hash
    const hash = this.hash(JSON.stringify(piece))
    this.pieces.set(sample, { piece, hash })
    return hash
  }

  private hash(text: string): string {
    return this.createHash('sha256').update(text).digest('hex')
  }
}
