import type { RunHandle } from '../client/run-handle.ts'
import type { RunOptions } from '../client/runs/start-run.ts'
import { checkMessages, type InputMessage } from '../common/conversation/check-messages.ts'
import type { ContentBlock, LLMMessage } from '../common/conversation/messages.ts'
import { reportsUnknownOutcome } from '../common/conversation/transcript.ts'
import { formatNames } from '../common/util/text.ts'
import type { AgentRunResult } from '../history/views/results.ts'

type StartRun<Structured> = (
  messages: LLMMessage[],
  options?: RunOptions,
) => Promise<RunHandle<AgentRunResult<Structured>>>

const REFUSED_CONTENT_CODES = ['CONTENT_FILTERED', 'CONTEXT_LENGTH_EXCEEDED', 'REQUEST_REFUSED', 'UNSUPPORTED_CONTENT']

/** A multi-turn conversation with one agent. Each prompt is a separate run, added to `history` unless rejected. */
export class Chat<Structured> {
  private readonly start: StartRun<Structured>
  private messages: InputMessage[]
  private previous: Promise<unknown> = Promise.resolve()

  constructor(start: StartRun<Structured>, history: InputMessage[]) {
    this.start = start
    this.messages = structuredClone(history)
    checkMessages([...history, { role: 'user', content: 'The next prompt.' }])
  }

  /** A JSON-serializable copy of the messages. Pass it to `createChat` to continue in another process. */
  get history(): InputMessage[] {
    return structuredClone(this.messages)
  }

  /** Sends `content` after the previous prompt's run has ended, including any wait for approval. */
  prompt(content: InputMessage['content'], options?: RunOptions): Promise<AgentRunResult<Structured>> {
    const requestMessages = this.previous.then(() => appendUserContent(this.messages, content))
    const started = requestMessages.then((messages) => this.start(messages, options))
    const settled = started.then((handle) => handle.settled())
    const ended = settled.then(async (first) => {
      const result = first.status.code === 'suspended' ? await (await started).result() : first
      if (wasPromptRefused(result, await requestMessages)) {
        if (REFUSED_CONTENT_CODES.includes(result.errorInfo?.code ?? ''))
          this.messages = omitUnansweredResults(this.messages)
        return
      }
      // A run that was cancelled before its first step has recorded no messages.
      const messages = structuredClone(result.messages.length > 0 ? result.messages : await requestMessages)
      const warning = result.success ? undefined : await describeUnrecordedEffects(await started)
      this.messages = warning ? appendUserContent(messages, warning) : messages
    })
    this.previous = ended.catch(() => undefined)
    return settled.then((result) => (result.status.code === 'suspended' ? result : ended.then(() => result)))
  }
}

/** Merges `content` into an unfinished turn's user message, because some providers reject consecutive ones. */
function appendUserContent(history: InputMessage[], content: InputMessage['content']): LLMMessage[] {
  const messages = checkMessages([...history, { role: 'user', content }])
  const [previous, last] = [messages.at(-2), messages.at(-1) as LLMMessage]
  if (previous?.role !== 'user') return messages
  return [...messages.slice(0, -2), { role: 'user', content: [...previous.content, ...last.content] }]
}

/** Whether a gate, hook or provider rejected the prompt before any reply. Keeping it would fail every later turn. */
function wasPromptRefused(
  { status, errorInfo, messages, toolCalls }: AgentRunResult<unknown>,
  requestMessages: LLMMessage[],
): boolean {
  const hasReply = toolCalls.length > 0 || messages.length > requestMessages.length
  return !hasReply && ['error', 'rejected'].includes(status.code) && !errorInfo?.retryable
}

/** Reduces unanswered tool results to their outcomes, because they may be why the provider rejects a prompt. */
function omitUnansweredResults(history: InputMessage[]): InputMessage[] {
  const { role, content = '' } = history.at(-1) ?? {}
  if (role !== 'user' || typeof content === 'string' || content[0]?.type !== 'tool_result') return history
  const omit = (block: ContentBlock): ContentBlock[] => {
    if (block.type !== 'tool_result') return block.type === 'text' ? [block] : []
    const outcome = reportsUnknownOutcome(block) ? 'unknown' : block.is_error ? 'an error' : 'a success'
    return [{ ...block, content: `[The provider refused this result, so it is omitted. The outcome is ${outcome}.]` }]
  }
  return history.with(-1, { role, content: content.flatMap(omit) })
}

/** Returns a warning that names the tools a terminated run may have called. Its last activity was not recorded. */
async function describeUnrecordedEffects(handle: RunHandle<AgentRunResult<unknown>>): Promise<string | undefined> {
  if ((await handle.result()).errorInfo?.code !== 'RUN_TERMINATED') return undefined
  const toolNames = [...new Set((await handle.previewFork()).effects.map(({ toolName }) => toolName))]
  return toolNames.length > 0
    ? `[That turn was terminated. Calls of ${formatNames(toolNames)} may have run.]`
    : undefined
}
