import { distance } from 'fastest-levenshtein'

function splitsPair(text: string, index: number): boolean {
  return (text.codePointAt(index - 1) ?? 0) > 0xffff
}

/** At most `max` UTF-16 units, ending in an ellipsis when truncated. Never splits a surrogate pair. */
export function truncate(text: string, max: number): string {
  if (text.length <= max) return text
  return `${text.slice(0, splitsPair(text, max - 1) ? max - 2 : max - 1)}…`
}

/** Keeps 70% of `max` from the head and 30% from the tail, and inserts the omitted character count between them. */
export function truncateMiddle(text: string, max: number): string {
  if (text.length <= max) return text
  let headEnd = Math.floor(max * 0.7)
  let tailStart = text.length - (max - headEnd)
  if (splitsPair(text, headEnd)) headEnd--
  if (splitsPair(text, tailStart)) tailStart++
  return `${text.slice(0, headEnd)}${formatTruncationMarker(tailStart - headEnd)}${text.slice(tailStart)}`
}

export function formatTruncationMarker(characters: number): string {
  return `\n[… ${characters} characters cut …]\n`
}

export function toSingleLine(text: string, max: number): string {
  const head = truncate(text, max * 4)
  return truncate(head.replace(/\s+/g, ' ').trim(), max)
}

/** One line of Markdown that renders as the text itself. */
export function escapeMarkdownLine(text: string, max: number): string {
  return toSingleLine(text, max).replace(/[\\`*_[\]<>|~&#!]/g, '\\$&')
}

/** Names for an error message: quoted, and bounded however many there are. */
export function formatNames(names: readonly string[]): string {
  const listed = names.slice(0, 20).map((name) => `"${toSingleLine(name, 80)}"`)
  return names.length > listed.length
    ? `${listed.join(', ')} and ${names.length - listed.length} more`
    : listed.join(', ')
}

/** Titles and agent names match trimmed and in any case. */
export function normalizeName(name: string): string {
  return name.trim().normalize('NFC').toLowerCase()
}

/** A sentence, with a space before it, that names the known word nearest to `word`. It is empty if none is near. */
export function formatSuggestion(word: string, known: readonly string[]): string {
  const sortLetters = (name: string): string => name.slice(0, 64).toLowerCase().replace(/[_-]/g, '')
  const nearest = known
    .map((name) => ({ name, edits: distance(sortLetters(word), sortLetters(name)) }))
    .filter(({ name, edits }) => edits <= Math.max(2, name.length / 3))
    .sort((a, b) => a.edits - b.edits)[0]
  return nearest ? ` Did you mean "${nearest.name}"?` : ''
}
