import { FORMAT_VERSION, hasRule, type Versioned } from '../protocol/format.ts'
import {
  type AgentManifest,
  type CallTraits,
  getRoster,
  matchesTraits,
  type TeamManifest,
} from '../protocol/team-manifest.ts'
import type { TaskNode } from '../tasks/graph.ts'
import { type Judging, MAX_JUDGES } from '../tasks/judging.ts'
import { FermataError } from '../util/errors.ts'
import { formatNames, formatSuggestion } from '../util/text.ts'

export function buildTraits({ spec, dependents, dependencies }: TaskNode, agent: string): CallTraits {
  return {
    phase: 'worker',
    agent,
    taskRole: spec.role,
    taskPriority: spec.priority ?? 'normal',
    leaf: dependents.length === 0,
    hasDependencies: dependencies.length > 0,
  }
}

/** Describes the first requirement of `node` that `agent` does not meet, or returns `undefined`. */
export function findUnmetRequirement(agent: AgentManifest, node: TaskNode): string | undefined {
  const { requires, type, model } = node.spec
  if (!requires && !type && !model) return undefined
  const { requiredTools = [], requiredCapabilities = [], requiredBackend, requiredProvider } = requires ?? {}
  const tool = requiredTools.find((name) => !agent.tools.some((spec) => spec.name === name))
  if (tool) return `the tool "${tool}"`
  const capability = [...requiredCapabilities, ...(type ? [type] : [])].find(
    (tag) => !agent.capabilities?.includes(tag),
  )
  if (capability) return `the capability "${capability}"`
  const backend = requiredBackend ?? (model ? 'llm' : agent.backend)
  if (backend !== agent.backend) return `the backend "${backend}"`
  const routed = model
    ? undefined
    : agent.routes?.find(({ match }) => matchesTraits(match, buildTraits(node, agent.name)))
  const provider = routed?.provider ?? agent.provider
  return requiredProvider && requiredProvider !== provider ? `the provider "${requiredProvider}"` : undefined
}

/** A code agent takes only what is sent to it by name or by type, unless the team has no other kind. */
export function listEligibleAgents(roster: AgentManifest[], node: TaskNode): AgentManifest[] {
  const eligible = roster.filter((agent) => !findUnmetRequirement(agent, node))
  const modelAgents = node.spec.type ? eligible : eligible.filter((agent) => agent.backend !== 'code')
  return modelAgents.length > 0 ? modelAgents : eligible
}

/** Throws if a task in `nodes` could never run. Called before any of them starts. */
export function assertRunnable(
  nodes: TaskNode[],
  manifest: TeamManifest,
  verifyJudges: string[] | undefined,
  format: Versioned = { formatVersion: FORMAT_VERSION },
): void {
  const roster = getRoster(manifest)
  const issues = nodes.flatMap((node) => findAssignmentError(node, manifest, roster) ?? [])
  if (issues.length > 0) {
    const more = issues.length > 5 ? ` ${issues.length - 5} more tasks have such a fault.` : ''
    throw new FermataError('INVALID_TASK_REQUIREMENTS', `${issues.slice(0, 5).join(' ')}${more}`)
  }
  for (const { spec } of nodes) {
    if (spec.verify) {
      const { judges = verifyJudges, quorum } = spec.verify === true ? {} : spec.verify
      assertValidJudges(`Task "${spec.title}"`, judges, manifest)
      assertReachableQuorum(`Task "${spec.title}"`, { judges, quorum }, format)
    }
    if (!spec.model || manifest.alternateModels?.includes(spec.model)) continue
    throw new FermataError(
      'UNKNOWN_MODEL',
      `Task "${spec.title}" asks for the model "${spec.model}". Add it to the team's alternateModels.`,
    )
  }
}

function findAssignmentError(node: TaskNode, { agents }: TeamManifest, roster: AgentManifest[]): string | undefined {
  const { title, assignee } = node.spec
  const assigned = assignee === undefined ? undefined : agents.find((agent) => agent.name === assignee)
  const unmetRequirement = assigned && findUnmetRequirement(assigned, node)
  if (unmetRequirement)
    return `ASSIGNEE_REQUIREMENTS_MISMATCH: task "${title}" needs ${unmetRequirement}, which "${assignee}" lacks.`
  if (assigned || roster.some((agent) => !findUnmetRequirement(agent, node))) return undefined
  const unmetRequirements = roster
    .slice(0, 5)
    .map((agent) => `"${agent.name}" lacks ${findUnmetRequirement(agent, node)}`)
  return `NO_ELIGIBLE_AGENT: no agent can take task "${title}": ${unmetRequirements.join(', ')}.`
}

export function assertValidJudges(subject: string, judges: string[] | undefined, { agents }: TeamManifest): void {
  const createJudgeError = (detail: string): FermataError => new FermataError('INVALID_JUDGES', `${subject} ${detail}`)
  if (!judges?.length)
    throw createJudgeError('is to be judged, and has no judges. Name some, or give the run verifyJudges.')
  if (judges.length > MAX_JUDGES) throw createJudgeError(`has ${judges.length} judges, and the limit is ${MAX_JUDGES}.`)
  const names = agents.filter((agent) => agent.kind !== 'helper').map((agent) => agent.name)
  const unknown = judges.find((judge) => !names.includes(judge))
  const constrainedJudge = agents.find(
    ({ name, outputSchema }) =>
      judges.includes(name) && outputSchema && !JSON.stringify(outputSchema).includes('"accept"'),
  )
  if (constrainedJudge)
    throw createJudgeError(
      `has the judge "${constrainedJudge.name}", whose outputSchema leaves no room for { accept, critique }. Use one without.`,
    )
  if (unknown === undefined) return
  throw createJudgeError(
    `names the judge "${unknown}".${formatSuggestion(unknown, names)} The agents are ${formatNames(names)}.`,
  )
}

export function assertReachableQuorum(subject: string, { judges = [], quorum = 0 }: Judging, format: Versioned): void {
  if (quorum <= judges.length || !hasRule(format, 'strictJudging')) return
  throw new FermataError(
    'INVALID_JUDGES',
    `${subject} has a quorum of ${quorum}, which its ${judges.length} judges cannot reach. Lower quorum, or add judges.`,
  )
}
