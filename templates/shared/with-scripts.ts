import type { TaskSpec, TeamConfig } from 'fermata-agents'
import { scriptedModel } from 'fermata-agents/testing'

type Script = Parameters<typeof scriptedModel>[0]

/** The team with a script in place of each model. Its coordinator plans `tasks`, then repeats what they gave. */
export default function withScripts<Team extends TeamConfig>(
  team: Team,
  tasks: TaskSpec[],
  scripts: Record<string, Script>,
) {
  const coordinator = scriptedModel(({ wantsPlan, prompt }) =>
    wantsPlan ? JSON.stringify({ tasks }) : `[Scripted reply]\n\n${prompt.slice(prompt.search(/^## /m)).trim()}`,
  )
  const unscripted = ['[Scripted reply] This agent has no script in scripted.ts.']
  return {
    ...team,
    coordinator: { adapter: coordinator },
    agents: team.agents.map((agent) => ({ ...agent, adapter: scriptedModel(scripts[agent.name] ?? unscripted) })),
  }
}
