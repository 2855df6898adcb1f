import { resolve } from 'node:path'
import type { RosterEntry } from '../../activities/coordinator/coordinator-prompts.ts'
import { assertPricesKnown } from '../../activities/models/pricing.ts'
import type { Agent, Team } from '../../activities/team.ts'
import { isTeamTool } from '../../activities/tools/define-tool.ts'
import { toJsonSchema } from '../../activities/tools/schema.ts'
import { assertGateMatchesTools, COORDINATOR, type TeamManifest } from '../../common/protocol/team-manifest.ts'
import { FermataError } from '../../common/util/errors.ts'
import { hashJson } from '../../common/util/hash.ts'
import { formatNames } from '../../common/util/text.ts'
import { getConfiguredKeys } from '../../history/encryption/keys.ts'
import { listSecretEncodings, listSecretValues, MIN_KEY_CHARS } from '../../platform/secrets.ts'
import { DEFAULT_CALLBACK_TIMEOUT_MS, DEFAULT_TOOL_TIMEOUT_MS } from '../../platform/timeouts.ts'
import { type AgentConfig, type FermataOptions, type TeamConfig, teamSettingsShape } from '../config/config.ts'
import { assertKnownToolNames } from '../config/settings.ts'
import { DEFAULT_DATA_DIR } from '../embedded-server/data-directory.ts'
import { isObserved } from '../observer/jobs.ts'
import { buildCoordination } from './build-coordinator.ts'
import { buildMembers } from './build-members.ts'
import { pick } from './build-models.ts'
import { buildPolicy } from './build-policy.ts'
import { listAgentsWithAllTools } from './team-tools.ts'

/** Applies the orchestrator's defaults, and splits a team into worker-local state and the recorded team manifest. */
export function buildTeam(config: TeamConfig, orchestrator: FermataOptions): Team {
  const options: FermataOptions = { ...orchestrator, ...pick<FermataOptions>(config, teamSettingsShape) }
  const { onPlanReady, onTaskDispatch, onApproval, onApprovalRequest, approvalPolicy, verdictSchema } = options
  if (onApproval && onTaskDispatch)
    throw new FermataError('INVALID_CONFIG', 'onApproval and onTaskDispatch cannot be combined. Keep one of them.')
  if (options.settings) assertKnownToolNames(options.settings, [...config.agents, ...(config.consultants ?? [])])
  assertKnownRoutedAgents(config)

  const members = buildMembers(config, options)
  const agents = new Map(members.map((agent) => [agent.manifest.name, agent]))
  if (agents.size < members.length)
    throw new FermataError(
      'INVALID_CONFIG',
      'An agent has the name of a sub-agent or a fallback, such as "NAME/Explore". Rename it.',
    )
  const roster = config.agents.map((member) => buildRosterEntry(member, agents.get(member.name) as Agent))
  const { setup: coordination, ...steering } = buildCoordination(config, options, roster)
  const allAgents = [...members, steering.coordinator, steering.profiler ?? steering.coordinator]
  const { policy, reviewers } = approvalPolicy ? buildPolicy(approvalPolicy) : {}
  const tools = allAgents.flatMap((agent) => [...agent.tools.values()])
  const declared = [orchestrator.requireApproval, config.requireApproval]

  const manifest: Omit<TeamManifest, 'hash'> = {
    agents: members.map((agent) => agent.manifest),
    ...coordination,
    routing: { ...coordination.routing, agentsWithAllTools: listAgentsWithAllTools(members) },
    ...buildExecutionSettings(options),
    sharedMemory: config.sharedMemoryStore ? 'stored' : config.sharedMemory ? 'run' : undefined,
    hasChildren: tools.some(isTeamTool) || members.some(({ handle }) => handle),
    approvePlan: declared.some((rule) => rule?.plan),
    approveTasks: declared.some((rule) => rule?.tasks),
    approveTools: declared.flatMap((rule) => (rule?.tools ? [rule.tools] : [])),
    hasPlanGate: onPlanReady !== undefined,
    hasDispatchGate: onTaskDispatch !== undefined,
    hasRoundGate: onApproval !== undefined,
    hasNotifier: onApprovalRequest !== undefined,
    policy,
    isConsequential: tools.some((tool) => tool.consequential),
    confirmConsequential: [orchestrator, config].some((each) => each.requireConsequentialConfirmation),
  }
  assertGateMatchesTools(config.requireApproval, manifest)

  const models = allAgents.flatMap(({ model, routes, context }) =>
    !model || model.provider === 'none'
      ? []
      : [model, ...routes.flatMap((route) => route.models), context.summaryModel ?? model],
  )
  const team: Team = {
    name: config.name,
    manifest: { hash: hashJson(manifest), ...manifest },
    agents,
    roster,
    ...steering,
    onPlanReady,
    onApproval,
    onTaskDispatch,
    onApprovalRequest,
    reviewers,
    verdictSchema,
    memoryStore: config.sharedMemoryStore,
    memorySchemas: config.memorySchemas,
    resultCache: options.resultCache,
    dataDir: resolve(options.dataDir ?? DEFAULT_DATA_DIR),
    estimateCost: options.estimateCost,
    models,
    toolTimeoutMs: options.defaultToolTimeoutMs ?? DEFAULT_TOOL_TIMEOUT_MS,
    callbackTimeoutMs: options.callbackTimeoutMs ?? DEFAULT_CALLBACK_TIMEOUT_MS,
    secrets: listSecretEncodings([
      ...[...models, ...tools].flatMap(({ secrets = [] }) => secrets).filter(({ length }) => length >= MIN_KEY_CHARS),
      ...members.flatMap(({ credentials }) => listSecretValues(credentials)),
      ...(getConfiguredKeys(options.temporal) ?? []),
    ]),
  }
  if (options.maxCostBudget !== undefined) assertPricesKnown(team)
  return team
}

