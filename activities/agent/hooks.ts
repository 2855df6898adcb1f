import { checkMessages } from '../../common/conversation/check-messages.ts'
import { getText } from '../../common/conversation/messages.ts'
import type { NotRegistered } from '../../common/protocol/agent-activity.ts'
import { maskStrings } from '../../platform/secrets.ts'
import { invokeHook } from '../callbacks/invoke-callback.ts'
import type { AgentActivityContext } from './activity-context.ts'

/** A hook or schema may enforce a policy, so a worker must not continue without one that the run's manifest lists. */
export function findMissingHookOrSchema({ agent, recorded, input }: AgentActivityContext): NotRegistered | undefined {
  const missingGuard = recorded.agent.guards.find((guard) => !agent.manifest.guards.includes(guard))
  return (
    missingGuard && { type: 'missing', what: `the ${missingGuard} of agent "${input.agent}" in team "${input.team}"` }
  )
}

export async function applyBeforeRun({
  agent: { beforeRun },
  transcript,
  steps,
  input,
  runId,
  team,
}: AgentActivityContext): Promise<void> {
  if (!beforeRun || transcript.turns > 0 || transcript.stepTypes.has('before_run')) return
  const original = transcript.messages
  const prompt = getText(original.at(-1)?.content ?? [])

  const messages = await invokeHook(team, 'beforeRun', async () => {
    const context = {
      prompt,
      messages: structuredClone(original),
      agent: { name: input.agent },
      runId,
      taskId: input.task ?? input.frame.id,
    }
    const changes = (await beforeRun(context)) ?? context
    const changed = checkMessages(changes.messages ?? context.messages)
    if (changes.prompt === undefined || changes.prompt === prompt) return changed
    const mediaBlocks = changed.at(-1)?.content.filter((block) => block.type !== 'text') ?? []
    return checkMessages(
      changed.with(-1, { role: 'user', content: [...mediaBlocks, { type: 'text', text: changes.prompt }] }),
    )
  })
  steps.add({
    type: 'before_run',
    messages: JSON.stringify(messages) === JSON.stringify(original) ? undefined : maskStrings(messages, team.secrets),
  })
}
