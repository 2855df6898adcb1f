import type { LLMMessage } from '../../../common/conversation/messages.ts'
import type { ViewPart } from '../../../common/protocol/steps.ts'

/** Encodes `after` as index ranges of `before` and new messages. Returns undefined if the two are identical. */
export function diffMessages(before: readonly LLMMessage[], after: readonly LLMMessage[]): ViewPart[] | undefined {
  if (after.length === before.length && after.every((message, index) => message === before[index])) return undefined
  const indexes = new Map(before.map((message, index) => [message, index]))
  const parts: ViewPart[] = []
  for (const message of after) {
    const [position, last] = [indexes.get(message), parts.at(-1)]
    if (position === undefined) parts.push(message)
    else if (Array.isArray(last) && last[1] === position) last[1]++
    else parts.push([position, position + 1])
  }
  return parts
}
