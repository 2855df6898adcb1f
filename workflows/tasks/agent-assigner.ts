import { createFitScorer } from '../../common/policy/agent-fit.ts'
import { selectAgent } from '../../common/policy/agent-selection.ts'
import { type Breaker, isBreakerOpen, recordFailure } from '../../common/policy/breaker.ts'
import { listEligibleAgents } from '../../common/policy/eligibility.ts'
import { hasRule } from '../../common/protocol/format.ts'
import type { RunSnapshot } from '../../common/protocol/run-snapshot.ts'
import { type AgentManifest, getRoster } from '../../common/protocol/team-manifest.ts'
import type { TaskNode } from '../../common/tasks/graph.ts'
import type { EventLog } from '../run/event-log.ts'
import type { Run } from '../run/run.ts'
import type { RunConfig } from '../run/run-config.ts'

export type AgentAssignerSnapshot = Pick<RunSnapshot, 'nextAgent' | 'breakers'>

/** Selects the agent of each task as it starts, and tracks what that depends on: loads and circuit breakers. */
export class AgentAssigner {
  private readonly config: RunConfig
  private readonly events: EventLog
  /** The count of tasks in progress, by agent. */
  private readonly loads = new Map<string, number>()
  private readonly breakers: Map<string, Breaker>
  private readonly scoreFit = createFitScorer()
  private roundRobinIndex: number
  private roster?: AgentManifest[]

  constructor({ config, events, plan }: Pick<Run, 'config' | 'events' | 'plan'>, snapshot: AgentAssignerSnapshot) {
    this.config = config
    this.events = events
    this.breakers = new Map(snapshot.breakers)
    this.roundRobinIndex = snapshot.nextAgent
    for (const { agent } of Object.values(plan.executions)) this.addLoad(agent, 1)
  }

  assignAgent(node: TaskNode): string {
    const name = node.spec.assignee ?? this.chooseAgent(node).name
    const breaker = this.breakers.get(name)
    if (breaker?.openUntil !== undefined && !isBreakerOpen(breaker, Date.now())) breaker.trial = node.id
    this.addLoad(name, 1)
    return name
  }

  releaseAgent(agent: string, taskId: string): void {
    this.addLoad(agent, -1)
    // A trial that ended without an outcome, as on an exhausted budget, must not keep the breaker open.
    const breaker = this.breakers.get(agent)
    if (breaker?.trial === taskId && hasRule(this.config, 'releasesBreakerTrial')) breaker.trial = undefined
  }

  recordOutcome(agent: string, hasFailed: boolean): void {
    const { breaker: policy } = this.config.manifest
    const before = this.breakers.get(agent)
    if (!policy || (!before && !hasFailed)) return
    const after = hasFailed ? recordFailure(before, policy, Date.now()) : undefined
    if (after) this.breakers.set(agent, after)
    else this.breakers.delete(agent)
    if (!before?.openUntil !== !after?.openUntil)
      this.events.record({ type: 'breaker', agent, state: after ? 'open' : 'closed' })
  }

  toSnapshot(): AgentAssignerSnapshot {
    return { nextAgent: this.roundRobinIndex, breakers: [...this.breakers] }
  }

  private chooseAgent(node: TaskNode): AgentManifest {
    this.roster ??= getRoster(this.config.manifest)
    const eligible = listEligibleAgents(this.roster, node)
    const available = eligible.filter((agent) => !isBreakerOpen(this.breakers.get(agent.name), Date.now()))
    // If every breaker is open, trying an agent is better than failing the task without an attempt.
    const agents = available.length > 0 ? available : eligible
    if (node.spec.type) return agents[0] as AgentManifest
    const { title, description = '', prompt } = node.spec
    return selectAgent(this.config.manifest.scheduling, {
      agents,
      loads: () => agents.map(({ name }) => this.loads.get(name) ?? 0),
      fits: () => this.scoreFit(agents, prompt ?? `${title} ${description}`),
      rotate: () => agents[this.roundRobinIndex++ % agents.length] as AgentManifest,
    })
  }

  private addLoad(agent: string, taskCount: number): void {
    this.loads.set(agent, (this.loads.get(agent) ?? 0) + taskCount)
  }
}
