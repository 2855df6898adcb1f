import type { Transcript } from '../../../common/conversation/transcript.ts'
import type { ActivityExit } from '../../../common/protocol/agent-activity.ts'
import { buildPlanSchema } from '../../coordinator/read-plan.ts'
import type { AgentActivityContext } from '../activity-context.ts'
import { callModel } from '../call-model.ts'
import { getTruncationError } from '../context/check-truncation.ts'
import { measureMessages } from '../context/sizes.ts'

/** Requests the conversation's next reply from the model, and records it. */
export async function runModelTurn(activity: AgentActivityContext): Promise<ActivityExit | undefined> {
  const { recorded, transcript, steps, input, streamBuffer } = activity
  const { systemPrompt: system, tools, outputSchema } = recorded.agent
  // Several servers do not support a response schema together with tools. The system prompt also has the schema.
  const answerSchema = outputSchema && tools.length === 0 ? { name: 'answer', schema: outputSchema } : undefined
  const request = {
    system,
    tools,
    messages: transcript.contextMessages,
    rewrittenThrough: transcript.rewrittenThrough,
    responseSchema:
      input.role === 'planner' && tools.length === 0 ? buildPlanSchema(recorded.team, input.hasJudges) : answerSchema,
  }

  const onDelta = streamBuffer?.begin(transcript.turns + 1)
  const reply = await callModel(activity, {
    ...request,
    onDelta,
    inputBound: ({ name }) => estimateInputFromUsage(transcript, name),
  })
  const streamedOtherText = streamBuffer?.end(reply.type === 'reply' ? reply : undefined)
  if (reply.type !== 'reply') return reply

  // `usageTracker` has counted the reply. A reply to a truncated prompt is not recorded, so its calls never run.
  const error = getTruncationError(activity, request, reply, transcript.replies)
  if (error) return { type: 'failed', error }
  steps.add(streamedOtherText ? { ...reply, redrafted: true } : reply)
  return undefined
}

/** Returns the last call's input and output tokens as the server reported them, plus a bound on later messages. */
function estimateInputFromUsage(
  { replies, contextMessages, rewrittenThrough }: Transcript,
  model: string,
): number | undefined {
  const last = replies.at(-1)
  const index = contextMessages.findLastIndex((message) => message.content === last?.content)
  if (!last || last.model !== model || last.usage.estimated || index < rewrittenThrough) return undefined
  const replyTokenBound = measureMessages(contextMessages.slice(index, index + 1)).bound
  return (
    last.usage.input_tokens +
    Math.max(last.usage.output_tokens, replyTokenBound) +
    measureMessages(contextMessages.slice(index + 1)).bound
  )
}
