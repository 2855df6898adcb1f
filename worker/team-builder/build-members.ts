import { declareHandlerTool } from '../../activities/agent/drivers/code/run-handler.ts'
import { modelSettingsShape } from '../../activities/models/settings-shape.ts'
import type { Agent } from '../../activities/team.ts'
import { isTeamTool, type Tool } from '../../activities/tools/define-tool.ts'
import {
  BUILT_IN_TYPES,
  createSpawnTool,
  formatSubagentName,
  type SubagentType,
} from '../../activities/tools/spawn-tool.ts'
import { createTeamTools, DELEGATE_TOOL, SPAWN_TOOL, TEAM_TOOL_NAMES } from '../../activities/tools/team-tools.ts'
import { UNLIMITED } from '../../common/policy/budget.ts'
import { resolveToolAliases } from '../../common/policy/tool-aliases.ts'
import type { AgentManifest } from '../../common/protocol/team-manifest.ts'
import { FermataError } from '../../common/util/errors.ts'
import { formatNames, formatSuggestion } from '../../common/util/text.ts'
import type { AgentConfig, FermataOptions, TeamConfig } from '../config/config.ts'
import { withSettings } from '../config/settings.ts'
import { buildAgent } from './build-agent.ts'
import { pick } from './build-models.ts'
import { buildExternalAgentConfig } from './external-agent.ts'

type Key = keyof AgentConfig

const COMMON_KEYS: Key[] = [
  'name',
  'description',
  'capabilities',
  'costTier',
  'latencyClass',
  'permissionBoundary',
  'cwd',
  'onToolCall',
  'timeoutMs',
  'fallback',
]
const HANDLER_TRAITS = { readOnly: true, idempotent: true, consequential: true, requireApproval: true }
/** The settings allowed with `backend` or `handle`. The others configure a model or tools, and would be ignored. */
const APPLICABLE_KEYS = {
  backend: [
    ...COMMON_KEYS,
    'backend',
    'systemPrompt',
    'beforeRun',
    'afterRun',
    'maxTurns',
    'maxTokenBudget',
    'egressPolicy',
  ],
  handle: [...COMMON_KEYS, 'handle', 'subscribe', 'watch', 'credentials', ...Object.keys(HANDLER_TRAITS)],
}

/** Builds every agent that a run of `team` can use: the roster, consultants, sub-agents and fallback handlers. */
export function buildMembers(team: TeamConfig, options: FermataOptions): Agent[] {
  const named = [...team.agents, ...(team.consultants ?? [])]
  return named.flatMap((given, index) => {
    const config = { ...given, onToolCall: given.onToolCall ?? options.onToolCall }
    const isConsultant = index >= team.agents.length
    const [agent, ...subagents] = buildMember(config, team, isConsultant ? withoutDefaultTools(options) : options)
    const { fallback } = config
    const fallbackAgents =
      typeof fallback === 'function'
        ? [buildCodeAgent({ name: `${config.name}/fallback`, handle: fallback, cwd: config.cwd }, options)]
        : []
    if (typeof fallback === 'string') assertKnownFallback(config.name, fallback, named)
    Object.assign(agent.manifest, {
      kind: isConsultant ? 'consultant' : undefined,
      fallback: fallbackAgents[0]?.manifest.name ?? fallback,
    })
    for (const helper of [...subagents, ...fallbackAgents]) helper.manifest.kind = 'helper'
    return [agent, ...subagents, ...fallbackAgents]
  })
}

/** Consultants do not inherit default tools, which would let a judge modify the work that it evaluates. */
function withoutDefaultTools({ settings, ...options }: FermataOptions): FermataOptions {
  return { ...options, defaultToolPreset: undefined, settings: settings && { ...settings, allow: undefined } }
}

function buildMember(config: AgentConfig, team: TeamConfig, options: FermataOptions): [Agent, ...Agent[]] {
  assertApplicableSettings(config, options)
  if (config.handle) return [buildCodeAgent(config, options)]
  if (config.backend)
    return [
      withBackend(
        config.backend.kind,
        buildAgent(buildExternalAgentConfig(config, config.backend), withoutModelRouting(options)),
      ),
    ]

  const resolvedConfig = withSettings(config, options)
  if (!resolvedConfig.tools?.some((name) => TEAM_TOOL_NAMES.includes(name)))
    return [buildAgent(resolvedConfig, { options })]
  const types = [
    ...new Map([...BUILT_IN_TYPES, ...(options.subagents ?? [])].map((type) => [type.name, type])).values(),
  ]
  const { spawner } = options
  const spawn = createSpawnTool(
    config.name,
    types,
    spawner &&
      ((name, call, context) => {
        const type = types.find((each) => each.name === name) as SubagentType
        const { systemPrompt, maxTurns, model } = type
        const tools = selectSubagentTools(type, agent).filter((tool) => !isTeamTool(tool))
        return spawner({ ...call, type: name, systemPrompt, maxTurns, model, tools }, context)
      }),
  )
  const others = team.agents.map(({ name }) => name).filter((name) => name !== config.name)
  const agent = buildAgent(resolvedConfig, {
    options,
    teamTools: createTeamTools({ others, spawn, memorySchemas: team.memorySchemas }),
  })
  const spawns = agent.tools.has(SPAWN_TOOL) && !spawner
  return [agent, ...(spawns ? types.map((type) => buildSubagent(type, resolvedConfig, agent, options)) : [])]
}

