import { resolveToolAliases } from '../../common/policy/tool-aliases.ts'
import { FermataError } from '../../common/util/errors.ts'
import { formatNames, formatSuggestion } from '../../common/util/text.ts'
import type { Tool } from './define-tool.ts'
import { FILE_TOOLS } from './files/index.ts'
import { createBashTool, type ShellExecutor } from './shell/index.ts'
import { TEAM_TOOL_NAMES } from './team-tools.ts'

const READ_TOOLS = ['file_read', 'grep', 'glob']
const WRITE_TOOLS = [...READ_TOOLS, 'file_write', 'file_edit']
const PRESETS = { readonly: READ_TOOLS, readwrite: WRITE_TOOLS, full: [...WRITE_TOOLS, 'bash'] }

export const BUILT_IN_NAMES = PRESETS.full

export type ToolPreset = keyof typeof PRESETS
export const TOOL_PRESETS = Object.keys(PRESETS) as ToolPreset[]

export interface ToolGrant {
  /** If this and `tools` are both unset, the default preset applies. Without one, the agent has no built-in tools. */
  toolPreset?: ToolPreset
  /** Built-in tool names. File and shell tools are intersected with `toolPreset`, and team tools are added to it. */
  tools?: string[]
  disallowedTools?: string[]
  /** Tools made with `defineTool`. Listing one grants it. */
  customTools?: Tool[]
}

/** The tools that can be granted to an agent in addition to its `customTools`. */
export interface AvailableTools {
  defaultPreset?: ToolPreset
  shell: ShellExecutor
  /** Each is granted by naming it in `tools`. */
  teamTools: Tool[]
}

export function grantTools(
  agentName: string,
  grant: ToolGrant,
  { defaultPreset, shell, teamTools }: AvailableTools,
): Map<string, Tool> {
  const custom = grant.customTools ?? []
  const [listedNames, disallowedNames] = [
    grant.tools && resolveToolAliases(grant.tools),
    resolveToolAliases(grant.disallowedTools ?? []),
  ]
  const knownNames = [...BUILT_IN_NAMES, ...TEAM_TOOL_NAMES, ...custom.map((tool) => tool.name)]
  const unknownNames = [...(listedNames ?? []), ...disallowedNames].filter((name) => !knownNames.includes(name))
  if (unknownNames.length > 0) {
    throw new FermataError(
      'UNKNOWN_TOOL',
      `Agent "${agentName}" names ${formatNames(unknownNames)}, but the tools are ${formatNames(knownNames)}.${formatSuggestion(unknownNames[0] ?? '', knownNames)}`,
    )
  }

  const preset = grant.toolPreset ?? (listedNames ? undefined : defaultPreset)
  const listsOnlyTeamTools =
    preset && listedNames?.length && listedNames.every((name) => TEAM_TOOL_NAMES.includes(name))
  const allowlists = [preset && PRESETS[preset], listsOnlyTeamTools ? undefined : listedNames].filter(
    (allowlist) => allowlist !== undefined,
  )
  const builtIn =
    allowlists.length > 0
      ? [...FILE_TOOLS, createBashTool(shell)].filter(({ name }) =>
          allowlists.every((allowlist) => allowlist.includes(name)),
        )
      : []

  const granted = new Map<string, Tool>()
  for (const tool of [...builtIn, ...teamTools.filter(({ name }) => listedNames?.includes(name)), ...custom]) {
    if (granted.has(tool.name)) {
      throw new FermataError('INVALID_CONFIG', `Agent "${agentName}" has two tools named "${tool.name}". Rename one.`)
    }
    granted.set(tool.name, tool)
  }
  for (const name of disallowedNames) granted.delete(name)
  return granted
}
