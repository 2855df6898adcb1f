import {
  buildPlannerSystemPrompt,
  buildReplannerSystemPrompt,
  buildSynthesisSystemPrompt,
  PROFILER_SYSTEM_PROMPT,
  profileSchema,
  type RosterEntry,
} from '../../activities/coordinator/coordinator-prompts.ts'
import type { LLMAdapter } from '../../activities/models/adapter.ts'
import { modelSettingsShape } from '../../activities/models/settings-shape.ts'
import type { Agent, Team } from '../../activities/team.ts'
import { TEAM_TOOL_NAMES } from '../../activities/tools/team-tools.ts'
import type { RecordedRecovery } from '../../common/policy/plan-patch.ts'
import { COORDINATOR, type TeamManifest } from '../../common/protocol/team-manifest.ts'
import { FermataError } from '../../common/util/errors.ts'
import type { AgentConfig, FermataOptions, Recovery, TeamConfig } from '../config/config.ts'
import { withSettings } from '../config/settings.ts'
import { buildAgent } from './build-agent.ts'
import { pick } from './build-models.ts'

const ROUTING_TIMEOUT_MS = 30_000

type RecordedFields = Pick<TeamManifest, 'planner' | 'synthesis' | 'profiler' | 'replanner' | 'routing' | 'recovery'>
type WorkerFields = Pick<Team, 'coordinator' | 'profiler' | 'routing' | 'replan' | 'onPlanPatch'>

/** Builds the coordination components of a run: router, planner, replanner and synthesis. */
export function buildCoordination(
  team: TeamConfig,
  options: FermataOptions,
  roster: RosterEntry[],
): { setup: RecordedFields } & WorkerFields {
  const { systemPrompt, instructions, ...own } = options.coordinator ?? {}
  if (own.tools?.some((name) => TEAM_TOOL_NAMES.includes(name)))
    throw createValidationError('The coordinator cannot have team tools. It directs the agents through its plan.')
  const hasModel =
    own.model ?? own.adapter ?? own.provider ?? own.baseURL ?? options.defaultModel ?? options.settings?.model
  const model = hasModel
    ? {}
    : pick<AgentConfig>(findDefaultModelConfig(team.agents), { ...modelSettingsShape, egressPolicy: true })
  const tools = own.tools ?? (own.toolPreset ? undefined : [])
  const config = withSettings({ ...model, maxTurns: 3, ...own, name: COORDINATOR, tools }, options)
  const agentOptions = { options: { ...options, alternateModels: undefined } }
  const coordinator = buildAgent(
    { ...config, onToolCall: tools?.length === 0 && !own.customTools ? undefined : options.onToolCall },
    agentOptions,
  )

  const { executionRouter: router, executionRouting: routing = {}, recovery = {} } = options
  const { timeoutMs = ROUTING_TIMEOUT_MS, confidenceThreshold = 0.7, failurePolicy = 'fallback' } = routing
  const usesProfiler = routing.strategy === 'hybrid' ? (routing.profiler ? 'callback' : 'model') : undefined
  const profiler: Agent | undefined =
    usesProfiler === 'model'
      ? buildAgent(
          {
            ...pick<AgentConfig>(routing, { model: true, adapter: true }),
            name: COORDINATOR,
            egressPolicy: config.egressPolicy,
            systemPrompt: PROFILER_SYSTEM_PROMPT,
            outputSchema: profileSchema,
            tools: [],
            timeoutMs,
            maxModelAttempts: 1,
          },
          { ...agentOptions, parentConfig: config },
        )
      : undefined

  const recorded = buildRecovery(recovery, options)
  const promptOverrides = { systemPrompt, instructions }
  const withPrompt = (prompt: string): TeamManifest['planner'] => ({ ...coordinator.manifest, systemPrompt: prompt })
  return {
    setup: {
      planner: withPrompt(buildPlannerSystemPrompt(roster, promptOverrides)),
      synthesis: withPrompt(buildSynthesisSystemPrompt(promptOverrides)),
      replanner:
        recorded && recorded.by !== 'callback'
          ? withPrompt(buildReplannerSystemPrompt(roster, promptOverrides))
          : undefined,
      profiler: profiler?.manifest,
      routing: { hasRouter: router !== undefined, profiler: usesProfiler, confidenceThreshold, failurePolicy },
      recovery: recorded,
    },
    coordinator,
    profiler,
    routing: { router, profiler: routing.profiler, timeoutMs },
    replan:
      typeof recovery.replanner === 'object'
        ? recovery.replanner.replan.bind(recovery.replanner)
        : recovery.onTaskOutcome,
    onPlanPatch: recovery.onPlanPatch,
  }
}

function buildRecovery(recovery: Recovery, { onApproval }: FermataOptions): RecordedRecovery | undefined {
  const { mode = 'fixed', replanner, onTaskOutcome, onPlanPatch, maxAddedTasks = 20 } = recovery
  const replanners = [replanner, onTaskOutcome].filter(Boolean).length
  if (mode === 'fixed' && replanners === 0) return undefined
  if (mode === 'fixed')
    throw createValidationError('recovery has a replanner that would never be asked. Set its mode to "repairable".')
  if (replanners !== 1)
    throw createValidationError('A repairable recovery needs exactly one of replanner and onTaskOutcome.')
  if (onApproval)
    throw createValidationError('A repairable recovery cannot be combined with onApproval, whose rounds are fixed.')
  const by = typeof replanner === 'string' ? replanner : 'callback'
  const maxPlanRevisions = recovery.maxPlanRevisions ?? (by === 'supervisor' ? 20 : 3)
  return { by, maxPlanRevisions, maxAddedTasks, hasGate: onPlanPatch !== undefined }
}

/** Returns the config that supplies the coordinator's default model. With no model, planning fails when called. */
function findDefaultModelConfig(agents: AgentConfig[]): Partial<AgentConfig> {
  const modelAgent = agents.find((agent) => !agent.backend && !agent.handle)
  if (modelAgent || process.env.FERMATA_MODEL?.trim()) return modelAgent ?? {}
  const message =
    'This team has only outside agents or code agents, and they cannot plan. Set coordinator.model, or use runTasks.'
  return { adapter: createFailingAdapter('none', message) }
}

function createValidationError(message: string): FermataError {
  return new FermataError('INVALID_CONFIG', message)
}

function createFailingAdapter(name: string, message: string): LLMAdapter {
  return { name, chat: () => Promise.reject(new FermataError('MISSING_MODEL', message)) }
}