/** Returns the settings that are copied into the manifest, with defaults applied. */
function buildExecutionSettings(options: FermataOptions) {
  const { circuitBreaker, verdictSchema, settings } = options
  const breaker = { failures: 3, cooldownMs: 30_000 }
  const weights = { fit: 0.7, load: 0.3 }
  return {
    scheduling: {
      strategy: options.schedulingStrategy ?? 'dependency-first',
      weights: { ...weights, ...pick<object>(options.schedulingWeights ?? {}, weights) },
    },
    strictAssignees: options.strictAssignees ?? true,
    revealCoordinator: options.revealCoordinator ?? false,
    breaker: circuitBreaker ? { ...breaker, ...pick<object>(Object(circuitBreaker), breaker) } : undefined,
    alternateModels: options.alternateModels,
    verdictSchema: verdictSchema && toJsonSchema(verdictSchema, 'verdictSchema'),
    maxDelegationDepth: options.maxDelegationDepth ?? 3,
    defaultLeader: settings?.defaultLeader === 'self' ? undefined : settings?.defaultLeader,
    maxConcurrency: options.maxConcurrency ?? 5,
    heartbeatTimeoutMs: options.heartbeatTimeoutMs ?? 5000,
    maxHistoryEvents: options.maxHistoryEvents,
    hasRoutes: options.modelRouting !== undefined,
    isObserved: isObserved(options),
    maxTokenBudget: options.maxTokenBudget,
    maxCostBudget: options.maxCostBudget,
  } satisfies Partial<TeamManifest>
}

/** Rejects a `modelRouting` rule for an unknown agent, which would silently never match. */
function assertKnownRoutedAgents({ modelRouting, agents, consultants = [] }: TeamConfig): void {
  const names = [...[...agents, ...consultants].map((agent) => agent.name), COORDINATOR]
  const unknownRule = modelRouting?.rules.find(
    ({ match }) =>
      match.agent !== undefined && !names.includes(match.agent.replace(/\/[^/]+$/, '')) && !names.includes(match.agent),
  )
  if (unknownRule)
    throw new FermataError(
      'INVALID_CONFIG',
      `modelRouting names the agent "${unknownRule.match.agent}", but the agents are ${formatNames(names)}.`,
    )
}

function buildRosterEntry(
  { name, description, systemPrompt, costTier, latencyClass, capabilities }: AgentConfig,
  agent: Agent,
): RosterEntry {
  return {
    name,
    model: agent.manifest.model,
    about: description ?? systemPrompt,
    costTier,
    latencyClass,
    capabilities,
    tools: [...agent.tools.keys()],
  }
}
