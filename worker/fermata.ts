import { RunClient } from '../client/run-client.ts'
import type { RunHandle } from '../client/run-handle.ts'
import type { RunOptions } from '../client/runs/start-run.ts'
import type { InputMessage } from '../common/conversation/check-messages.ts'
import type { AsJson, Json } from '../common/conversation/messages.ts'
import { FermataError } from '../common/util/errors.ts'
import type { AgentRunResult, TeamRunResult } from '../history/views/results.ts'
import { buildAgentRunResult } from '../history/views/run-views.ts'
import { Chat } from './chat.ts'
import { checkAgent } from './config/check-config.ts'
import type { AgentConfig, FermataOptions, TeamConfig } from './config/config.ts'
import type { Overrides } from './config/overrides.ts'
import { LocalWorker, type RestoreOptions } from './local-worker.ts'

/** A team that `createTeam` has registered. */
export type Team = Readonly<TeamConfig>

/** A client and a worker in one process. With no Temporal address, it runs the embedded server too. */
export class Fermata extends RunClient<Team, Overrides, string | AgentConfig> {
  private readonly worker: LocalWorker

  constructor(options: FermataOptions = {}) {
    const worker = new LocalWorker(options)
    super(options, worker)
    this.worker = worker
  }

  createTeam(name: string, config: Omit<TeamConfig, 'name'> & { name?: string }): Team {
    const team = { ...config, name }
    this.worker.registry.addTeam(team)
    return team
  }

  /** Creates a multi-turn conversation with `agent`, optionally continuing from an earlier chat's `history`. */
  createChat<Output = Json>(
    agent: AgentConfig<Output>,
    { history = [] }: { history?: InputMessage[] } = {},
  ): Chat<AsJson<Output>> {
    checkAgent(agent)
    return new Chat((messages, options) => this.startAgent(agent, messages, options), history)
  }

  async startAgent<Output = Json>(
    agent: AgentConfig<Output>,
    prompt: string | InputMessage[],
    options?: RunOptions & Overrides,
  ): Promise<RunHandle<AgentRunResult<AsJson<Output>>>> {
    checkAgent(agent)
    return this.worker.startRun(agent, { agent: agent.name, prompt }, options, buildAgentRunResult<AsJson<Output>>)
  }

  async runAgent<Output = Json>(
    agent: AgentConfig<Output>,
    prompt: string | InputMessage[],
    options?: RunOptions & Overrides,
  ): Promise<AgentRunResult<AsJson<Output>>> {
    return (await this.startAgent(agent, prompt, options)).settled()
  }

  /** Resumes a run in this process from its last recorded step. Resolves when it ends or is suspended. */
  restore(team: Team, options: RestoreOptions): Promise<TeamRunResult>
  restore<Output = Json>(agent: AgentConfig<Output>, options: RestoreOptions): Promise<AgentRunResult<AsJson<Output>>>
  async restore(target: Team | AgentConfig, options: RestoreOptions): Promise<TeamRunResult | AgentRunResult<unknown>> {
    if (typeof options?.runId !== 'string') throw new FermataError('INVALID_INPUT', 'restore needs { runId }.')
    return (await this.worker.restoreRun(target, options)).settled()
  }
}
