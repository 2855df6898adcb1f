import type { ContentBlock, Json, Opaque, ReasoningBlock } from '../../../common/conversation/messages.ts'
import { isJsonObject } from '../http/json.ts'
import type { ModelCall } from '../model-call.ts'
import type { PartialBlock } from './reply-accumulator.ts'
import { createRequestSearch, splitThinkTags } from './think-tags.ts'

/** The opaque data of a reasoning block that the server sent as text, and expects back as text. */
type InlineReasoning = {
  field: 'content'
  /** Default: `<think>`. */
  open?: string
  /** Default: `</think>`. */
  close?: string
  /** The opaque data of the original text block. */
  textData?: Json
}

/** Returns the opaque data for an OpenAI message whose phase is `commentary`. */
export function buildCommentaryOpaque(call: ModelCall, textData: Json): Opaque {
  return call.createOpaque({ field: 'content', open: '', close: '', textData } satisfies InlineReasoning)
}

/** Returns the text block that `block` was read from, or undefined if the server sent it as reasoning. */
export function restoreInlineText({ text, opaque }: ReasoningBlock): ContentBlock | undefined {
  if (!isJsonObject(opaque?.data) || opaque.data.field !== 'content') return undefined
  const { open = '<think>', close = '</think>', textData } = opaque.data as InlineReasoning
  return {
    type: 'text',
    text: close ? `${open}${text}${close}\n\n` : text,
    opaque: textData === undefined ? undefined : { issuer: opaque.issuer, data: textData },
  }
}

/** Moves tagged reasoning out of the text blocks of `blocks`, into reasoning blocks. */
export function separateInlineReasoning(call: ModelCall, blocks: PartialBlock[]): PartialBlock[] {
  const text = blocks.map((block) => (block.type === 'text' ? block.text : '')).join('')
  const { reasoning, answer } = splitThinkTags(text, createRequestSearch(call.request))
  const reasoningBlocks = reasoning
    .filter((part) => part.text)
    .map(({ text, tags }): PartialBlock => {
      return {
        type: 'reasoning',
        text,
        opaque: call.createOpaque({ field: 'content', ...tags } satisfies InlineReasoning),
      }
    })
  let charsToRemove = text.length - answer.length
  return blocks.flatMap((block) => {
    if (block.type !== 'text' || charsToRemove <= 0) return block
    const rest = block.text.slice(charsToRemove)
    charsToRemove -= block.text.length
    return [...reasoningBlocks.splice(0), ...(rest ? [{ ...block, text: rest }] : [])]
  })
}
