import { endBackendSessions } from '../activities/agent/drivers/external/idle-sessions.ts'
import { modelSettingsShape } from '../activities/models/settings-shape.ts'
import type { FindTeam, Team } from '../activities/team.ts'
import { disposeShellExecutor, type ShellExecutor } from '../activities/tools/shell/index.ts'
import { FermataError } from '../common/util/errors.ts'
import { assertWorkspaceDeclared, checkAgent, checkOptions, checkTeam } from './config/check-config.ts'
import type { AgentConfig, CoordinatorConfig, FermataOptions, TeamConfig } from './config/config.ts'
import { applyOverrides, type Overrides } from './config/overrides.ts'
import { listJudgeTeams } from './observer/scoring-judges.ts'
import { pick } from './team-builder/build-models.ts'
import { buildTeam } from './team-builder/build-team.ts'
import { assertNoMisspeltTool } from './team-builder/team-tools.ts'

let openRegistries = 0

/** The functions, keys and tool grants that runs reference by name. Workflow history can select but never add them. */
export class Registry {
  readonly options: FermataOptions
  private readonly sharesTaskQueue: boolean
  private readonly teams = new Map<string, { config: TeamConfig; team: Team }>()
  private readonly shells = new Set<ShellExecutor>()
  private readonly runTeams = new Map<string, { team: Team; bindingCount: number }>()

  /** `isFleet` means that other workers may execute this worker's runs. */
  constructor(options: FermataOptions, sharesTaskQueue = options?.temporal?.taskQueue !== undefined) {
    this.options = options
    this.sharesTaskQueue = sharesTaskQueue
    checkOptions(options)
    for (const team of listJudgeTeams(options.evaluation?.scorers).values()) this.addTeam(team)
  }

  readonly findTeam: FindTeam = (name, runId) => {
    const bound = this.runTeams.get(runId)?.team
    return bound?.name === name ? bound : this.teams.get(name)?.team
  }

  getTeamConfig(name: string): TeamConfig | undefined {
    return this.teams.get(name)?.config
  }

  /** With `overrides`, builds a team under a derived name, so that a worker without them cannot execute the run. */
  getTeam(name: string, overrides: Overrides): Team | undefined {
    const { config, team } = this.teams.get(name) ?? {}
    return config && Object.keys(overrides).length > 0
      ? this.build(applyOverrides(config, overrides, this.options))
      : team
  }

  addTeam(config: TeamConfig): void {
    checkTeam(config)
    if (this.teams.has(config.name)) {
      throw new FermataError('DUPLICATE_TEAM', `There is a team named "${config.name}" already. Use a different name.`)
    }
    const team = this.build(config)
    if (this.sharesTaskQueue) assertWorkspaceDeclared(team, this.options)
    this.teams.set(config.name, { config, team })
    this.trackShells(team)
  }

  /** Wraps `agent` in a single-agent team. It has no plan, so the orchestrator's plan gates do not apply. */
  buildSingleAgentTeam(agent: AgentConfig, overrides: Overrides): Team {
    checkAgent(agent)
    const { onPlanReady: _, requireApproval, ...options } = this.options
    const team = {
      name: `agent:${agent.name}`.slice(0, 200),
      agents: [agent],
      coordinator: pick<CoordinatorConfig>(agent, modelSettingsShape),
    }
    return this.build(Object.keys(overrides).length > 0 ? applyOverrides(team, overrides, this.options) : team, {
      ...options,
      requireApproval: { ...requireApproval, plan: false },
    })
  }

  /** Binds `team` to `runId`, so `runAgent` calls can reuse a name for different agents. Returns an unbind function. */
  bind(runId: string, team: Team): () => void {
    const binding = this.runTeams.getOrInsert(runId, { team, bindingCount: 0 })
    binding.bindingCount++
    this.trackShells(team)
    return () => {
      if (--binding.bindingCount === 0) this.runTeams.delete(runId)
    }
  }

  /** Marks the registry as in use. Returns a function that disposes of its shells and ends idle backend sessions. */
  open(): () => Promise<void> {
    openRegistries++
    return async () => {
      // Idle backend sessions are shared by the process, so they end only when the last registry is released.
      if (--openRegistries === 0) await endBackendSessions()
      await Promise.all([...this.shells].map(disposeShellExecutor))
    }
  }

  private build(config: TeamConfig, options = this.options): Team {
    const team = buildTeam(config, options)
    assertNoMisspeltTool(
      options.requireApproval,
      team,
      this.teams.values().map((other) => other.team),
    )
    return team
  }

  private trackShells({ agents }: Team): void {
    for (const { shell } of agents.values()) if (shell.dispose) this.shells.add(shell)
  }
}
