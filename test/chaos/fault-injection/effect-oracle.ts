import { type Evidence, listApprovedRequests, listDecisions } from './evidence'
import { FALLBACK_SUFFIX } from './fallback-scenario'
import { EFFECT_TOOLS } from './scenario'

/** A timer and `Date.now()` round differently. */
const CLOCK_TOLERANCE_MS = 5

const listSideEffects = ({ effects }: Evidence) =>
  effects.filter(({ tool }) => ['write', 'pay', 'upsert'].includes(tool))

/** Within a turn, only read-only calls overlap or change order, and a rejection stops later unapproved side effects. */
export function* checkCallOrder(evidence: Evidence) {
  // After a reset, a call that was rejected before it can be approved.
  if (evidence.wasReset) return
  const firstRuns = new Map(evidence.effects.toReversed().map((effect) => [effect.id, effect]))
  for (const turn of [...evidence.scenario.turns.values()].flat()) {
    const calls = turn.filter(({ name }) => EFFECT_TOOLS.includes(name))
    for (const [index, { name, input }] of calls.entries()) {
      const run = firstRuns.get(input.id)
      if (!run) continue
      const isApproved = ['tool_call', 'uncertain_effect'].some(
        (scope) => listApprovedRequests(listDecisions(evidence, scope, input.id), run.at).length > 0,
      )
      for (const earlier of calls.slice(0, index)) {
        const { id, ms } = earlier.input
        const earlierRun = firstRuns.get(id)
        const mayOverlap = name === 'peek' && earlier.name === 'peek'
        if (earlierRun && !earlierRun.late && !mayOverlap && run.at < earlierRun.at + ms - CLOCK_TOLERANCE_MS)
          yield `[order] ${input.id} began before ${id} had ended`
        const isRejected = listDecisions(evidence, 'tool_call', id).some(({ decision }) => decision === 'reject')
        if (isRejected && name !== 'peek' && !isApproved)
          yield `[order] ${input.id} ran unapproved although ${id} was rejected`
      }
    }
  }
}

/** Once a failed agent has had a side effect, each side effect of its fallback needs an approval. */
export function* checkFallbackEffects(evidence: Evidence) {
  const effects = listSideEffects(evidence)
  for (const { id, at } of effects.filter((effect) => effect.id.includes(FALLBACK_SUFFIX))) {
    const [title] = id.split(FALLBACK_SUFFIX)
    const original = effects.find((effect) => effect.id.startsWith(`${title}/`) && effect.at < at)
    if (original && listApprovedRequests(listDecisions(evidence, 'uncertain_effect', id), at).length === 0)
      yield `[2] the fallback ran ${id} unasked, after the failed agent ran ${original.id}`
  }
}

/** The harness never passes `redoEffects`, so a fork that was accepted repeats no side effect of its parent. */
export function* checkForkEffects(evidence: Evidence) {
  const parentIds = new Set(listSideEffects(evidence.parent!).map(({ id }) => id))
  for (const { id, at } of listSideEffects(evidence))
    if (parentIds.has(id) && listApprovedRequests(listDecisions(evidence, 'uncertain_effect', id), at).length === 0)
      yield `[2] the fork repeated ${id} unasked`
}
