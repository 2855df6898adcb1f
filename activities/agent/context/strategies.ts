import type { InputMessage } from '../../../common/conversation/check-messages.ts'
import type { ContentBlock, LLMMessage } from '../../../common/conversation/messages.ts'
import { truncate } from '../../../common/util/text.ts'
import { getEditNote, type Instructions } from './instructions.ts'
import { measureMessages } from './sizes.ts'

export interface CompactStrategy {
  type: 'compact'
  maxTokens: number
  preserveRecentTurns?: number
  minToolResultChars?: number
  minTextBlockChars?: number
  textBlockExcerptChars?: number
}

export type ContextStrategy =
  | { type: 'sliding-window'; maxTurns: number }
  | { type: 'summarize'; maxTokens: number; summaryModel?: string }
  | CompactStrategy
  | {
      type: 'custom'
      compress(messages: LLMMessage[], estimatedTokens: number): InputMessage[] | Promise<InputMessage[]>
    }

const OMISSION_NOTE = '[Earlier turns were removed to save space.]'
const SHORTENED = '[This result was shortened to save space.'

/** Splits `view` into the messages before the first reply, and turns: each a reply and the user messages after it. */
export function splitIntoTurns(contextMessages: readonly LLMMessage[]): {
  opening: LLMMessage[]
  turns: LLMMessage[][]
} {
  const opening: LLMMessage[] = []
  const turns: LLMMessage[][] = []
  for (const message of contextMessages) {
    if (message.role === 'assistant') turns.push([message])
    else (turns.at(-1) ?? opening).push(message)
  }
  return { opening, turns }
}

export function addOmissionNote(text: string): LLMMessage {
  return { role: 'user', content: [{ type: 'text', text }] }
}

export function startsWith(message: LLMMessage, text: string): boolean {
  const [block] = message.content
  return block?.type === 'text' && block.text.startsWith(text)
}

/** Keeps `opening` and the last `count` complete turns, so that no tool call is separated from its result. */
export function keepLastTurns(contextMessages: LLMMessage[], count: number): LLMMessage[] {
  const { opening, turns } = splitIntoTurns(contextMessages)
  if (turns.length <= count) return contextMessages
  const withNote = opening.some((message) => startsWith(message, OMISSION_NOTE))
    ? opening
    : [...opening, addOmissionNote(OMISSION_NOTE)]
  return [...withNote, ...turns.slice(-count).flat()]
}

/** Returns how many of the last `turns` fit in `tokens`, with a minimum of 1. */
export function countFittingTurns(turns: LLMMessage[][], tokens: number): number {
  let availableTokens = tokens
  const firstOmittedIndex = turns.findLastIndex((turn) => {
    availableTokens -= measureMessages(turn).estimate
    return availableTokens < 0
  })
  return Math.max(1, turns.length - 1 - firstOmittedIndex)
}

/** Drops the oldest turns until `view`, with its instructions, fits in `tokens` or has one turn left. */
export function dropOldestTurns(
  contextMessages: LLMMessage[],
  tokens: number,
  instructions: Instructions,
): LLMMessage[] {
  const { opening, turns } = splitIntoTurns(contextMessages)
  for (
    let count = countFittingTurns(
      turns,
      tokens - measureMessages([...opening, addOmissionNote(OMISSION_NOTE)]).estimate,
    );
    ;
    count--
  ) {
    const trimmed = instructions.restore(keepLastTurns(contextMessages, count))
    if (count === 1 || measureMessages(trimmed).estimate <= tokens) return trimmed
  }
}

/** Rewrites blocks between the first reply and the last `keptCount` turns. Unchanged messages keep their identity. */
function rewriteOlder(
  contextMessages: LLMMessage[],
  keptCount: number,
  rewrite: (block: ContentBlock) => ContentBlock,
): LLMMessage[] {
  const { opening, turns } = splitIntoTurns(contextMessages)
  const older = turns
    .slice(0, -keptCount)
    .flat()
    .map((message) => {
      const content = message.content.map(rewrite)
      return content.some((block, index) => block !== message.content[index])
        ? { role: message.role, content }
        : message
    })
  return [...opening, ...older, ...turns.slice(-keptCount).flat()]
}

/** Error results are kept, since they are short and prevent the model from repeating a mistake. */
function shortenResult(block: ContentBlock, minChars: number): ContentBlock {
  if (block.type !== 'tool_result' || block.is_error) return block
  const editNote = getEditNote(block)
  const output = block.content.slice(editNote.length)
  if (output.startsWith(SHORTENED)) return block
  const marker = `${SHORTENED} It had ${output.length} characters.]`
  return output.length > Math.max(minChars, marker.length) ? { ...block, content: editNote + marker } : block
}

/** Shortens results longer than `minChars`, except those of the latest turn, which the model has not read yet. */
export function compressResults(contextMessages: LLMMessage[], minChars: number): LLMMessage[] {
  return rewriteOlder(contextMessages, 1, (block) => shortenResult(block, minChars))
}

export function compact(
  contextMessages: LLMMessage[],
  strategy: CompactStrategy,
  instructions: Instructions,
): LLMMessage[] {
  if (measureMessages(contextMessages).estimate <= strategy.maxTokens) return contextMessages
  const {
    preserveRecentTurns = 4,
    minToolResultChars = 200,
    minTextBlockChars = 2000,
    textBlockExcerptChars = 200,
  } = strategy
  return rewriteOlder(contextMessages, preserveRecentTurns, (block) => {
    const isLongText = block.type === 'text' && block.text.length > Math.max(minTextBlockChars, textBlockExcerptChars)
    return isLongText && !instructions.includes(block)
      ? { type: 'text', text: truncate(block.text, textBlockExcerptChars) }
      : shortenResult(block, minToolResultChars)
  })
}
