import type { ModelReply, ReplyBlock } from '../../common/conversation/messages.ts'
import { FermataError } from '../../common/util/errors.ts'
import { isRecord, nestsDeeperThan } from '../../common/util/fields.ts'
import { LIMITS } from '../../common/util/limits.ts'
import { getInexactNumberError } from '../models/http/json.ts'
import type { Model } from '../models/model.ts'
import { ProtocolAdapter } from '../models/protocol-adapter.ts'

const isCount = (value: unknown): boolean => Number.isFinite(value) && Number(value) >= 0

function isBlock(block: ReplyBlock): boolean {
  if (block?.type !== 'tool_use') return ['text', 'reasoning'].includes(block?.type) && typeof block.text === 'string'
  return typeof block.id === 'string' && typeof block.name === 'string' && isRecord(block.input)
}

/** Validates `reply`, because a custom adapter is user code and its result is stored permanently in history. */
export function checkReply(reply: ModelReply, model: Model): ModelReply {
  const { content, stop, usage } = reply ?? {}
  const isWellFormed =
    Array.isArray(content) && content.every(isBlock) && ['end', 'max_tokens', 'refusal'].includes(stop)
  if (isWellFormed && isCount(usage?.input_tokens) && isCount(usage?.output_tokens)) {
    const blocks = content.map(limitNesting)
    // A built-in adapter has already checked the number literals in the raw response, which is more precise.
    const isBuiltIn = model.getAdapter(undefined) instanceof ProtocolAdapter
    return { content: isBuiltIn ? blocks : blocks.map(flagInexactNumbers), stop, usage }
  }
  throw new FermataError(
    'INVALID_REPLY',
    `The adapter "${model.provider}" must resolve with { content: blocks, stop: "end" | "max_tokens" | "refusal", usage: { input_tokens, output_tokens } }.`,
    { kind: 'provider' },
  )
}

function flagInexactNumbers(block: ReplyBlock): ReplyBlock {
  if (block.type !== 'tool_use') return block
  // Serialize a bigint as a number literal, so that the same precision check applies to it.
  const json = JSON.stringify(block.input, (_key, value) =>
    typeof value === 'bigint' ? JSON.rawJSON(`${value}`) : value,
  )
  const fault = getInexactNumberError(json)
  return fault ? { ...block, input: {}, fault } : { ...block, input: JSON.parse(json) }
}

function limitNesting(block: ReplyBlock): ReplyBlock {
  if (block.type !== 'tool_use' || !nestsDeeperThan(block.input, LIMITS.nesting)) return block
  return { ...block, input: {}, fault: `They nest deeper than the limit of ${LIMITS.nesting} levels.` }
}
