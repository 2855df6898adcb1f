import type { ContentBlock, LLMMessage } from '../../../common/conversation/messages.ts'
import { measureMessages } from './sizes.ts'
import { addOmissionNote, countFittingTurns, splitIntoTurns, startsWith } from './strategies.ts'

const SUMMARY_HEADING = '[Summary of earlier turns]\n'

export const SUMMARY_SYSTEM_PROMPT = `Summarise this part of an agent's work, so that the agent can carry on without it.
Keep facts found, decisions made, actions already taken and their results, and what is still open. Reply with the summary only.`

export interface SummaryJob {
  request: LLMMessage[]
  viewWith(summary: string): LLMMessage[]
}

/** Above `maxTokens`, summarizes all but the last turns that fit in half of it, so that summaries are infrequent. */
export function planSummary(contextMessages: LLMMessage[], maxTokens: number): SummaryJob | undefined {
  if (measureMessages(contextMessages).estimate <= maxTokens) return undefined
  const { opening, turns } = splitIntoTurns(contextMessages)
  const kept = countFittingTurns(turns, maxTokens / 2)
  if (turns.length <= kept) return undefined

  const older = [...opening, ...turns.slice(0, -kept).flat()]
  const task = opening.filter((message) => !startsWith(message, SUMMARY_HEADING))
  return {
    request: [
      addOmissionNote(
        older.map(({ role, content }) => `${role}:\n${content.map(toPlainText).join('\n')}`).join('\n\n'),
      ),
    ],
    viewWith: (summary) => [...task, addOmissionNote(SUMMARY_HEADING + summary), ...turns.slice(-kept).flat()],
  }
}

function toPlainText(block: ContentBlock): string {
  switch (block.type) {
    case 'text':
      return block.text
    case 'tool_use':
      return `[called ${block.name} with ${JSON.stringify(block.input)}]`
    case 'tool_result':
      return `[${block.is_error ? 'error' : 'result'}: ${block.content}]`
    case 'reasoning':
      return ''
    default:
      return `[${block.type}]`
  }
}
