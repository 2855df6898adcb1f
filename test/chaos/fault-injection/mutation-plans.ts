import { buildFallbackScenario } from './fallback-scenario'
import type { ChaosPlan, Fault } from './run-chaos-test'
import { buildScenario } from './scenario'
import { buildTeamScenario } from './team-scenario'

const buildPlan = (expectedViolation: RegExp, scenario = buildScenario, kind: Fault = 'kill worker') => ({
  expectedViolation,
  scenarios: [scenario],
  kinds: [kind],
})

/** For each mutation: the violation that the oracle must report, and the scenario and fault that expose it. */
export const MUTATION_PLANS: Record<string, Required<Pick<ChaosPlan, 'expectedViolation' | 'scenarios' | 'kinds'>>> = {
  'forget intents': buildPlan(/\[2\] .* ran \d+ times/),
  'save nothing': buildPlan(/\[1\] .* went back|\[2\] .* ran \d+ times/),
  'ignore gates': buildPlan(/\[3\] .* ran unapproved/),
  'lose mail on recovery': buildPlan(/\[mail\] .* 0 times/, buildTeamScenario),
  'publish twice on recovery': buildPlan(/\[bus\] .* 2 times/, buildTeamScenario),
  'let a late heartbeat erase an intent': buildPlan(
    /\[2\] .* ran \d+ times/,
    buildScenario,
    'kill worker, then deliver stale heartbeats',
  ),
  'repeat effects in a fallback': buildPlan(/\[2\] the fallback ran .* unasked/, buildFallbackScenario),
  'run calls out of order': buildPlan(/\[order\] .* began before/),
  'fork despite possible effects': buildPlan(/\[2\] the fork repeated/, buildScenario, 'terminate run'),
}
