import type { TokenUsage } from '../conversation/messages.ts'
import { type AgentManifest, getRoster, type TeamManifest } from '../protocol/team-manifest.ts'
import { FermataError } from '../util/errors.ts'
import { selectBestFit } from './agent-fit.ts'
import { listTeamReasons } from './goal-shape.ts'

export type Mode = 'single' | 'team'
const BUILT_IN_ROUTER = 'deterministic-v1'

export interface RouterVerdict {
  mode: Mode
  reasons: string[]
  routerVersion: string
  confidence?: number
}

export interface RoutingDecision extends Omit<RouterVerdict, 'routerVersion'> {
  /** `override` is the run's `mode`, `declared` its governance, and `policy` a rule over a profile or a budget. */
  source: 'override' | 'declared' | 'policy' | 'router'
  routerVersion?: string
  /** `fallback` means that a router or profiler failed, and the built-in router's verdict applies. */
  status: 'selected' | 'fallback'
  fallbackCode?: string
}

type Level = 'none' | 'preferred' | 'required'

export interface TaskProfile {
  evidenceSources: 'single' | 'multiple' | 'unknown'
  independentReview: Level
  permissionIsolation: Level
  sideEffectIntent: 'none' | 'possible' | 'required'
  conflictingObjectives: boolean
  decomposable: boolean
  parallelizable: boolean
  complexity: 'low' | 'medium' | 'high'
  confidence: number
  reasons: string[]
}

export interface RoutingAssessment {
  profile: TaskProfile
  recommendation: Mode
  actualMode: Mode
  outcome: 'applied' | 'low-confidence'
  usage?: TokenUsage
}

/** Returns the name of the agent that takes `goal` in mode `single`. */
export function selectSingleAgent(roster: AgentManifest[], goal: string): string {
  const modelAgents = roster.filter(({ backend }) => backend !== 'code')
  return selectBestFit(modelAgents.length > 0 ? modelAgents : roster, goal)
}

export function routeWithBuiltInRouter(goal: string, team: Pick<TeamManifest, 'agents' | 'routing'>): RouterVerdict {
  const causes = listTeamReasons(goal)
  const agent = selectSingleAgent(getRoster(team), goal)
  if (causes.length === 0 && team.routing.agentsWithAllTools?.includes(agent) === false)
    causes.push(`"${agent}" fits it best, and lacks tools that other agents have`)
  const reasons = causes.map((cause) => `The goal needs a team: ${cause}.`)
  return reasons.length > 0
    ? { mode: 'team', reasons, routerVersion: BUILT_IN_ROUTER }
    : { mode: 'single', reasons: ['The goal is short and shows no steps.'], routerVersion: BUILT_IN_ROUTER }
}

/** `profile` is model output, so it can select mode `team` or require a declaration, but never grants a permission. */
export function assessProfile(
  profile: TaskProfile,
  team: { confidenceThreshold: number; isConsequential: boolean; roster: AgentManifest[] },
): RoutingAssessment {
  const { evidenceSources, independentReview, conflictingObjectives, parallelizable } = profile
  const needsTeam =
    evidenceSources === 'multiple' || independentReview !== 'none' || conflictingObjectives || parallelizable
  const recommendation = needsTeam ? 'team' : 'single'
  if (profile.confidence < team.confidenceThreshold)
    return { profile, recommendation, actualMode: 'single', outcome: 'low-confidence' }

  const boundaries = new Set(team.roster.flatMap((agent) => agent.permissionBoundary ?? []))
  if (profile.sideEffectIntent !== 'none' && team.isConsequential)
    throw createDeclarationError('may have side effects, and the team has consequential tools')
  if (profile.permissionIsolation !== 'none' && boundaries.size > 1)
    throw createDeclarationError(
      "needs permissions kept apart, and the team's agents have different permissionBoundary values",
    )
  return { profile, recommendation, actualMode: recommendation, outcome: 'applied' }
}

function createDeclarationError(reason: string): FermataError {
  return new FermataError(
    'ROUTING_DECLARATION_REQUIRED',
    `The goal ${reason}. Give the run a mode or a governanceIntent.`,
  )
}
