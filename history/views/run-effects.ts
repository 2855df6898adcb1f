import type { JsonObject } from '../../common/conversation/messages.ts'
import { type Call, getReviewerEdit } from '../../common/conversation/transcript.ts'
import { type AgentManifest, findAgentManifest } from '../../common/protocol/team-manifest.ts'
import type { ConversationProjection, RunProjection } from '../reader/run-projection.ts'
import { readTranscripts } from '../reader/transcripts.ts'
import type { RunSource } from './run-source.ts'

const ANY_TOOL = '*'

/** A side effect that occurred or may have occurred. `input` is absent if the history does not contain the call. */
export interface Effect {
  /** A task's id or, for work outside any task, the id of its conversation, such as `planner`. */
  task: string
  /** `*` if the history does not name the team's tools. */
  toolName: string
  agent?: string
  input?: JsonObject
}

/** Lists every side effect that may have started in an ended run, including those missing from its history. */
export async function listEffects(source: RunSource): Promise<Effect[]> {
  const { projection } = source
  const inherited = Object.entries(projection.input?.reused ?? {}).flatMap(([task, { effects = [] }]) =>
    effects.map((toolName) => ({ task, toolName })),
  )
  const transcripts = await readTranscripts(source)
  const own = [...projection.conversations.values()].flatMap((conversation) =>
    listConversationEffects(projection, conversation, transcripts.getTranscript(conversation.id).calls),
  )
  return [...inherited, ...own, ...(projection.hasDiscardedRecord ? listDiscardedEffects(projection) : [])]
}

function listConversationEffects(
  { manifest }: RunProjection,
  conversation: ConversationProjection,
  calls: Call[],
): Effect[] {
  const { id, task = id, agent, role, runningEffectScope, lostEffectScope } = conversation
  const effectTools = listEffectTools(manifest && findAgentManifest(manifest, role, agent))
  const mayHaveStarted = ({ use, startCount, result, approvalRequests }: Call): boolean => {
    if (startCount > 0 || result?.isOutcomeUnknown) return true
    const isBlocked = approvalRequests.some(
      ({ step, verdict }) => step.request.scope === 'tool_call' && verdict?.decision !== 'approve',
    )
    return Boolean(runningEffectScope ?? lostEffectScope) && !result && !isBlocked && effectTools.includes(use.name)
  }
  const recorded = calls.filter(mayHaveStarted).map((call) => ({
    task,
    agent,
    toolName: call.use.name,
    input: structuredClone(getReviewerEdit(call) ?? call.use.input),
  }))
  const unrecorded = [runningEffectScope, lostEffectScope].includes('any call') ? effectTools : []
  return [...recorded, ...unrecorded.map((toolName) => ({ task, agent, toolName }))]
}

/** The discarded part of the history may have run any task, with any agent available to that task. */
function listDiscardedEffects({ manifest, tasks }: RunProjection): Effect[] {
  // A reset to the first workflow task discards the manifest too.
  const toolNames = manifest ? [...new Set(manifest.agents.flatMap(listEffectTools))] : [ANY_TOOL]
  const taskIds =
    tasks.size > 0
      ? [...tasks.values()].flatMap(({ node, annotations }) => (annotations.reused ? [] : node.id))
      : ['planner']
  return taskIds.flatMap((task) => toolNames.map((toolName) => ({ task, toolName })))
}

function listEffectTools(agent: AgentManifest | undefined): string[] {
  return agent?.tools.flatMap(({ name }) => (agent.readOnlyTools?.includes(name) ? [] : name)) ?? []
}
