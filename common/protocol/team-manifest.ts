import type { JsonObject, ToolSpec } from '../conversation/messages.ts'
import type { BreakerPolicy } from '../policy/breaker.ts'
import type { BudgetLimits } from '../policy/budget.ts'
import type { RecordedRecovery } from '../policy/plan-patch.ts'
import { ALIASES } from '../policy/tool-aliases.ts'
import type { Requirements, TaskSpec } from '../tasks/task-spec.ts'
import { FermataError } from '../util/errors.ts'
import { formatNames } from '../util/text.ts'
import type { RecordedPolicy, RequireApproval } from './approvals.ts'

export const COORDINATOR = 'coordinator'

export const STRATEGIES = ['dependency-first', 'round-robin', 'least-busy', 'capability-match', 'composite'] as const
export type SchedulingStrategy = (typeof STRATEGIES)[number]

export interface Scheduling {
  strategy: SchedulingStrategy
  weights: { fit: number; load: number }
}

/** What a run records of its team's `executionRouter` and `executionRouting`. */
export interface RecordedRouting {
  hasRouter: boolean
  /** The agents that hold every tool of the roster. Format 1 did not record them, and routed to any agent. */
  agentsWithAllTools?: string[]
  /** The kind of profiler that reassesses a goal classified as simple. */
  profiler?: 'model' | 'callback'
  confidenceThreshold: number
  failurePolicy: 'fallback' | 'fail'
}

export const GUARDS = ['onToolCall', 'beforeRun', 'afterRun', 'outputSchema'] as const
export type Guard = (typeof GUARDS)[number]

/** What a run records of an agent, so that it keeps its initial settings after a deploy. It grants no permissions. */
export interface AgentManifest {
  name: string
  /** Neither is on the roster. A consultant works when it is named; a helper is a sub-agent or a fallback function. */
  kind?: 'consultant' | 'helper'
  systemPrompt?: string
  capabilities?: string[]
  permissionBoundary?: string
  backend: NonNullable<Requirements['requiredBackend']>
  provider: string
  model: string
  /** The provider that each `modelRouting` rule leads to. */
  routes?: { match: Partial<CallTraits>; provider: string }[]
  /** The agent that takes over a task which this one has failed. */
  fallback?: string
  /** The message types (`subscribe`) and shared key prefixes (`watch`) that the agent is notified of. */
  subscribe?: string[]
  watch?: string[]
  maxToolOutputChars?: number
  tools: ToolSpec[]
  maxTurns: number
  /** The names in `tools` that have no side effect. Format 1 did not record them. */
  readOnlyTools?: string[]
  /** When absent, retries are limited by time. */
  maxModelAttempts?: number
  maxTokenBudget?: number
  timeoutMs?: number
  outputSchema?: JsonObject
  /** Functions that the agent must not run without. */
  guards: Guard[]
}

/** What a run records of its team, before anything else. */
export interface TeamManifest extends BudgetLimits {
  hash: string
  agents: AgentManifest[]
  planner: AgentManifest
  synthesis: AgentManifest
  profiler?: AgentManifest
  replanner?: AgentManifest
  scheduling: Scheduling
  strictAssignees: boolean
  revealCoordinator: boolean
  routing: RecordedRouting
  recovery?: RecordedRecovery
  breaker?: BreakerPolicy
  alternateModels?: string[]
  verdictSchema?: JsonObject
  sharedMemory?: 'run' | 'stored'
  maxDelegationDepth: number
  /** Who leads a team that an agent makes, if not that agent. */
  defaultLeader?: string
  /** Some agent can start others, so a run's concurrency may exceed that of its graph. */
  hasChildren: boolean
  maxConcurrency: number
  heartbeatTimeoutMs: number
  maxHistoryEvents?: number
  approvePlan: boolean
  approveTasks: boolean
  /** The orchestrator's rule and the team's. A call that any of them selects needs approval. */
  approveTools: NonNullable<RequireApproval['tools']>[]
  hasPlanGate: boolean
  hasDispatchGate: boolean
  hasRoundGate: boolean
  hasNotifier: boolean
  hasRoutes: boolean
  /** Traces or scores are made of the run after it ends. */
  isObserved: boolean
  policy?: RecordedPolicy
  /** Some agent has a consequential tool. */
  isConsequential: boolean
  /** Format 1 only, where `consequential` defaulted to false: the tools with side effects that did not set it. */
  unmarkedEffects?: string[]
  confirmConsequential: boolean
  /** Set when the run is encrypted: the id of the key that it began under. */
  keyId?: string
}

