import { redact } from '../common/util/redact.ts'
import { truncate, truncateMiddle } from '../common/util/text.ts'

const LABEL_CHARS = 1000
const CONTENT_CHARS = 20_000
/** After this many characters, each text is truncated to `STUB_CHARS`, so that a browser can still open the page. */
const PAGE_CHARS = 40_000_000
const STUB_CHARS = 200

/** Redacts `text` before truncating it, because a truncated secret matches no pattern. */
export function formatLabel(text: string): string
export function formatLabel(text: string | undefined): string | undefined
export function formatLabel(text: string | undefined): string | undefined {
  return text && truncate(redact(text), LABEL_CHARS)
}

/** Redacts and truncates one page's prompts, outputs and tool data. Omits them unless `isIncluded` is true. */
export class ContentFilter {
  private readonly isIncluded: boolean
  private usedChars = 0

  constructor(isIncluded = false) {
    this.isIncluded = isIncluded
  }

  text(text: string | undefined): string | undefined {
    return this.isIncluded && text ? this.truncateContent(redact(text)) : undefined
  }

  json(value: unknown): string | undefined {
    return this.isIncluded ? this.truncateContent(JSON.stringify(redact(value), null, 2)) : undefined
  }

  private truncateContent(text: string): string {
    const truncated = truncateMiddle(text, this.usedChars < PAGE_CHARS ? CONTENT_CHARS : STUB_CHARS)
    this.usedChars += truncated.length
    return truncated
  }
}