/** A sub-agent inherits its parent's endpoint, `cwd`, gate and credentials, but not `outputSchema` or run hooks. */
function buildSubagent(type: SubagentType, parentConfig: AgentConfig, parent: Agent, options: FermataOptions): Agent {
  const {
    outputSchema: _o,
    beforeRun: _b,
    afterRun: _a,
    subscribe: _s,
    watch: _w,
    capabilities: _c,
    ...inherited
  } = parentConfig
  const name = formatSubagentName(parentConfig.name, type.name)
  const config: AgentConfig = {
    ...Object.fromEntries(Object.entries(inherited).filter(([key]) => !(key in modelSettingsShape))),
    name,
    systemPrompt: type.systemPrompt,
    model: type.model ?? options.settings?.subagentModel,
    maxTurns: type.maxTurns ?? options.settings?.subagentMaxTurns ?? 10,
    toolPreset: undefined,
    tools: [],
    disallowedTools: [],
    customTools: selectSubagentTools(type, parent),
  }
  // Routing rules that match the parent also apply to its sub-agents, which would otherwise bypass them.
  const rules = options.modelRouting?.rules.map((rule) =>
    rule.match.agent === parentConfig.name ? { ...rule, match: { ...rule.match, agent: name } } : rule,
  )
  return buildAgent(config, {
    options: { ...options, alternateModels: undefined, modelRouting: rules && { rules } },
    parentConfig,
  })
}

function selectSubagentTools({ tools, disallowedTools = [] }: SubagentType, parent: Agent): Tool[] {
  const denied = [SPAWN_TOOL, DELEGATE_TOOL, ...resolveToolAliases(disallowedTools)]
  return [...parent.tools.values()].filter(
    ({ name }) => !denied.includes(name) && resolveToolAliases(tools ?? [name]).includes(name),
  )
}

function buildCodeAgent(config: AgentConfig, options: FermataOptions): Agent {
  const customTools = [declareHandlerTool(pick(config, HANDLER_TRAITS))]
  const agent = buildAgent({ ...config, tools: [], customTools, maxTurns: UNLIMITED }, withoutModelRouting(options))
  return withBackend('code', agent)
}

/** A routing rule that matches every agent would replace the adapter with a model. */
function withoutModelRouting(options: FermataOptions): { options: FermataOptions } {
  return { options: { ...options, modelRouting: undefined, alternateModels: undefined } }
}

function withBackend(backend: AgentManifest['backend'], agent: Agent): Agent {
  agent.manifest.backend = backend
  return agent
}

function assertApplicableSettings(config: AgentConfig, { modelRouting }: FermataOptions): void {
  const kind = config.handle ? 'handle' : config.backend && 'backend'
  const given = Object.entries(config).flatMap(([key, value]) => (value === undefined ? [] : key))
  const inapplicableKeys = given.filter((key) => (kind ? !APPLICABLE_KEYS[kind].includes(key) : key in HANDLER_TRAITS))
  if (kind && modelRouting?.rules.some(({ match }) => match.agent === config.name))
    inapplicableKeys.push('modelRouting')
  if (inapplicableKeys.length === 0) return
  const reason = {
    backend: 'has a backend, which brings its own model and tools',
    handle: 'is a code agent, with no model and no tools',
    model: 'has no handle',
  }[kind ?? 'model']
  throw new FermataError(
    'INVALID_CONFIG',
    `Agent "${config.name}" ${reason}, so ${formatNames(inapplicableKeys)} cannot apply to it.${kind ? '' : ' Set it on a tool, or for gates on the team or the run.'}`,
  )
}

function assertKnownFallback(name: string, fallback: string, agents: AgentConfig[]): void {
  const others = agents.map((agent) => agent.name).filter((other) => other !== name)
  if (others.includes(fallback)) return
  throw new FermataError(
    'INVALID_CONFIG',
    `Agent "${name}" has the fallback "${fallback}".${formatSuggestion(fallback, others)} The other agents are ${formatNames(others) || 'none'}.`,
  )
}
