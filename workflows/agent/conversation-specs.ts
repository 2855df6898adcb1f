import { buildTraits } from '../../common/policy/eligibility.ts'
import type { OutputRef, PromptPart } from '../../common/protocol/output-refs.ts'
import type { Child } from '../../common/protocol/run-snapshot.ts'
import type { Step } from '../../common/protocol/steps.ts'
import {
  type AgentManifest,
  COORDINATOR,
  type CoordinatorRole,
  getRoster,
  listAgentNames,
} from '../../common/protocol/team-manifest.ts'
import type { TaskNode } from '../../common/tasks/graph.ts'
import { formatMemoryValue, summarizeMemory } from '../../common/team/memory-summary.ts'
import type { Run } from '../run/run.ts'
import type { RunConfig } from '../run/run-config.ts'
import type { ConversationSpec } from './conversation-store.ts'

type PromptSources = Pick<Run, 'config' | 'plan' | 'team'>

const COORDINATOR_JOBS = {
  planner: { phase: 'coordinator', title: 'plan the goal' },
  synthesis: { phase: 'synthesis', title: 'write the final answer' },
  profiler: { phase: 'profiler', title: 'profile the goal' },
  replanner: { phase: 'replanner', title: 'reconsider the plan' },
} as const

export function buildCoordinatorSpec(
  { manifest }: RunConfig,
  role: CoordinatorRole,
  buildPrompt: () => PromptPart[],
): ConversationSpec {
  const { phase, title } = COORDINATOR_JOBS[role]
  return {
    id: role,
    role,
    agent: manifest[role] as AgentManifest,
    title,
    traits: { phase, agent: COORDINATOR },
    chain: [COORDINATOR],
    buildFirstStep: () => ({ type: 'prompt', parts: buildPrompt() }),
  }
}

export function buildPlannerSpec(config: RunConfig, goal: string): ConversationSpec {
  const judging = config.input.verifyJudges?.length
    ? 'Give a task "verify": true if its result matters enough to be checked by judges.\n\n'
    : ''
  return buildCoordinatorSpec(config, 'planner', () => [`Plan this goal.\n\n${judging}# Goal\n\n${goal}`])
}

export function buildSynthesisSpec({ config, plan, team }: PromptSources, goal: string): ConversationSpec {
  const buildTaskReport = (node: TaskNode): PromptPart[] => {
    const status = plan.table.getStatus(node)
    const cause = status === 'skipped' ? 'the plan was changed' : 'a task it depends on failed'
    const outcome = plan.outputRefs[node.id] ?? plan.failureMessages[node.id] ?? `It did not run, because ${cause}.`
    return [`\n\n## ${node.spec.title} (${status})\n\n`, outcome]
  }
  const buildPrompt = (): PromptPart[] => {
    // Entries without a version are task results, which the reports include in full.
    const notes = summarizeMemory([...team.state.memory].filter(([, entry]) => entry.version !== undefined))
    const memory = notes.length > 0 ? ['\n\n', ...notes] : []
    return [`# Goal\n\n${goal}\n\n# What the team did`, ...plan.graph.flatMap(buildTaskReport), ...memory]
  }
  return { ...buildCoordinatorSpec(config, 'synthesis', buildPrompt), final: true }
}

export function buildTaskSpec(sources: PromptSources, node: TaskNode, agentName: string): ConversationSpec {
  const { config, plan } = sources
  const { directPrompt, input, routing } = config
  const agent = config.getAgent(agentName)
  const buildFirstStep = (): Step => {
    if (Array.isArray(directPrompt)) return { type: 'messages', messages: directPrompt }
    const parts = buildTaskPrompt(sources, node, agentName)
    if (agent.backend !== 'code') return { type: 'prompt', parts }
    const inputs = node.dependencies.map(({ id, spec }) => ({
      id,
      title: spec.title,
      result: plan.outputRefs[id] as OutputRef,
    }))
    return { type: 'prompt', parts, assignment: { type: node.spec.type, payload: node.spec.payload, inputs } }
  }
  const traits = buildTraits(node, agentName)
  const isLastOrderedRole = input.requiredOrder && routing?.source === 'declared' && traits.leaf
  return {
    id: node.id,
    role: 'task',
    agent,
    task: node.id,
    title: node.spec.title,
    traits: routing?.mode === 'single' ? { ...traits, phase: 'short-circuit' } : traits,
    chain: [agentName],
    address: agentName,
    retry: node.spec,
    model: node.spec.model,
    requiredProvider: node.spec.requires?.requiredProvider,
    final: directPrompt || isLastOrderedRole || input.outputFrom === node.id ? true : undefined,
    buildFirstStep,
  }
}

export function buildChildSpec(config: RunConfig, child: Child, parent?: ConversationSpec): ConversationSpec {
  const { id, agent, title, call, address, opening } = child
  return {
    id,
    role: call === undefined ? 'handler' : 'child',
    agent: config.getAgent(agent),
    task: parent?.task,
    parent: parent?.id,
    title,
    // Routes match a child by the task that it works for.
    traits: { ...parent?.traits, phase: 'delegated', agent },
    requiredProvider: parent?.requiredProvider,
    chain: [...(parent?.chain ?? []), agent],
    address,
    buildFirstStep: () => opening as Step,
  }
}

/** Returns the task's prompt, which its judges are shown too. */
export function buildTaskPrompt({ config, plan, team }: PromptSources, node: TaskNode, assignee: string): PromptPart[] {
  if (typeof config.directPrompt === 'string') return [config.directPrompt]
  const { title, description, prompt, payload, memoryScope, dependencyPayload = 'output' } = node.spec
  const instruction = prompt ?? (description ? `# Task: ${title}\n\n${description}` : `# Task: ${title}`)
  const parts: PromptPart[] = [formatTeamContext(config, assignee) + instruction]
  if (payload !== undefined && config.getAgent(assignee).backend !== 'code')
    parts.push(`\n\n## Input\n\n${formatMemoryValue(payload)}`)
  if (memoryScope === 'all') return [...parts, '\n\n', ...summarizeMemory([...team.state.memory])]

  if (node.dependencies.length > 0) parts.push('\n\n## Results of the tasks this one builds on')
  for (const { id, spec } of node.dependencies) {
    const outputRef = plan.outputRefs[id] as OutputRef
    parts.push(
      `\n\n### ${spec.title}\n\n`,
      dependencyPayload === 'output' ? outputRef : { ...outputRef, as: dependencyPayload },
    )
  }
  return parts
}

function formatTeamContext({ input, manifest }: RunConfig, assignee: string): string {
  if (!input.goal || !(input.revealCoordinator ?? manifest.revealCoordinator)) return ''
  const agentNames = listAgentNames(getRoster(manifest)).join(', ')
  return `# Your team\n\nGoal: ${input.goal}\nAgents: ${agentNames}\nYou are ${assignee}. Do your own task only.\n\n`
}
