import { formatTruncationMarker } from '../../../common/util/text.ts'

const HEAD_CHARS = 21_000
const TAIL_CHARS = 9000
/** Longer than any token that is likely to be a secret. */
const MAX_WORD_CHARS = 512

/** The head and tail of a stream of text, in constant memory. */
export class BoundedOutput {
  private head = ''
  private tail = ''
  private length = 0

  append(text: string): void {
    const remainingChars = HEAD_CHARS - this.head.length
    this.head += text.slice(0, remainingChars)
    this.tail = (this.tail + text.slice(remainingChars)).slice(-TAIL_CHARS)
    this.length += text.length
  }

  getText(): string {
    if (this.length <= HEAD_CHARS + TAIL_CHARS) return this.head + this.tail
    // Also removes the partial words at the truncation boundaries, because redaction cannot match a partial secret.
    const lastWord = this.head.slice(-MAX_WORD_CHARS).search(/\S*$/)
    const head = this.head.slice(0, HEAD_CHARS - MAX_WORD_CHARS + lastWord).replace(/\p{Surrogate}$/u, '')
    const firstWordEnd = this.tail.slice(0, MAX_WORD_CHARS).search(/\s|$/)
    const tail = this.tail.slice(firstWordEnd).replace(/^\p{Surrogate}/u, '')
    return `${head}${formatTruncationMarker(this.length - head.length - tail.length)}${tail}`
  }
}
