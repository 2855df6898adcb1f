import { joinBlockText } from '../../common/conversation/messages.ts'
import type { PartialReply } from '../../common/protocol/agent-activity.ts'
import type { Step } from '../../common/protocol/steps.ts'
import type { StreamBody } from '../../history/views/run-event.ts'

const KINDS = ['reasoning', 'text'] as const

/**
 * A consumer's offset in the output of one agent activity (`stretch`). The output is append-only, so counts identify
 * the offset, whether the text came from a partial reply or from history.
 */
export class ActivityPosition {
  readonly activityIndex: number
  private steps: number
  /** Number of events emitted for the next step. */
  private parts: number
  /** Number of characters emitted from the partial reply. */
  private text: number
  private reasoning: number

  constructor(activityIndex: number, steps = 0, parts = 0, text = 0, reasoning = 0) {
    this.activityIndex = activityIndex
    this.steps = steps
    this.parts = parts
    this.text = text
    this.reasoning = reasoning
  }

  get counts(): number[] {
    return [this.activityIndex, this.steps, this.parts, this.text, this.reasoning]
  }

  get isAtStart(): boolean {
    return this.steps + this.parts + this.text + this.reasoning === 0
  }

  /** Updates the position before each yield, so that a cursor created at that point resumes after the event. */
  *advance(steps: Step[], partialReply?: PartialReply): Generator<StreamBody> {
    for (let step = steps[this.steps]; step; step = steps[this.steps]) {
      for (const event of this.getEvents(step).slice(this.parts)) {
        this.parts++
        yield event
      }
      this.steps++
      this.parts = 0
      if (step.type === 'reply') this.text = this.reasoning = 0
    }
    if (!partialReply || steps.length !== this.steps || this.parts > 0) return
    for (const kind of KINDS) {
      const { from, tail } = partialReply[kind]
      const text = from <= this[kind] ? tail.slice(this[kind] - from) : ''
      this[kind] += text.length
      if (text) yield { type: kind, turn: partialReply.turn, text }
    }
  }

  /** Whether the consumer has received output beyond the `recordedSteps` steps that the activity persisted. */
  isBeyond(recordedSteps: number): boolean {
    return this.steps > recordedSteps || this.parts + this.text + this.reasoning > 0
  }

  private getEvents(step: Step): StreamBody[] {
    if (step.type === 'result')
      return [{ type: 'tool_result', index: step.call, output: step.output, isError: step.isError === true }]
    if (step.type !== 'reply') return []

    const { turn, content } = step
    const isRestarted = step.redrafted && this.text + this.reasoning > 0
    const events: StreamBody[] = isRestarted ? [{ type: 'reset', turn }] : []
    for (const kind of KINDS) {
      const text = joinBlockText(content, kind).slice(isRestarted ? 0 : this[kind])
      if (text) events.push({ type: kind, turn, text })
    }
    const uses = content.filter((block) => block.type === 'tool_use')
    return [
      ...events,
      ...uses.map(({ name, input }, index): StreamBody => ({ type: 'tool_use', turn, index, toolName: name, input })),
    ]
  }
}
