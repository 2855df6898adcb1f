import { getBudgetLimit, UNLIMITED } from '../../common/policy/budget.ts'
import { declaresRoles } from '../../common/policy/governance.ts'
import {
  assessProfile,
  type Mode,
  type RoutingDecision,
  routeWithBuiltInRouter,
  type TaskProfile,
} from '../../common/policy/routing.ts'
import type { CallbackResult, RouteRequest } from '../../common/protocol/activities.ts'
import { getRoster } from '../../common/protocol/team-manifest.ts'
import type { WorkflowEvent } from '../../common/protocol/workflow-events.ts'
import { type ErrorInfo, FermataError } from '../../common/util/errors.ts'
import { runConversation } from '../agent/conversation.ts'
import { buildCoordinatorSpec } from '../agent/conversation-specs.ts'
import { invokeCallback } from './callbacks.ts'
import type { Run } from './run.ts'
import type { RunConfig } from './run-config.ts'

type RoutingResult = Omit<Extract<WorkflowEvent, { type: 'routed' }>, 'type'>

/** Decides whether `goal` gets one agent or a team, and sets `config.routing` unless the run halts first. */
export async function routeGoal(run: Run, goal: string): Promise<void> {
  const declared = getDeclaredRoute(run)
  const result = declared ? { decision: declared } : await runRouters(run, goal)
  if (!result) return
  run.config.routing = result.decision
  run.events.record({ type: 'routed', ...result })
}

function getDeclaredRoute({ config, budget }: Pick<Run, 'config' | 'budget'>): RoutingDecision | undefined {
  const { mode, planOnly, governanceIntent, preferredUnderBudget } = config.input
  if (mode) return buildDecision('override', mode, `The run sets mode "${mode}".`)
  if (declaresRoles(config.input)) {
    const mayDegrade = governanceIntent === 'preferred' && preferredUnderBudget === 'degrade' && !planOnly
    return mayDegrade && budget.hasLimit(undefined)
      ? buildDecision('policy', 'single', 'The run has a budget, so its preferred roles are given up.')
      : buildDecision('declared', 'team', 'The run declares its roles.')
  }
  return planOnly ? buildDecision('override', 'team', 'The run asks for a plan.') : undefined
}

function buildDecision(source: RoutingDecision['source'], mode: Mode, reason: string): RoutingDecision {
  return { source, mode, reasons: [reason], status: 'selected' }
}

async function runRouters(run: Run, goal: string): Promise<RoutingResult | undefined> {
  const { manifest } = run.config
  const { routing } = manifest
  const builtIn: RoutingDecision = { ...routeWithBuiltInRouter(goal, manifest), source: 'router', status: 'selected' }
  if (routing.hasRouter) {
    const options = { callerId: 'router', summary: 'Route the goal' }
    const result = await invokeCallback(run, 'fermataRoute', buildRouteRequest(run.config, goal), options)
    if (result?.fault) return handleRoutingError(run, builtIn, result.fault)
    return result && { decision: { ...builtIn, ...result.value } }
  }
  if (builtIn.mode === 'team' || !routing.profiler) return { decision: builtIn }

  const profile = await profileGoal(run, goal)
  if (profile?.fault) {
    const code = profile.fault.kind === 'timeout' ? 'ROUTING_TIMEOUT' : 'ROUTING_PROFILER_FAILED'
    return handleRoutingError(run, builtIn, { ...profile.fault, code })
  }
  if (!profile?.value) return undefined
  const assessment = assessProfile(profile.value, { ...routing, ...manifest, roster: getRoster(manifest) })
  const { confidence, reasons } = profile.value
  const upgraded: RoutingDecision = { source: 'policy', mode: 'team', reasons, confidence, status: 'selected' }
  return { decision: assessment.actualMode === 'team' ? upgraded : builtIn, assessment }
}

async function profileGoal(run: Run, goal: string): Promise<CallbackResult<TaskProfile> | undefined> {
  const { config, control } = run
  if (config.manifest.routing.profiler === 'callback') {
    const options = { callerId: 'profiler', summary: 'Profile the goal' }
    return invokeCallback(run, 'fermataProfile', buildRouteRequest(config, goal), options)
  }
  const spec = buildCoordinatorSpec(config, 'profiler', () => [JSON.stringify({ goal })])
  const end = await runConversation(run, spec)
  if (end.type === 'halted' || control.isHalted) return undefined
  return end.type === 'done' ? { type: 'called', value: end.profile } : { type: 'called', fault: end.error }
}

function handleRoutingError(
  { config, events }: Pick<Run, 'config' | 'events'>,
  builtIn: RoutingDecision,
  { code, message, ...details }: ErrorInfo,
): RoutingResult {
  if (config.manifest.routing.failurePolicy === 'fail')
    throw new FermataError(code, `Routing failed: ${message}`, details)
  events.record({ type: 'warning', message: `Routing failed, so the built-in router decides: ${message}` })
  return { decision: { ...builtIn, status: 'fallback', fallbackCode: code } }
}

function buildRouteRequest({ input, manifest }: RunConfig, goal: string): RouteRequest {
  const { tokens, cost } = getBudgetLimit(manifest, input)
  const [maxTokenBudget, maxCostBudget] = [tokens, cost].map((limit) => (limit < UNLIMITED ? limit : undefined))
  return { team: input.team, goal, budget: { maxTokenBudget, maxCostBudget } }
}
