import { connectMCPTools, type MCPConnection } from '../../activities/tools/mcp/connect.ts'
import type { TeamConfig } from '../../worker/config/config.ts'
import { withFileContext } from '../../worker/config/read-file.ts'
import { withServerContext } from './mcp-servers.ts'
import { assertTeamBuilds, type TeamFile } from './team-file.ts'

/** Calls `use` with the teams of `files`, in order, with their MCP servers connected and the tools granted. */
export async function withConnectedTeams<Result>(
  files: TeamFile[],
  use: (...teams: TeamConfig[]) => Promise<Result>,
): Promise<Result> {
  const allConnections: Promise<MCPConnection>[] = []

  async function connectTeam({ team, orchestrator, servers }: TeamFile): Promise<TeamConfig> {
    if (servers.length === 0) return team
    const teamConnections = servers.map(({ name, options }) => withServerContext(name, () => connectMCPTools(options)))
    allConnections.push(...teamConnections)
    const connections = await Promise.all(teamConnections)
    const agents = team.agents.map((agent, agentIndex) => {
      const granted = connections.filter((_, index) => servers[index]?.agents.includes(agentIndex))
      return { ...agent, customTools: [...(agent.customTools ?? []), ...granted.flatMap(({ tools }) => tools)] }
    })
    const connected = { ...team, agents }
    assertTeamBuilds(connected, orchestrator)
    return connected
  }

  try {
    return await use(...(await Promise.all(files.map((file) => withFileContext(file.path, () => connectTeam(file))))))
  } finally {
    await Promise.allSettled(allConnections.map(async (connection) => (await connection).disconnect()))
  }
}
