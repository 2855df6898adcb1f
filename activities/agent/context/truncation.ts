import type { ContentBlock, LLMMessage, ReplyUsage } from '../../../common/conversation/messages.ts'
import { measureMessages } from './sizes.ts'

/** No context window is this small. A count up to this is a placeholder, such as a test server's. */
const MAX_PLACEHOLDER_TOKENS = 1000
/** Allows for the few tokens that span two words. */
const MIN_TOKENS_PER_WORD = 0.8
/** Up to three characters of a script without spaces, or a run of other letters and digits. */
const WORD = /[\p{sc=Han}\p{sc=Hiragana}\p{sc=Katakana}]{1,3}|[\p{L}\p{N}][\p{L}\p{N}\p{M}'’_]*/gu
/** An escape sequence, or a character that the next one repeats. Both can tokenize densely. */
const COMPRESSIBLE = /\\.|(\P{ASCII})(?=\1)/gu

const wordCounts = new WeakMap<LLMMessage, number>()

export interface CountedRequest {
  system?: string
  messages: readonly LLMMessage[]
  /** The estimated size of the system prompt and the tool definitions. */
  fixedTokens: number
  /** The input counts of the conversation's earlier replies. */
  earlierCounts: number[]
}

function countWords(text: string): number {
  return text.replace(COMPRESSIBLE, '').match(WORD)?.length ?? 0
}

/** Reasoning and media count as 0 words, because servers differ in whether and how they count them. */
function countBlockWords(block: ContentBlock): number {
  if (block.type === 'tool_use') return countWords(JSON.stringify(block.input))
  if (block.type === 'tool_result') return countWords(block.content)
  return block.type === 'text' ? countWords(block.text) : 0
}

/** Returns a lower bound on the tokens of `messages` and `system`, for any tokenizer that splits at word boundaries. */
function getMinTokens(messages: readonly LLMMessage[], system = ''): number {
  let wordCount = countWords(system)
  for (const message of messages) {
    const count = wordCounts.get(message) ?? message.content.reduce((sum, block) => sum + countBlockWords(block), 0)
    wordCounts.set(message, count)
    wordCount += count
  }
  return Math.floor(wordCount * MIN_TOKENS_PER_WORD)
}

/** Some servers count only the tokens after their cached prefix, and do not report the cache. */
function matchesUncachedSuffix(count: number, messages: readonly LLMMessage[]): boolean {
  const lastReplyIndex = messages.findLastIndex(({ role }) => role === 'assistant')
  const maxTokens = measureMessages(messages.slice(Math.max(0, lastReplyIndex))).estimate * 1.5
  return count >= getMinTokens(messages.slice(lastReplyIndex + 1)) && count <= maxTokens
}

/** Returns whether every reply reported `count`, although the first request was far smaller. */
function isConstantCount(count: number, { messages, fixedTokens, earlierCounts }: CountedRequest): boolean {
  if (earlierCounts.length === 0 || earlierCounts.some((earlier) => earlier !== count)) return false
  const firstReply = messages.filter(({ role }) => role === 'assistant').at(-earlierCounts.length)
  const firstRequest = messages.slice(0, firstReply ? messages.indexOf(firstReply) : 1)
  return count > 2 * (fixedTokens + measureMessages(firstRequest).estimate)
}

/** Returns the lower bound on the tokens in `request` if `usage` shows that the server read fewer, else undefined. */
export function detectTruncation(request: CountedRequest, usage: ReplyUsage): number | undefined {
  const { input_tokens: count, cache_read_tokens = 0, cache_write_tokens = 0, estimated } = usage
  if (estimated || count <= MAX_PLACEHOLDER_TOKENS) return undefined
  const minTokens = getMinTokens(request.messages, request.system)
  // Some gateways exclude cached tokens from the input count.
  if (count + cache_read_tokens + cache_write_tokens >= minTokens) return undefined
  return matchesUncachedSuffix(count, request.messages) || isConstantCount(count, request) ? undefined : minTokens
}
