import type { ContentBlock, LLMMessage, ReplyUsage } from '../conversation/messages.ts'

/** Shorter text is stored inline, because a reference would save too little space. */
const MIN_REFERENCED_CHARS = 32

export interface ModelCall {
  provider: string
  /** The hash of what the model was sent. */
  request?: string
  startedAt: number
  durationMs: number
}

export const TOOL_FLAGS = ['consequential', 'requireApproval', 'idempotent'] as const

/** Which of a reply's tools had each flag. A later deploy cannot loosen them for its calls, and a verifier reads them. */
export type ToolFlags = Partial<Record<(typeof TOOL_FLAGS)[number], string[]>>

/** Text, or the text of one block of the messages that the model saw before. */
export type TextPart = string | [message: number, block: number]

/** The call with which the `summarize` strategy made a `context` step. It has one user message and no tools. */
export interface SummaryCall extends ModelCall {
  model: string
  usage: ReplyUsage
  system: string
  prompt: TextPart[]
}

/** Encodes `text` as literals and references to the `repeated` messages of `view`, so that only new text is stored. */
export function replaceBlocksWithRefs(
  text: string,
  view: readonly LLMMessage[],
  repeated: ReadonlySet<LLMMessage>,
): TextPart[] {
  const parts: TextPart[] = []
  let from = 0
  for (const [position, message] of view.entries()) {
    if (!repeated.has(message)) continue
    for (const [index, block] of message.content.entries()) {
      const blockText = getBlockText(block)
      const offset = blockText.length < MIN_REFERENCED_CHARS ? -1 : text.indexOf(blockText, from)
      if (offset < 0) continue
      parts.push(text.slice(from, offset), [position, index])
      from = offset + blockText.length
    }
  }
  return [...parts, text.slice(from)]
}

export function joinParts(parts: readonly TextPart[], view: readonly LLMMessage[]): string {
  return parts.map((part) => (typeof part === 'string' ? part : getBlockText(view[part[0]]?.content[part[1]]))).join('')
}

function getBlockText(block: ContentBlock | undefined): string {
  if (block?.type === 'tool_use') return JSON.stringify(block.input)
  if (block?.type === 'tool_result') return block.content
  return block?.type === 'text' ? block.text : ''
}
