import type { Agent, Team } from '../../activities/team.ts'
import { isTeamTool, type Tool } from '../../activities/tools/define-tool.ts'
import { BUILT_IN_NAMES } from '../../activities/tools/grants.ts'
import { TEAM_TOOL_NAMES } from '../../activities/tools/team-tools.ts'
import { resolveToolAliases } from '../../common/policy/tool-aliases.ts'
import type { RequireApproval } from '../../common/protocol/approvals.ts'
import { FermataError } from '../../common/util/errors.ts'
import { formatNames, formatSuggestion } from '../../common/util/text.ts'

/** Returns the names of the roster agents that have an equivalent of every other roster agent's tools. */
export function listAgentsWithAllTools(members: Agent[]): string[] {
  const roster = members.filter(({ manifest }) => !manifest.kind)
  const hasAllTools = (agent: Agent, other: Agent): boolean =>
    other.tools.values().every((tool) => hasEquivalentTool(agent, other, tool))
  return roster.flatMap((agent) => (roster.every((other) => hasAllTools(agent, other)) ? agent.manifest.name : []))
}

/** Equal names are insufficient: a built-in tool depends on its agent's `cwd`, and a custom tool on `credentials`. */
function hasEquivalentTool(agent: Agent, owner: Agent, tool: Tool): boolean {
  const own = agent.tools.get(tool.name)
  if (!own || isTeamTool(tool)) return own !== undefined
  if (BUILT_IN_NAMES.includes(tool.name)) return agent.cwd === owner.cwd
  return own === tool && Object.entries(owner.credentials).every(([key, value]) => agent.credentials[key] === value)
}

/**
 * The orchestrator's gate covers all of its teams, so it may name tools that this team lacks. A name that no known
 * team has, and that is close to one of this team's ungated tools, is a misspelling that would leave that tool ungated.
 */
export function assertNoMisspeltTool(rule: RequireApproval | undefined, team: Team, otherTeams: Iterable<Team>): void {
  if (!Array.isArray(rule?.tools)) return
  const gated = resolveToolAliases(rule.tools)
  const names = listToolNames(team)
  const known = [...names, ...[...otherTeams].flatMap(listToolNames), ...BUILT_IN_NAMES, ...TEAM_TOOL_NAMES]
  for (const name of gated.filter((each) => !known.includes(each))) {
    const suggestion = formatSuggestion(
      name,
      names.filter((each) => !gated.includes(each)),
    )
    if (!suggestion) continue
    throw new FermataError(
      'UNKNOWN_TOOL',
      `The orchestrator's requireApproval names ${formatNames([name])}, which no agent has.${suggestion} If it is a tool of another team, set requireApproval on that team.`,
    )
  }
}

function listToolNames({ agents, coordinator }: Team): string[] {
  return [...agents.values(), coordinator].flatMap(({ tools }) => [...tools.keys()])
}
