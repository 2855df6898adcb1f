import { BUILT_IN_NAMES } from '../../activities/tools/grants.ts'
import { MAIL_TOOLS, SPAWN_TOOL, TEAM_TOOL_NAMES } from '../../activities/tools/team-tools.ts'
import { ALIASES, resolveToolAliases } from '../../common/policy/tool-aliases.ts'
import { FermataError } from '../../common/util/errors.ts'
import { formatNames, formatSuggestion } from '../../common/util/text.ts'
import type { AgentConfig, FermataOptions } from './config.ts'
import type { Settings } from './settings-file.ts'

export function withSettings<Config extends AgentConfig>(agent: Config, options: FermataOptions): Config {
  const { settings, defaultToolPreset } = options
  if (!settings) return agent
  const { allow, deny = [], allowSubagentSpawn, mailboxEnabled, maxTurns } = settings
  const availableTools = [...BUILT_IN_NAMES, ...TEAM_TOOL_NAMES, ...(agent.customTools ?? []).map(({ name }) => name)]
  const selectAvailable = (names: string[]): string[] =>
    resolveToolAliases(names).filter((name) => availableTools.includes(name))
  const disabledTools = [
    ...(allowSubagentSpawn === false ? [SPAWN_TOOL] : []),
    ...(mailboxEnabled === false ? MAIL_TOOLS : []),
  ]
  return {
    ...agent,
    maxTurns: agent.maxTurns ?? maxTurns,
    tools: agent.tools ?? (agent.toolPreset || defaultToolPreset ? undefined : allow && selectAvailable(allow)),
    disallowedTools: [...(agent.disallowedTools ?? []), ...selectAvailable(deny), ...disabledTools],
  }
}

/** A misspelling in `deny` would leave the tool granted. A name that resembles no known tool may be another team's. */
export function assertKnownToolNames({ allow = [], deny = [] }: Settings, agents: AgentConfig[]): void {
  const customNames = agents.flatMap(({ customTools = [] }) => customTools.map(({ name }) => name))
  const knownNames = [...BUILT_IN_NAMES, ...TEAM_TOOL_NAMES, ...ALIASES.keys(), ...customNames]
  for (const name of [...allow, ...deny].filter((toolName) => !knownNames.includes(toolName))) {
    const hint = /^[\w-]+$/.test(name) ? formatSuggestion(name, knownNames) : ' Give a name alone, with no pattern.'
    if (hint) throw new FermataError('UNKNOWN_TOOL', `The settings name the tool ${formatNames([name])}.${hint}`)
  }
}