const COORDINATOR_ROLES = ['planner', 'synthesis', 'profiler', 'replanner'] as const
export type CoordinatorRole = (typeof COORDINATOR_ROLES)[number]
/** A `child` answers another agent's call, and a `handler` is a code agent that processes messages. */
export type ConversationRole = CoordinatorRole | 'task' | 'judge' | 'child' | 'handler'

export function isCoordinatorRole(role: ConversationRole): role is CoordinatorRole {
  return COORDINATOR_ROLES.includes(role as CoordinatorRole)
}

export const COORDINATOR_PHASES = ['coordinator', 'synthesis', 'profiler', 'replanner'] as const
export const AGENT_PHASES = ['short-circuit', 'worker', 'delegated', 'judge'] as const

/** What a `modelRouting` rule can match a call by. */
export interface CallTraits {
  phase: (typeof COORDINATOR_PHASES | typeof AGENT_PHASES)[number]
  agent: string
  taskRole?: string
  taskPriority?: TaskSpec['priority']
  /** No task depends on this one. */
  leaf?: boolean
  hasDependencies?: boolean
}

export function findAgentManifest(
  manifest: TeamManifest,
  role: ConversationRole,
  name: string,
): AgentManifest | undefined {
  return isCoordinatorRole(role) ? manifest[role] : manifest.agents.find((agent) => agent.name === name)
}

/** The agents that tasks are planned for and assigned to. */
export function getRoster({ agents }: Pick<TeamManifest, 'agents'>): AgentManifest[] {
  return agents.filter((agent) => !agent.kind)
}

export function listAgentNames(agents: AgentManifest[]): string[] {
  return agents.map((agent) => agent.name)
}

/** Who a caller may assign a task to. */
export function listAssignableAgents({ agents }: Pick<TeamManifest, 'agents'>): string[] {
  return listAgentNames(agents.filter((agent) => agent.kind !== 'helper'))
}

export function matchesTraits(match: Partial<CallTraits>, traits: CallTraits | undefined): boolean {
  return Object.entries(match).every(
    ([key, wanted]) => wanted === undefined || traits?.[key as keyof CallTraits] === wanted,
  )
}

/** A misspelt name would leave the real tool ungated. Format-1 runs that failed on `unmarkedEffects` replay here. */
export function assertGateMatchesTools(
  rule: RequireApproval | undefined,
  manifest: Pick<TeamManifest, 'agents' | 'planner' | 'unmarkedEffects'>,
): void {
  if (rule?.tools === 'consequential' && manifest.unmarkedEffects) {
    throw new FermataError(
      'GATE_MATCHES_NOTHING',
      `requireApproval asks for consequential tools, and the team has none, so ${formatNames(manifest.unmarkedEffects)} would run unapproved. Mark each as consequential: true or false, or readOnly.`,
    )
  }
  if (!Array.isArray(rule?.tools)) return
  const agents = [...manifest.agents, manifest.planner]
  const granted = new Set(agents.flatMap((agent) => agent.tools.map((tool) => tool.name)))
  const unknown = rule.tools.filter((name) => !granted.has(name) && !granted.has(ALIASES.get(name) ?? name))
  if (unknown.length === 0) return
  throw new FermataError(
    'UNKNOWN_TOOL',
    `requireApproval names ${formatNames(unknown)}, which no agent has. The team's tools are: ${formatNames([...granted]) || 'none'}.`,
  )
}
