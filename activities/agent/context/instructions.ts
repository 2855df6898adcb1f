import type { ContentBlock, LLMMessage, ToolResultBlock } from '../../../common/conversation/messages.ts'
import type { Transcript } from '../../../common/conversation/transcript.ts'
import { truncate } from '../../../common/util/text.ts'

const EDIT_NOTE = /^\[A reviewer changed this call's arguments to [^\n]*\n/
const REJECTION = /^A reviewer rejected this call/
const MEDIA_CAPTION = /^\[From the result of call /
const MAX_ARGUMENT_CHARS = 500

/** A block that no context strategy may drop or shorten: a prompt, a message, or a reviewer's edit or reason. */
interface Instruction {
  /** The index of its message in `conversation.messages`. */
  messageIndex: number
  /** The block to insert if a strategy removes the instruction. */
  block: ContentBlock
  /** Set when the instruction is the prefix `text` of the result of the call `toolUseId`. */
  review?: { toolUseId: string; text: string }
}

/** Returns the note about a reviewer's edit with which `result` starts, or an empty string. */
export function getEditNote(result: ToolResultBlock): string {
  return EDIT_NOTE.exec(result.content)?.[0] ?? ''
}

/** Blocks are compared by content, because a view that is read from history holds copies. */
function getContentKey(block: ContentBlock): string | undefined {
  if (block.type === 'text') return block.text
  if (block.type !== 'image' && block.type !== 'file') return undefined
  return block.source.type === 'url' ? block.source.url : block.source.data
}

const hasToolResult = (message: LLMMessage | undefined): boolean =>
  message?.content.some(({ type }) => type === 'tool_result') ?? false

/** Returns the index after the last answer that precedes the conversation's first reply. Later answers are drafts. */
function findRequestStart({ messages, replies }: Transcript): number {
  const firstReplyIndex = messages.findIndex(({ content }) => content === replies[0]?.content)
  const isAnswer = ({ role, content }: LLMMessage): boolean =>
    role === 'assistant' && content.every(({ type }) => type !== 'tool_use')
  return (firstReplyIndex < 0 ? messages : messages.slice(0, firstReplyIndex)).findLastIndex(isAnswer) + 1
}

function listInstructions(transcript: Transcript): Instruction[] {
  const { messages, calls, loops } = transcript
  const loopPrompts = new Set(loops.values().map(({ nudge }) => nudge))
  const rejected = new Set(
    calls
      .filter(({ approvalRequests }) => approvalRequests.some(({ verdict }) => verdict?.decision === 'reject'))
      .map(({ use }) => use),
  )

  function readReview(result: ToolResultBlock, messageIndex: number): Instruction[] {
    const uses = messages[messageIndex - 1]?.content.filter((block) => block.type === 'tool_use')
    const use = uses?.find(({ id }) => id === result.tool_use_id)
    if (!use) return []
    const isRejection = result.is_error && (rejected.has(use) || REJECTION.test(result.content))
    const text = isRejection ? result.content : getEditNote(result)
    if (!text) return []
    const heading = `[Review of call ${use.id} to ${use.name} with ${truncate(JSON.stringify(use.input), MAX_ARGUMENT_CHARS)}]`
    return [{ messageIndex, block: { type: 'text', text: `${heading}\n${text}` }, review: { toolUseId: use.id, text } }]
  }

  const start = findRequestStart(transcript)
  return messages.flatMap((message, messageIndex) => {
    if (messageIndex < start || message.role !== 'user') return []
    let isToolMedia = false
    return message.content.flatMap((block): Instruction[] => {
      if (block.type === 'tool_result') return readReview(block, messageIndex)
      if (block.type === 'text') isToolMedia = MEDIA_CAPTION.test(block.text) && hasToolResult(message)
      return isToolMedia || (block.type === 'text' && loopPrompts.has(block.text)) ? [] : [{ messageIndex, block }]
    })
  })
}

/** The instructions since the agent's last answer, which must be in every view sent to the model. */
export class Instructions {
  readonly #messages: readonly LLMMessage[]
  readonly #items: Instruction[]
  readonly #keys: Set<string | undefined>

  constructor(transcript: Transcript) {
    this.#messages = transcript.messages
    this.#items = listInstructions(transcript)
    this.#keys = new Set(this.#items.map(({ block }) => getContentKey(block)))
  }

  includes(block: ContentBlock): boolean {
    return this.#keys.has(getContentKey(block))
  }

  /** Returns `view` with each missing instruction inserted before the first turn that followed it. */
  restore(view: LLMMessage[]): LLMMessage[] {
    const viewIndexes = this.#locateInstructions(view)
    if (!viewIndexes.includes(undefined)) return view

    const replyIndexes = this.#locateReplies(view)
    const insertions: (Instruction & { viewIndex: number })[] = []
    let nextIndex = view.length
    for (const [itemIndex, item] of [...this.#items.entries()].reverse()) {
      const laterReply = replyIndexes.findIndex((messageIndex) => messageIndex > item.messageIndex)
      nextIndex = Math.min(nextIndex, viewIndexes[itemIndex] ?? (laterReply < 0 ? view.length : laterReply))
      // Nothing may come between a call and its result.
      const viewIndex = hasToolResult(view[nextIndex]) ? nextIndex - 1 : nextIndex
      if (viewIndexes[itemIndex] === undefined) insertions.unshift({ ...item, viewIndex })
    }

    const byViewIndex = Map.groupBy(insertions, ({ viewIndex }) => viewIndex)
    const buildInsertion = (viewIndex: number): LLMMessage[] => this.#buildMessages(byViewIndex.get(viewIndex) ?? [])
    const duplicates = findDuplicateMessages(view).difference(new Set(viewIndexes))
    return [
      ...view.flatMap((message, index) => [...buildInsertion(index), ...(duplicates.has(index) ? [] : [message])]),
      ...buildInsertion(view.length),
    ]
  }

  /** Returns the index in `view` of each instruction's message, or undefined where the instruction is missing. */
  #locateInstructions(view: LLMMessage[]): (number | undefined)[] {
    const blocks = view.flatMap(({ role, content }, index) =>
      role === 'user' ? content.map((block) => ({ block, index })) : [],
    )
    // Two instructions may have equal text, so an original block matches only itself, and copies match in order.
    const originals = new Set(this.#messages.flatMap(({ content }) => content))
    const byIdentity = new Map(blocks.map((entry) => [entry.block, entry]))
    const copies = Map.groupBy(
      blocks.filter(({ block }) => !originals.has(block)),
      ({ block }) => getContentKey(block),
    )
    const byCall = Map.groupBy(blocks, ({ block }) => block.type === 'tool_result' && block.tool_use_id)
    const locateReview = ({ review }: Instruction): { index: number } | undefined =>
      review &&
      byCall
        .get(review.toolUseId)
        ?.find(({ block }) => block.type === 'tool_result' && block.content.includes(review.text))
    return this.#items.map(
      (item) =>
        (locateReview(item) ?? byIdentity.get(item.block) ?? copies.get(getContentKey(item.block))?.shift())?.index,
    )
  }

  /** Returns, for each message of `view`, its index in the conversation if it is a reply, else -1. */
  #locateReplies(view: LLMMessage[]): number[] {
    const getKey = (message: LLMMessage): string | LLMMessage =>
      message.content.find((block) => block.type === 'tool_use')?.id ?? message
    const byIdentity = new Map(this.#messages.map((message, index) => [message, index]))
    const byCall = new Map(this.#messages.map((message, index) => [getKey(message), index]))
    return view.map((message) =>
      message.role === 'assistant' ? (byIdentity.get(message) ?? byCall.get(getKey(message)) ?? -1) : -1,
    )
  }

  /** Reuses an original message where possible, so that the `context` step stores a reference and not a copy. */
  #buildMessages(items: Instruction[]): LLMMessage[] {
    return [...Map.groupBy(items, ({ messageIndex }) => messageIndex)].map(([messageIndex, group]) => {
      const content = group.map(({ block }) => block)
      const original = this.#messages[messageIndex]
      return original?.content.every((block, index) => block === content[index]) ? original : { role: 'user', content }
    })
  }
}

/**
 * Returns the indexes of user messages that repeat an earlier one with no reply in between. A custom strategy that
 * shortens a restored instruction on every turn would otherwise add one excerpt for each turn.
 */
function findDuplicateMessages(view: LLMMessage[]): Set<number> {
  const duplicates = new Set<number>()
  const seen = new Set<string>()
  for (const [index, message] of view.entries()) {
    if (message.role === 'assistant') seen.clear()
    else if (!hasToolResult(message)) {
      const json = JSON.stringify(message.content)
      if (seen.has(json)) duplicates.add(index)
      seen.add(json)
    }
  }
  return duplicates
}
