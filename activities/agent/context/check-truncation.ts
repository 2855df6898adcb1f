import type { StepOf } from '../../../common/protocol/steps.ts'
import { createErrorInfo, type ErrorInfo } from '../../../common/util/errors.ts'
import { ProtocolAdapter } from '../../models/protocol-adapter.ts'
import type { AgentActivityContext } from '../activity-context.ts'
import { type ModelCallRequest, measureFixedInput } from '../call-model.ts'
import { detectTruncation } from './truncation.ts'

/** Returns an error if the usage of `reply` shows that the server read only part of `request`. */
export function getTruncationError(
  { agent }: AgentActivityContext,
  request: ModelCallRequest,
  reply: StepOf<'reply'>,
  earlierReplies: readonly StepOf<'reply'>[],
): ErrorInfo | undefined {
  const adapter = [agent.model, ...agent.routes.flatMap(({ models }) => models), agent.context.summaryModel]
    .find((model) => model?.name === reply.model && model.provider === reply.provider)
    ?.getAdapter(undefined)
  // A custom adapter may truncate the prompt intentionally, or count tokens differently.
  if (!(adapter instanceof ProtocolAdapter) || !adapter.mayTruncatePrompt) return undefined
  const earlierCounts = earlierReplies.map(({ usage }) => usage.input_tokens)
  const fixedTokens = measureFixedInput(request).estimate
  const minTokens = detectTruncation({ ...request, fixedTokens, earlierCounts }, reply.usage)
  if (minTokens === undefined) return undefined
  return createErrorInfo(
    'CONTEXT_LENGTH_EXCEEDED',
    `The server of "${reply.model}" counted ${reply.usage.input_tokens} input tokens where at least ${minTokens} were sent, so it truncated the prompt. Its reply was discarded. Raise the server's context length, or set the agent's contextWindow to it.`,
    { kind: 'provider', provider: reply.provider },
  )
}
