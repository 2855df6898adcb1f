import type { AgentManifest, Scheduling } from '../protocol/team-manifest.ts'
import { selectTopAgent } from './agent-fit.ts'

/** The input of a strategy. `agents` is in roster order and never empty. `loads` and `fits` use its indexes. */
export interface AgentCandidates {
  agents: AgentManifest[]
  /** The number of running tasks per agent. */
  loads(): number[]
  fits(): number[]
  /** Returns the next agent in round-robin order. */
  rotate(): AgentManifest
}

export function selectAgent(
  { strategy, weights }: Scheduling,
  { agents, loads, fits, rotate }: AgentCandidates,
): AgentManifest {
  const findFirstWithScore = (scores: number[], score: number): AgentManifest =>
    agents[scores.indexOf(score)] as AgentManifest
  switch (strategy) {
    case 'least-busy': {
      const running = loads()
      return findFirstWithScore(running, Math.min(...running))
    }
    case 'capability-match': {
      const scores = fits()
      return scores.some((fit) => fit > 0) ? findFirstWithScore(scores, Math.max(...scores)) : rotate()
    }
    case 'composite': {
      const running = loads()
      const highest = Math.max(1, ...running)
      const scores = fits().map((fit, i) => weights.fit * fit + weights.load * (1 - (running[i] ?? 0) / highest))
      return selectTopAgent(agents, scores)
    }
    default:
      return rotate()
  }
}
