import type { PromptPart } from '../protocol/output-refs.ts'
import { toSingleLine } from '../util/text.ts'
import type { MemoryEntry } from './team-state.ts'

const VALUE_CHARS = 200
/** Bounds the prompt size, and keeps the total cost linear when every task reads the summary. */
const MAX_ENTRIES = 200

export function formatMemoryValue(value: unknown): string {
  return typeof value === 'string' ? value : JSON.stringify(value)
}

/** The latest entries, grouped by author, each truncated to one line. */
export function summarizeMemory(entries: [string, MemoryEntry][]): PromptPart[] {
  const groups = new Map<string, PromptPart[]>()
  for (const [key, { by, quote, value }] of entries.slice(-MAX_ENTRIES)) {
    const parts = groups.get(by) ?? [`\n\n### ${by}`]
    parts.push(
      `\n- ${key}: `,
      quote ? { ...quote, line: VALUE_CHARS } : toSingleLine(formatMemoryValue(value), VALUE_CHARS),
    )
    groups.set(by, parts)
  }
  const note = entries.length > MAX_ENTRIES ? `\n\nThe latest ${MAX_ENTRIES} of ${entries.length} entries.` : ''
  return entries.length > 0 ? [`## Shared memory${note}`, ...[...groups.values()].flat()] : []
}
