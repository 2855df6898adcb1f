import type { ModelReply } from '../../../common/conversation/messages.ts'
import { joinBlockText } from '../../../common/conversation/messages.ts'
import type { PartialReply } from '../../../common/protocol/agent-activity.ts'
import type { ModelCallOptions } from '../../models/adapter.ts'

/** Buffers the partial model reply of a streaming run. It is never part of the transcript. */
export class StreamBuffer {
  private readonly onChange: () => void
  private draft?: PartialReply

  constructor(onChange: () => void) {
    this.onChange = onChange
  }

  begin(turn: number): ModelCallOptions['onDelta'] {
    const draft: PartialReply = { turn, text: { from: 0, tail: '' }, reasoning: { from: 0, tail: '' } }
    this.draft = draft
    return ({ type, text }) => {
      draft[type].tail += text
      this.onChange()
    }
  }

  /** Returns true if the streamed text is not a prefix of `reply`, as when it was parsed as a tool call. */
  end(reply: ModelReply | undefined): boolean {
    const { draft } = this
    this.draft = undefined
    if (!draft || !reply) return false
    return (['text', 'reasoning'] as const).some(
      (kind) => !joinBlockText(reply.content, kind).startsWith(draft[kind].tail),
    )
  }

  /** Keeps the last `maxChars` to fit a heartbeat. A subscriber that missed the rest waits for the recorded reply. */
  snapshot(maxChars = Infinity): PartialReply | undefined {
    if (!this.draft) return undefined
    const getTail = ({ tail }: PartialReply['text']): PartialReply['text'] => {
      const from = Math.max(0, tail.length - maxChars)
      return { from, tail: tail.slice(from) }
    }
    return { turn: this.draft.turn, text: getTail(this.draft.text), reasoning: getTail(this.draft.reasoning) }
  }
}
