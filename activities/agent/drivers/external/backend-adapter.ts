import {
  getText,
  type JsonObject,
  type LLMMessage,
  type ModelReply,
  NO_USAGE,
  type ReplyUsage,
  type ToolResultBlock,
  type ToolUseBlock,
} from '../../../../common/conversation/messages.ts'
import { FermataError } from '../../../../common/util/errors.ts'
import type { LLMAdapter, ModelRequest } from '../../../models/adapter.ts'
import { NOT_REPEATED_MESSAGE } from '../../tool-calls/uncertainty.ts'
import type { Backend } from './backend.ts'
import { buildPermissionInput, PERMISSION_TOOL, REJECT_TOOL, type Report, START_TOOL } from './calls.ts'

/** The line that the agent loop prepends to the result of a call that a reviewer edited. */
const EDIT_NOTE = /^\[[^\n]*\]\n/

interface Exchange {
  use: ToolUseBlock
  result: ToolResultBlock
}

/** Creates the adapter that replaces the model. It reads only the transcript, so any worker can run the next turn. */
export function createBackendAdapter({ kind }: Backend): LLMAdapter {
  return { name: kind, chat: async (request) => buildNextReply(request) }
}

function buildNextReply({ system, messages }: ModelRequest): ModelReply {
  const buildCallReply = (name: string, input: JsonObject, usage: ReplyUsage = NO_USAGE): ModelReply => {
    return { content: [{ type: 'tool_use', id: `backend-${messages.length}`, name, input }], stop: 'end', usage }
  }
  const { task, last } = readTranscript(messages)
  const buildStartReply = (): ModelReply =>
    buildCallReply(START_TOOL, { prompt: system ? `${system}\n\n${task}` : task })
  if (!last) return buildStartReply()

  const content = last.result.content.replace(EDIT_NOTE, '')
  const report = parseReport(content)
  switch (report?.type) {
    case 'answered':
      return { content: [{ type: 'text', text: report.text }], stop: 'end', usage: getUsage(report) }
    case 'asking':
      return buildCallReply(PERMISSION_TOOL, buildPermissionInput(report.request, report.ticket), getUsage(report))
    case 'lost':
      return buildStartReply()
    case 'failed':
      throw new FermataError(report.error.code, report.error.message, report.error)
  }

  if (content.startsWith(NOT_REPEATED_MESSAGE))
    throw new FermataError('OUTCOME_UNKNOWN', `The outside agent was cut off. ${content}`, { kind: 'tool' })
  if (last.use.name === PERMISSION_TOOL) return buildCallReply(REJECT_TOOL, { ticket: String(last.use.input.ticket) })
  throw new FermataError('BACKEND_DENIED', `The outside agent was not allowed to run. ${content}`, { kind: 'tool' })
}

/** A valid transcript is one text message, followed by this adapter's tool calls and their results. */
function readTranscript([first, ...rest]: readonly LLMMessage[]): { task: string; last?: Exchange } {
  const isText = first?.role === 'user' && first.content.every((block) => block.type === 'text')
  const isWellFormed = rest.every(({ content }, index) => content[0]?.type === (index % 2 ? 'tool_result' : 'tool_use'))
  if (!isText || !isWellFormed) {
    throw new FermataError(
      'INVALID_MESSAGE',
      'An outside agent takes one message of text: no images, files or earlier turns. Give it a string.',
    )
  }
  const [use, result] = rest.slice(-2).map(({ content }) => content[0])
  const last = use?.type === 'tool_use' && result?.type === 'tool_result' ? { use, result } : undefined
  return { task: getText(first.content), last }
}

/** Returns undefined for a call that did not run, whose result is plain text and not a JSON report. */
function parseReport(content: string): Report | undefined {
  try {
    return JSON.parse(content)
  } catch {
    return undefined
  }
}

/** ACP reports the context size. Its increase is used as an estimate of the billed tokens. */
function getUsage({ tokens }: { tokens: number }): ReplyUsage {
  return { input_tokens: tokens, output_tokens: 0, estimated: true }
}
