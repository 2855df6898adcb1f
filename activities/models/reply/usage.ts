import type { ContentBlock, LLMMessage, ReplyUsage } from '../../../common/conversation/messages.ts'
import type { ModelRequest } from '../adapter.ts'
import type { ReplyAccumulator } from './reply-accumulator.ts'

/** The estimate uses bytes, because most non-Latin characters require more tokens than Latin ones. */
const BYTES_PER_TOKEN = 4
const MEDIA_BYTES = 1_500 * BYTES_PER_TOKEN

const messageSizes = new WeakMap<LLMMessage, number>()

function sumBy<Item>(items: readonly Item[], size: (item: Item) => number): number {
  return items.reduce((total, item) => total + size(item), 0)
}

function measureBlock(block: ContentBlock): number {
  if (block.type === 'image' || block.type === 'file') return MEDIA_BYTES
  if (block.type === 'tool_use') return Buffer.byteLength(block.name + JSON.stringify(block.input))
  return Buffer.byteLength(block.type === 'tool_result' ? block.content : block.text)
}

function measureMessage(message: LLMMessage): number {
  return messageSizes.getOrInsertComputed(message, () => sumBy(message.content, measureBlock))
}

function estimateTokens(bytes: number): number {
  return Math.ceil(bytes / BYTES_PER_TOKEN)
}

/** Estimates the token counts missing from `usage`, because zero counts would bypass the token budget. */
export function completeUsage(
  { usage, blocks }: ReplyAccumulator,
  { system = '', tools, messages }: ModelRequest,
): ReplyUsage {
  const measureInput = () => Buffer.byteLength(system + JSON.stringify(tools)) + sumBy(messages, measureMessage)
  const measureOutput = () =>
    sumBy(blocks, (block) => Buffer.byteLength('text' in block ? block.text : block.name + block.arguments))
  const { input_tokens = estimateTokens(measureInput()), output_tokens = estimateTokens(measureOutput()) } = usage
  const isExact = input_tokens === usage.input_tokens && output_tokens === (usage.output_tokens ?? 0)
  return { ...usage, input_tokens, output_tokens, ...(!isExact && { estimated: true }) }
}
