import { createFileToolError } from './errors.ts'
import { detectLineEnding } from './text-format.ts'

/** Bounds the memory and event loop time of one edit. */
export const MAX_EDIT_SIZE = 8 * 1024 * 1024

/** Replaces `oldText` literally, treating LF and CRLF as equal. Only inserted lines get the most common line ending. */
export function replaceText(
  text: string,
  oldText: string,
  newText: string,
  replaceAll: boolean,
): { text: string; count: number } {
  const normalized = toLineFeeds(text)
  const needle = toLineFeeds(oldText)
  if (needle === toLineFeeds(newText))
    throw createFileToolError('would not change: old_string and new_string are the same.')

  const segments = normalized.split(needle)
  const count = segments.length - 1
  if (count === 0)
    throw createFileToolError(
      'does not contain old_string. Read it again and copy the text exactly, without line numbers.',
    )
  // `count` excludes overlapping matches, which are also ambiguous.
  if (!replaceAll && normalized.includes(needle, normalized.indexOf(needle) + 1))
    throw createFileToolError(
      'contains old_string more than once. Include more of the text around it, or set replace_all.',
    )

  const replacement = newText.replace(/\r?\n/g, detectLineEnding(text) ?? '\n')
  if (text.length + count * (replacement.length - needle.length) > MAX_EDIT_SIZE)
    throw createFileToolError('would grow too large to edit. Replace fewer matches, or use a shorter new_string.')

  let cursor = 0
  /** Advances `cursor` by `length` characters of `normalized`, and returns the corresponding slice of `text`. */
  function readOriginal(length: number): string {
    const start = cursor
    for (let charCount = 0; charCount < length; charCount++)
      cursor += text[cursor] === '\r' && text[cursor + 1] === '\n' ? 2 : 1
    return text.slice(start, cursor)
  }
  const originalSegments = segments.map((segment, index) => {
    if (index > 0) readOriginal(needle.length)
    return readOriginal(segment.length)
  })
  return { text: originalSegments.join(replacement), count }
}

function toLineFeeds(text: string): string {
  return text.replaceAll('\r\n', '\n')
}
