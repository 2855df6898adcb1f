import type { Agent } from '../../team.ts'

/** A turn is rapid if its model call and side effect together take less than this duration. */
const RAPID_TURN_MS = 100
const RAPID_TURNS_BEFORE_BURST = 16

const rapidTurnCounts = new WeakMap<Agent, number>()

/**
 * Each turn with a side effect normally starts a new activity, which costs about 10 ms. That matters only when the
 * model and the tool are about as fast, so this counts an agent's consecutive rapid turns on this worker.
 */
export function recordEffectTurn(agent: Agent, durationMs: number): void {
  rapidTurnCounts.set(agent, durationMs < RAPID_TURN_MS ? (rapidTurnCounts.get(agent) ?? 0) + 1 : 0)
}

/**
 * Whether the agent's next activity should run a burst: side effects of several turns. A crash in a burst makes every
 * later side effect of the conversation uncertain, which for a code agent could be thousands of messages.
 */
export function shouldBurst(agent: Agent): boolean {
  return agent.manifest.backend === 'llm' && (rapidTurnCounts.get(agent) ?? 0) >= RAPID_TURNS_BEFORE_BURST
}
