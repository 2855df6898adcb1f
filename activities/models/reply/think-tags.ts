import type { ContentBlock } from '../../../common/conversation/messages.ts'
import type { ModelRequest } from '../adapter.ts'

type Emit = (type: 'text' | 'reasoning', text: string) => void

export interface ThinkTags {
  open: string
  close: string
}

/** Special tokens of chat templates, which a server without a reasoning parser leaves in the text. */
export const TEMPLATE_TAGS: readonly ThinkTags[] = [
  { open: '<think>', close: '</think>' },
  { open: '<seed:think>', close: '</seed:think>' },
  { open: '<mm:think>', close: '</mm:think>' },
  { open: '[THINK]', close: '[/THINK]' },
  { open: '◁think▷', close: '◁/think▷' },
  { open: '<|channel>thought', close: '<channel|>' },
  { open: '<|channel|>analysis<|message|>', close: '<|channel|>final<|message|>' },
]

/** `TEMPLATE_TAGS` plus XML elements that some models use for reasoning and some prompts request as output. */
const ALL_TAGS: readonly ThinkTags[] = [
  ...TEMPLATE_TAGS,
  ...['thinking', 'thought', 'reasoning'].map((name) => ({ open: `<${name}>`, close: `</${name}>` })),
]

/** Matches a fenced code block, a code span or a quoted string. Markup inside one is content. */
export const QUOTED_SPAN =
  /^ *```.*\r?\n(?:(?! *```).*\r?\n)* *``` *$|`[^`\n]+`|(?<![\w\\])"(?:[^"\\\n]|\\.)*"(?!\w)|(?<![\w\\])'(?:[^'\\\n]|\\.)*'(?!\w)/gm

const TAG_PATTERN = ALL_TAGS.flatMap(({ open, close }) => [open, close].map((tag) => RegExp.escape(tag))).join('|')
const QUOTED_SPAN_OR_TAG = new RegExp(`${QUOTED_SPAN.source}|(${TAG_PATTERN})`, 'gm')

/** Returns whether the request contains `tag`, in which case the model may be repeating it as content. */
export type IsInRequest = (tag: string) => boolean

/** Returns a memoized search of the system prompt, the user's text and the tool results of `request`. */
export function createRequestSearch({ system = '', messages }: ModelRequest): IsInRequest {
  const results = new Map<string, boolean>()
  const search: IsInRequest = (tag) => {
    const hasTag = (block: ContentBlock): boolean =>
      block.type === 'tool_result' ? block.content.includes(tag) : block.type === 'text' && block.text.includes(tag)
    return system.includes(tag) || messages.some(({ role, content }) => role === 'user' && content.some(hasTag))
  }
  return (tag) => results.getOrInsertComputed(tag, search)
}

function findLeadingTags(text: string, isInRequest: IsInRequest): ThinkTags | undefined {
  const tags = ALL_TAGS.find(({ open }) => text.startsWith(open))
  return tags && (TEMPLATE_TAGS.includes(tags) || !isInRequest(tags.open)) ? tags : undefined
}

/** Returns whether `text.slice(start, end)` is used as a word in a sentence. */
function isMidSentence(text: string, start: number, end: number): boolean {
  const isAfterWord = /[\p{L},] \(?$/u.test(text.slice(Math.max(0, start - 3), start))
  return isAfterWord && /^(?: \p{Ll}|[.,;:)]|$)/u.test(text.slice(end, end + 2))
}

/** Finds the first closing tag without an opening tag. Some templates put the opening tag in the prompt. */
function findUnmatchedClosingTag(
  text: string,
  isInRequest: IsInRequest,
): { tags: ThinkTags; index: number } | undefined {
  if (!ALL_TAGS.some(({ close }) => text.includes(close))) return undefined
  const openTags = new Set<ThinkTags>()
  for (const { 1: tag, index } of text.matchAll(QUOTED_SPAN_OR_TAG)) {
    const tags = ALL_TAGS.find(({ open, close }) => tag === open || tag === close)
    if (!tags) continue
    if (tag === tags.open) openTags.add(tags)
    else if (!openTags.delete(tags) && !isMidSentence(text, index, index + tags.close.length)) {
      if (!isInRequest(tags.close)) return { tags, index }
    }
  }
  return undefined
}

export interface SplitText {
  reasoning: { text: string; tags: ThinkTags }[]
  /** A suffix of the input. */
  answer: string
}

/** Splits `text` into the answer and the reasoning before it: leading tagged blocks, and text before a lone closing tag. */
export function splitThinkTags(text: string, isInRequest: IsInRequest = () => false): SplitText {
  const reasoning: SplitText['reasoning'] = []
  let answer = text
  for (;;) {
    const leading = findLeadingTags(answer.trimStart(), isInRequest)
    const body = leading ? answer.trimStart().slice(leading.open.length) : answer
    const closing = leading
      ? { tags: leading, index: body.indexOf(leading.close) }
      : findUnmatchedClosingTag(body, isInRequest)
    if (!closing) return { reasoning, answer }
    const { tags, index } = closing
    reasoning.push({ tags, text: index < 0 ? body : body.slice(0, index) })
    answer = index < 0 ? '' : body.slice(index + tags.close.length).trimStart()
  }
}

/** Labels streamed text as `splitThinkTags` will, except before a lone closing tag, which cannot be predicted. */
export class ThinkTagSplitter {
  private readonly emit: Emit
  private readonly isInRequest: IsInRequest
  #state: 'start' | 'gap' | 'answer' | ThinkTags = 'start'
  /** Buffered text that may be the prefix of a tag. */
  #buffered = ''

  constructor(emit: Emit, isInRequest: IsInRequest = () => false) {
    this.emit = emit
    this.isInRequest = isInRequest
  }

  push(chunk: string): void {
    let text = this.#buffered + chunk
    this.#buffered = ''
    while (text) {
      if (typeof this.#state === 'object') text = this.#readReasoning(text, this.#state)
      else if (this.#state !== 'answer') text = this.#readStart(this.#state === 'gap' ? text.trimStart() : text)
      else return void this.emit('text', text)
    }
  }

  flush(): void {
    if (this.#buffered) this.emit(typeof this.#state === 'object' ? 'reasoning' : 'text', this.#buffered)
    this.#buffered = ''
  }

  /** Returns the unread part of `text`. */
  #readStart(text: string): string {
    const trimmed = text.trimStart()
    if (ALL_TAGS.some(({ open }) => open.length > trimmed.length && open.startsWith(trimmed))) {
      this.#buffered = text
      return ''
    }
    const tags = findLeadingTags(trimmed, this.isInRequest)
    this.#state = tags ?? 'answer'
    return tags ? trimmed.slice(tags.open.length) : text
  }

  /** Returns the unread part of `text`. */
  #readReasoning(text: string, { close }: ThinkTags): string {
    const closeIndex = text.indexOf(close)
    let end = closeIndex < 0 ? Math.max(0, text.length - close.length) : closeIndex
    while (closeIndex < 0 && !close.startsWith(text.slice(end))) end++
    if (end > 0) this.emit('reasoning', text.slice(0, end))
    if (closeIndex < 0) {
      this.#buffered = text.slice(end)
      return ''
    }
    this.#state = 'gap'
    return text.slice(closeIndex + close.length)
  }
}
