import { getText, type Json, type LLMMessage, type ModelReply } from '../../../common/conversation/messages.ts'
import { redact } from '../../../common/util/redact.ts'
import { truncate } from '../../../common/util/text.ts'

/** Selects the content that spans include. It is redacted and truncated. Reasoning and media are never included. */
export interface Capture {
  /** The goal, task titles, system prompts, and the new input messages of each model call. */
  prompts?: boolean
  completions?: boolean
  toolInput?: boolean
  toolOutput?: boolean
  /** Maximum length of each captured string. Default 4,000. */
  maxChars?: number
}

const EVERYTHING: Capture = { prompts: true, completions: true, toolInput: true, toolOutput: true }
const DEFAULT_MAX_CHARS = 4000
/** Redaction reads this many characters beyond `maxChars`, to detect a secret that truncation would split. */
const LOOKAHEAD_CHARS = 16_000

/** All span content passes through this class. Each capture method returns `undefined` unless its kind is enabled. */
export class Capturer {
  readonly enabled: Capture
  private readonly maxChars: number

  constructor(capture: Capture | boolean = false) {
    this.enabled = capture === true ? EVERYTHING : capture || {}
    this.maxChars = this.enabled.maxChars ?? DEFAULT_MAX_CHARS
  }

  capturePrompt(text: string | undefined): string | undefined {
    return this.enabled.prompts && text ? this.redactText(text) : undefined
  }

  captureInstructions(text: string | undefined): string | undefined {
    return this.enabled.prompts && text ? JSON.stringify(this.getParts(text)) : undefined
  }

  /** Omits tool results, which the tool spans contain. */
  captureInput(messages: LLMMessage[]): string | undefined {
    if (!this.enabled.prompts) return undefined
    const converted = messages.map(({ role, content }) => ({ role, parts: this.getParts(getText(content)) }))
    const nonEmpty = converted.filter(({ parts }) => parts.length > 0)
    return nonEmpty.length > 0 ? JSON.stringify(nonEmpty) : undefined
  }

  captureOutput({ content }: ModelReply, finishReason: string): string | undefined {
    if (!this.enabled.completions) return undefined
    return JSON.stringify([{ role: 'assistant', parts: this.getParts(getText(content)), finish_reason: finishReason }])
  }

  captureToolInput(input: Json): string | undefined {
    return this.enabled.toolInput ? truncate(JSON.stringify(redact(input)), this.maxChars) : undefined
  }

  captureToolOutput(output: string | undefined): string | undefined {
    return this.enabled.toolOutput && output !== undefined ? this.redactText(output) : undefined
  }

  /** Returns the prefix of `text` that can affect the captured value. */
  getPrefix(text: string): string {
    return truncate(text, this.maxChars + LOOKAHEAD_CHARS)
  }

  private redactText(text: string): string {
    return truncate(redact(this.getPrefix(text)), this.maxChars)
  }

  private getParts(text: string): { type: 'text'; content: string }[] {
    return text ? [{ type: 'text', content: this.redactText(text) }] : []
  }
}
