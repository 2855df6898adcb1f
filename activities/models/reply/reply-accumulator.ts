import type { Opaque, ReplyStop, ReplyUsage } from '../../../common/conversation/messages.ts'
import type { ModelCallOptions } from '../adapter.ts'
import { type IsInRequest, ThinkTagSplitter } from './think-tags.ts'

export interface PartialText {
  type: 'text' | 'reasoning'
  text: string
  opaque?: Opaque
}

/** An unvalidated tool call, as received from the server. */
export interface PartialToolCall {
  type: 'tool_use'
  id?: string
  name: string
  arguments: string
  opaque?: Opaque
}

export type PartialBlock = PartialText | PartialToolCall

/** Accumulates a streamed reply in a protocol-independent form. */
export class ReplyAccumulator {
  private readonly onDelta: ModelCallOptions['onDelta']
  readonly blocks: PartialBlock[] = []
  /** Undefined until the server sends a stop reason. */
  stop?: ReplyStop
  /** True if the server's stop reason indicates a tool call. */
  expectsToolCall = false
  usage: Partial<ReplyUsage> = {}
  readonly #textDeltas?: ThinkTagSplitter

  constructor(onDelta: ModelCallOptions['onDelta'], isInRequest: IsInRequest) {
    this.onDelta = onDelta
    this.#textDeltas = onDelta && new ThinkTagSplitter((type, text) => onDelta({ type, text }), isInRequest)
  }

  openText(type: PartialText['type']): PartialText {
    const block = { type, text: '' }
    this.blocks.push(block)
    return block
  }

  openToolCall(id: string | undefined, name = '', args = ''): PartialToolCall {
    const block: PartialToolCall = { type: 'tool_use', id, name, arguments: args }
    this.blocks.push(block)
    return block
  }

  appendText(block: PartialText, text: string | undefined): void {
    if (!text) return
    block.text += text
    if (block.type === 'text') this.#textDeltas?.push(text)
    else this.onDelta?.({ type: block.type, text })
  }

  /** Emits text that was buffered as the possible start of a tag. */
  flushDeltas(): void {
    this.#textDeltas?.flush()
  }

  /** Returns the last block if it has this `type` and no opaque data. Otherwise appends and returns a new block. */
  getCurrentText(type: PartialText['type']): PartialText {
    const last = this.blocks.at(-1)
    return last?.type === type && !last.opaque ? last : this.openText(type)
  }

  writeText(type: PartialText['type'], text: string | undefined): void {
    if (text) this.appendText(this.getCurrentText(type), text)
  }

  /** Overwrites the stored counts, because those in `usage` are cumulative. Ignores placeholder zeros. */
  recordUsage(usage: { [Key in Exclude<keyof ReplyUsage, 'estimated'>]?: number | null }): void {
    for (const [key, tokens] of Object.entries(usage)) {
      if (Number.isFinite(tokens) && Number(tokens) > 0) Object.assign(this.usage, { [key]: tokens })
    }
  }
}

/** Returns the tool arguments `value` as text. Some servers send an object instead of a JSON string. */
export function getArgumentText(value: unknown): string {
  return typeof value === 'string' ? value : value === undefined || value === null ? '' : JSON.stringify(value)
}
