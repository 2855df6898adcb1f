import type { CallToolResult, ContentBlock } from '@modelcontextprotocol/sdk/types.js'
import type { FileBlock, ImageBlock, TextBlock } from '../../../common/conversation/messages.ts'
import type { ToolResult } from '../define-tool.ts'

type Part = TextBlock | ImageBlock | FileBlock

/** The image types that every vision provider accepts. Any other type could cause the whole request to be rejected. */
const IMAGE_TYPES = ['image/png', 'image/jpeg', 'image/gif', 'image/webp']

const createTextPart = (text: string): TextBlock => ({ type: 'text', text })
const getText = (parts: Part[]): string => parts.flatMap((part) => (part.type === 'text' ? [part.text] : [])).join('\n')

/** Converts an MCP result to a `ToolResult`. `notice` is added to `modelOutput` only, not to `data`. */
export function toToolResult({ content, structuredContent, isError }: CallToolResult, notice?: string): ToolResult {
  const parts = content.map(toPart).filter((part) => part.type !== 'text' || part.text.trim())
  const data = structuredContent ?? getText(parts)
  if (structuredContent && !getText(parts)) parts.unshift(createTextPart(JSON.stringify(structuredContent)))
  if (parts.length === 0) parts.push(createTextPart('The tool returned nothing.'))
  if (notice) parts.unshift(createTextPart(notice))
  const modelOutput = parts.every((part) => part.type === 'text') ? getText(parts) : parts
  return { data, ...(modelOutput !== data && { modelOutput }), ...(isError && { isError }) }
}

function toPart(block: ContentBlock): Part {
  switch (block.type) {
    case 'text':
      return createTextPart(block.text)
    case 'image':
    case 'audio':
      return createMediaPart(block.type, block.mimeType, block.data)
    case 'resource_link':
      return createTextPart(
        `Resource "${block.name}" at ${block.uri}${block.description ? `: ${block.description}` : ''}`,
      )
    case 'resource': {
      const { resource } = block
      if ('text' in resource) return createTextPart(`Resource ${resource.uri}:\n${resource.text}`)
      return createMediaPart(resource.uri, resource.mimeType ?? 'application/octet-stream', resource.blob)
    }
  }
}

function createMediaPart(origin: string, mimeType: string, data: string): Part {
  const source = { type: 'base64', media_type: mimeType, data } as const
  if (IMAGE_TYPES.includes(mimeType)) return { type: 'image', source }
  if (mimeType === 'application/pdf') return { type: 'file', filename: origin.split('/').at(-1) || 'file.pdf', source }
  const bytes = Buffer.from(data, 'base64')
  if (/^text\/|[/+](json|xml)\b/.test(mimeType)) return createTextPart(`Resource ${origin}:\n${bytes}`)
  return createTextPart(`[Left out: ${origin}, ${bytes.length} bytes of ${mimeType}, which not every model can read.]`)
}
