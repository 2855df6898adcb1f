import type { ContentBlock, LLMMessage } from '../../../common/conversation/messages.ts'

export interface Size {
  /** The estimated token count, at four characters per token. */
  estimate: number
  /** The upper bound on the token count, since a token is at least one byte. */
  bound: number
}

/** The per-block overhead that chat templates add, such as role markers. */
const BLOCK_TOKENS = 16
/** Providers scale images down to a few thousand tokens. */
const IMAGE: Size = { estimate: 1500, bound: 6000 }
/** A file's pages are counted as both text and images, and the page count of a URL is unknown. */
const FILE_BY_URL: Size = { estimate: 5000, bound: 100_000 }

const sizes = new WeakMap<LLMMessage, Size>()

export function measureText(text: string): Size {
  return { estimate: Math.ceil(text.length / 4), bound: Buffer.byteLength(text) + BLOCK_TOKENS }
}

function measureBlock(block: ContentBlock): Size {
  switch (block.type) {
    case 'text':
      return measureText(block.text)
    case 'tool_result':
      return measureText(block.tool_use_id + block.content)
    case 'image':
      return IMAGE
    case 'file':
      if (block.source.type === 'url') return FILE_BY_URL
      return { estimate: Math.ceil(block.source.data.length / 16), bound: block.source.data.length + IMAGE.bound }
    default:
      return measureText(JSON.stringify(block))
  }
}

export function sumSizes(parts: readonly Size[]): Size {
  const sum = { estimate: 0, bound: 0 }
  for (const { estimate, bound } of parts) {
    sum.estimate += estimate
    sum.bound += bound
  }
  return sum
}

export function measureMessages(messages: readonly LLMMessage[]): Size {
  return sumSizes(
    messages.map((message) => {
      const size = sizes.get(message) ?? sumSizes(message.content.map(measureBlock))
      sizes.set(message, size)
      return size
    }),
  )
}
