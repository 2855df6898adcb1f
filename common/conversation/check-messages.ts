import { FermataError } from '../util/errors.ts'
import {
  anyText,
  checkFields,
  type Field,
  flag,
  isRecord,
  list,
  nestsDeeperThan,
  oneOf,
  record,
  required,
  text,
} from '../util/fields.ts'
import { LIMITS } from '../util/limits.ts'
import { formatNames } from '../util/text.ts'
import type { ContentBlock, LLMMessage } from './messages.ts'

/** A message as callers may write it. A string `content` is shorthand for one text block. */
export interface InputMessage {
  role: LLMMessage['role']
  content: string | ContentBlock[]
}

const CODE = 'INVALID_MESSAGE'
const source = required(record)
const BLOCK_FIELDS: Record<ContentBlock['type'], Record<string, Field>> = {
  text: { text: required(anyText), opaque: record },
  reasoning: { text: required(anyText), opaque: record },
  image: { source },
  file: { filename: required(text(500)), source },
  tool_use: {
    id: required(text(500)),
    name: required(anyText),
    input: required(record),
    fault: anyText,
    opaque: record,
  },
  tool_result: { tool_use_id: required(text(500)), content: required(anyText), is_error: flag },
}
const BLOCKS_OF_ROLE = { user: ['text', 'image', 'file', 'tool_result'], assistant: ['text', 'reasoning', 'tool_use'] }

const createPatternField = (pattern: RegExp, expected: string): Field => {
  return { ...anyText, accepts: (value) => typeof value === 'string' && pattern.test(value), expected, required: true }
}
const SOURCE_FIELDS = {
  url: { type: anyText, url: createPatternField(/^https?:\/\/\S+$/, 'an http or https URL') },
  base64: {
    type: required(oneOf('base64', 'url')),
    media_type: createPatternField(/^[\w.+-]+\/[\w.+-]+$/, 'a media type such as "image/png"'),
    data: createPatternField(/^[A-Za-z0-9+/]+={0,2}$/, 'base64 with no "data:" prefix and no line breaks'),
  },
}

/** Normalizes each `content` to blocks. Throws `INVALID_MESSAGE` for messages that providers would reject. */
export function checkMessages(value: unknown): LLMMessage[] {
  if (!Array.isArray(value) || value.length === 0)
    throw new FermataError(CODE, 'Messages must be an array that is not empty.')
  const messages = Array.from(value, (message, index) => checkMessage(message, `Message ${index + 1}`))
  if (messages.at(-1)?.role !== 'user') throw new FermataError(CODE, "The last message must be the user's.")

  let open: string[] = []
  for (const [index, { content }] of messages.entries()) {
    const answered = content.flatMap((block) => (block.type === 'tool_result' ? block.tool_use_id : []))
    if (`${answered.toSorted()}` !== `${open.toSorted()}`) {
      const expected =
        open.length > 0
          ? `one result for each of ${formatNames(open)}`
          : 'no tool result, since no call comes just before it'
      throw new FermataError(CODE, `Message ${index + 1} must hold ${expected}.`)
    }
    open = content.flatMap((block) => (block.type === 'tool_use' ? block.id : []))
  }
  return messages
}

function checkMessage(value: unknown, subject: string): LLMMessage {
  const content = {
    accepts: (given: unknown) => text().accepts(given) || list.accepts(given),
    expected: 'text or an array of blocks',
  }
  const message = checkFields<InputMessage>(
    value,
    { role: required(oneOf('user', 'assistant')), content: required(content) },
    CODE,
    subject,
  )
  const blocks = typeof message.content === 'string' ? [{ type: 'text', text: message.content }] : message.content
  return { role: message.role, content: checkBlocks(blocks, message.role, subject) }
}

export function checkBlocks(blocks: unknown[], role: LLMMessage['role'], owner: string): ContentBlock[] {
  return Array.from(blocks, (value, index) => {
    const subject = `${owner}, block ${index + 1},`
    const type = (isRecord(value) && value.type) as ContentBlock['type']
    if (!BLOCKS_OF_ROLE[role].includes(type)) {
      throw new FermataError(CODE, `${subject} needs "type" to be one of ${formatNames(BLOCKS_OF_ROLE[role])}.`)
    }
    if (nestsDeeperThan(value, LIMITS.nesting + 1))
      throw new FermataError(CODE, `${subject} nests deeper than the limit of ${LIMITS.nesting} levels.`)
    const block = checkFields<Record<string, unknown>>(value, { type: anyText, ...BLOCK_FIELDS[type] }, CODE, subject)
    if (isRecord(block.source))
      checkFields<object>(
        block.source,
        SOURCE_FIELDS[block.source.type === 'url' ? 'url' : 'base64'],
        CODE,
        `The source of ${subject}`,
      )
    return block as unknown as ContentBlock
  })
}
