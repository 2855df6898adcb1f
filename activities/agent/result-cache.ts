import { hash } from 'node:crypto'
import { log } from '@temporalio/activity'
import type { Json } from '../../common/conversation/messages.ts'
import { isRecord } from '../../common/util/fields.ts'
import { truncate } from '../../common/util/text.ts'
import { tryCallback } from '../callbacks/invoke-callback.ts'
import { isTeamTool } from '../tools/define-tool.ts'
import type { AgentActivityContext } from './activity-context.ts'
import { listModels } from './call-model.ts'

/** Adds the answer from `team.resultCache`, if there is an entry for the same agent and input. */
export async function loadCachedResult(activity: AgentActivityContext): Promise<void> {
  const { team, transcript, steps } = activity
  if (!isCacheable(activity) || transcript.turns > 0 || transcript.latestStepType === 'answer') return
  const found = await callCacheOrWarn(activity, () => team.resultCache?.get(buildCacheKey(activity)))
  if (isRecord(found) && typeof found.output === 'string')
    steps.add({ type: 'answer', output: found.output, structured: found.structured as Json, cached: true })
}

/** Caches the answer only if it involved no side effect, gate, team state or failed call, which a hit would skip. */
export async function cacheResult(activity: AgentActivityContext): Promise<void> {
  const { team, agent, transcript } = activity
  if (!isCacheable(activity) || transcript.turnsBefore > 0) return
  const isReadOnly = transcript.calls.every(({ use, result, approvalRequests, allowed }) => {
    const tool = agent.tools.get(use.name)
    return (
      tool?.readOnly &&
      !tool.consequential &&
      !isTeamTool(tool) &&
      approvalRequests.length === 0 &&
      !allowed &&
      !result?.isError
    )
  })
  if (isReadOnly)
    await callCacheOrWarn(
      activity,
      () => team.resultCache?.set(buildCacheKey(activity), JSON.parse(JSON.stringify(transcript.result))),
      false,
    )
}

function isCacheable({ team, input, transcript, recorded }: AgentActivityContext): boolean {
  const isOwnTask = input.role === 'task' && !input.task && !input.judged && recorded.agent.backend === 'llm'
  return team.resultCache !== undefined && isOwnTask && !input.fallback && !transcript.stepTypes.has('mail')
}

function buildCacheKey({ team, agent, input, recorded, transcript }: AgentActivityContext): string {
  const { messages, replies } = transcript
  const firstReplyIndex = messages.findIndex(({ content }) => content === replies[0]?.content)
  const [model] = listModels(agent, input)
  const parts = [
    [team.name, recorded.agent, model?.rateLimitKey, agent.sampling, agent.cwd, agent.credentials, input.approveTools],
    firstReplyIndex < 0 ? messages : messages.slice(0, firstReplyIndex),
  ]
  return `result:${hash('sha256', JSON.stringify(parts))}`
}

/** Reports a cache error as a warning. No step may follow an answer, so a failed write is logged instead. */
async function callCacheOrWarn(
  { steps, team }: AgentActivityContext,
  use: () => unknown,
  mayAddStep = true,
): Promise<unknown> {
  const outcome = await tryCallback(team, use)
  if (outcome.type === 'returned') return outcome.value
  const message = truncate(`The result cache failed: ${outcome.message}`, 500)
  if (mayAddStep) steps.add({ type: 'warning', message })
  else log.warn(message)
}
