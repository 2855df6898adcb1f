import type { JSX } from 'preact'
import { escapeHidden } from '../../common/util/escape.ts'

const NON_ASCII = /([^\t\n -~]+)/
const IDS = new Set(['id', 'runId', 'subject', 'task', 'cursor'])

/** Escapes the characters of `text` that are invisible or that would reorder the surrounding text. */
export function escapeForDisplay(text: string): string {
  return NON_ASCII.test(text) ? text.replaceAll('\r\n', '\n').split('\t').map(escapeHidden).join('\t') : text
}

export function parseEscapedJson<Value>(json: string): Value {
  return JSON.parse(json, (key, value) =>
    typeof value === 'string' && !IDS.has(key) ? escapeForDisplay(value) : value,
  )
}

/** Renders `text` for review. Highlighting distinguishes an escaped character from a literal escape sequence. */
export function EscapedText({ text }: { text: string }): JSX.Element {
  const parts = text.split(NON_ASCII).map((part, index) => {
    const escaped = index % 2 === 1 ? escapeHidden(part) : part
    return escaped === part ? part : <mark title="Hidden characters">{escaped}</mark>
  })
  return <>{parts}</>
}
