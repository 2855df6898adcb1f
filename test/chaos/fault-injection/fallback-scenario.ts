import { createRandom, range } from '../../support/random'
import { buildEffectCall, buildScenario, type Scenario } from './scenario'

export const FALLBACK_SUFFIX = '+fallback'

/** A random graph in which most agents fail after their last turn of calls, so that a fallback agent takes the task. */
export function buildFallbackScenario(runId: string): Scenario {
  const random = createRandom(`${runId}/fallback`)
  const scenario: Scenario = { ...buildScenario(runId), team: 'fallback' }
  // An explicit assignee keeps the circuit breaker from delaying tasks.
  for (const task of scenario.tasks) task.assignee = 'operator'
  for (const work of scenario.work.filter(() => random.chance(0.7))) {
    const part = work.title + FALLBACK_SUFFIX
    work.parts = [part]
    scenario.turns.get(work.title)!.splice(random.between(0, 2))
    scenario.turns.set(
      part,
      range(random.between(1, 2)).map((turn) =>
        range(random.between(1, 2)).map((index) => buildEffectCall(random, `${part}/${turn}.${index}`)),
      ),
    )
  }
  return scenario
}
