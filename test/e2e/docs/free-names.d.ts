// What a snippet in the manual may use without declaring it.
import type * as root from 'fermata-agents'
import type * as zod from 'zod'

declare global {
  const Fermata: typeof root.Fermata
  const defineTool: typeof root.defineTool
  const z: typeof zod.z

  const fermata: root.Fermata
  const team: root.Team
  const teams: root.TeamConfig[]
  const agent: root.AgentConfig
  const agents: root.AgentConfig[]
  const run: root.RunHandle
  const goal: string
  const runId: string
}
