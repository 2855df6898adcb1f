import { checkMessages } from '../../../common/conversation/check-messages.ts'
import { getText, type LLMMessage } from '../../../common/conversation/messages.ts'
import type { ActivityExit } from '../../../common/protocol/agent-activity.ts'
import { replaceBlocksWithRefs, type SummaryCall } from '../../../common/protocol/call-records.ts'
import type { StepOf } from '../../../common/protocol/steps.ts'
import { FermataError } from '../../../common/util/errors.ts'
import { invokeHook } from '../../callbacks/invoke-callback.ts'
import type { AgentActivityContext } from '../activity-context.ts'
import { callModel, measureFixedInput } from '../call-model.ts'
import { getTruncationError } from './check-truncation.ts'
import { diffMessages } from './diff-messages.ts'
import { Instructions } from './instructions.ts'
import { measureMessages } from './sizes.ts'
import { compact, compressResults, dropOldestTurns, keepLastTurns } from './strategies.ts'
import { planSummary, SUMMARY_SYSTEM_PROMPT } from './summary.ts'

/** The fraction of `contextWindow` reserved for the reply when the agent has no `maxTokens`. */
const REPLY_SHARE = 1 / 8

/** Rewrites the model's context. The rewrite is recorded as a step, so recovery neither repeats nor changes it. */
export async function applyContextStrategy(activity: AgentActivityContext): Promise<ActivityExit | undefined> {
  const { transcript, steps, agent } = activity
  const { contextStrategy: strategy, compressResultsOver, summaryModel, contextWindow } = agent.context
  if (transcript.latestStepType === 'context') return undefined
  if (!strategy && compressResultsOver === undefined && contextWindow === undefined) return undefined

  const instructions = new Instructions(transcript)
  let contextMessages =
    compressResultsOver === undefined
      ? transcript.contextMessages
      : compressResults(transcript.contextMessages, compressResultsOver)
  if (strategy?.type === 'sliding-window') contextMessages = keepLastTurns(contextMessages, strategy.maxTurns)
  if (strategy?.type === 'compact') contextMessages = compact(contextMessages, strategy, instructions)
  if (strategy?.type === 'custom')
    contextMessages = await applyCustomStrategy(activity, strategy.compress, contextMessages)

  const job = strategy?.type === 'summarize' ? planSummary(contextMessages, strategy.maxTokens) : undefined
  const request = job && { system: SUMMARY_SYSTEM_PROMPT, messages: job.request, tools: [] }
  const summary = request && (await callModel(activity, request, summaryModel))
  if (summary && summary.type !== 'reply') return summary
  let summaryFields: { summarised: true; summary: SummaryCall } | undefined
  if (job && request && summary) {
    const error = getTruncationError(activity, request, summary, [])
    if (error) return { type: 'failed', error }
    if (summary.stop !== 'end' || !/\S/.test(getText(summary.content))) {
      throw new FermataError(
        'SUMMARY_FAILED',
        "The summary of earlier turns was cut, refused or empty. Raise the agent's maxTokens, or change summaryModel.",
        { kind: 'provider' },
      )
    }
    const prompt = replaceBlocksWithRefs(
      getText(job.request[0]?.content ?? []),
      transcript.contextMessages,
      new Set(contextMessages),
    )
    summaryFields = { summarised: true, summary: buildSummaryCall(summary, prompt) }
    contextMessages = job.viewWith(getText(summary.content))
  }

  const edit = diffMessages(
    transcript.contextMessages,
    fitContextWindow(activity, instructions.restore(contextMessages), instructions),
  )
  if (edit) steps.add({ type: 'context', view: edit, ...summaryFields })
  return undefined
}

function buildSummaryCall(
  { model, provider, request, usage, startedAt, durationMs }: StepOf<'reply'>,
  prompt: SummaryCall['prompt'],
): SummaryCall {
  return { model, provider, request, usage, startedAt, durationMs, system: SUMMARY_SYSTEM_PROMPT, prompt }
}

/** Passes `compress` a copy of `view`, which is recorded data. Messages returned unchanged are stored as references. */
async function applyCustomStrategy(
  { team }: AgentActivityContext,
  compress: (messages: LLMMessage[], tokens: number) => unknown,
  contextMessages: LLMMessage[],
): Promise<LLMMessage[]> {
  const checked = checkMessages(contextMessages)
  const known = Map.groupBy(contextMessages, (_, index) => JSON.stringify(checked[index]))
  const compressed = await invokeHook(team, 'contextStrategy.compress', async () =>
    checkMessages(await compress(structuredClone(contextMessages), measureMessages(contextMessages).estimate)),
  )
  // Equal messages are matched from the end, because strategies drop the oldest.
  return compressed
    .toReversed()
    .map((message) => known.get(JSON.stringify(message))?.pop() ?? message)
    .reverse()
}

/** Trims `view` to `contextWindow`, because a local server silently truncates the start of an oversized prompt. */
function fitContextWindow(
  { agent, recorded }: AgentActivityContext,
  contextMessages: LLMMessage[],
  instructions: Instructions,
): LLMMessage[] {
  const { contextWindow } = agent.context
  if (contextWindow === undefined) return contextMessages
  const replyTokens = Math.min(agent.sampling.maxTokens ?? contextWindow * REPLY_SHARE, contextWindow / 2)
  const availableTokens =
    contextWindow -
    replyTokens -
    measureFixedInput({ system: recorded.agent.systemPrompt, tools: recorded.agent.tools }).estimate
  if (measureMessages(contextMessages).estimate <= availableTokens) return contextMessages

  const trimmed = dropOldestTurns(contextMessages, availableTokens, instructions)
  const { estimate } = measureMessages(trimmed)
  if (estimate <= availableTokens) return trimmed
  throw new FermataError(
    'CONTEXT_LENGTH_EXCEEDED',
    `The task, the messages since the last answer and the latest turn need about ${estimate} tokens, and the contextWindow of ${contextWindow} leaves ${Math.max(0, Math.floor(availableTokens))}. Shorten them, set maxToolOutputChars, or use a larger window.`,
  )
}
