import type { RunEvent } from '../../client/index.ts'
import { color, formatMarked, formatQuoted } from '../terminal/text.ts'

/** Length in characters above which an unterminated line is flushed, up to its last space. */
const MAX_BUFFERED_CHARS = 72

/** Buffers the interleaved text deltas of concurrent agents into lines, labeled with the agent and conversation. */
export class StreamedText {
  private readonly buffers = new Map<string, string>()
  private lastLabel?: string

  /** Buffers `event`, and returns the lines that are ready to print. */
  consumeEvent(event: RunEvent): string[] {
    if (!('role' in event)) {
      this.lastLabel = undefined
      return []
    }
    const label = `${event.agent}, ${event.frame}`
    const text = (this.buffers.get(label) ?? '') + (event.type === 'text' ? event.text : '')
    const end = event.type === 'text' ? findFlushIndex(text) : text.length
    if (end < text.length) this.buffers.set(label, text.slice(end))
    else this.buffers.delete(label)

    const lines = end > 0 && event.type !== 'reset' ? [formatQuoted(text.slice(0, end).replace(/\r?\n$/, ''))] : []
    if (event.type === 'reset') lines.push(formatMarked(color.yellow('↻'), 'That attempt was abandoned'))
    if (event.type === 'tool_use') lines.push(formatMarked(color.dim('→'), event.toolName))
    if (lines.length === 0 || label === this.lastLabel) return lines
    this.lastLabel = label
    return [formatMarked(color.dim('·'), label), ...lines]
  }
}

function findFlushIndex(text: string): number {
  const lineEnd = text.lastIndexOf('\n') + 1
  return text.length - lineEnd > MAX_BUFFERED_CHARS ? Math.max(lineEnd, text.lastIndexOf(' ') + 1) : lineEnd
}
