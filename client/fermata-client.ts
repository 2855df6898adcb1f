import type { InputMessage } from '../common/conversation/check-messages.ts'
import type { TemporalOptions } from '../history/connection/temporal-options.ts'
import type { AgentRunResult } from '../history/views/results.ts'
import { buildAgentRunResult } from '../history/views/run-views.ts'
import { RunClient } from './run-client.ts'
import type { RunHandle } from './run-handle.ts'
import type { RunOptions } from './runs/start-run.ts'

export interface FermataClientOptions {
  temporal?: TemporalOptions
}

/** Client for backends: starts registered teams, follows runs and decides approvals. Needs no model API key. */
export class FermataClient extends RunClient {
  constructor(options: FermataClientOptions = {}) {
    super(options)
  }

  startAgent(
    { team, agent }: { team: string; agent: string },
    prompt: string | InputMessage[],
    options?: RunOptions,
  ): Promise<RunHandle<AgentRunResult>> {
    return this.start(team, { agent, prompt }, options, buildAgentRunResult)
  }

  async runAgent(
    member: { team: string; agent: string },
    prompt: string | InputMessage[],
    options?: RunOptions,
  ): Promise<AgentRunResult> {
    return (await this.startAgent(member, prompt, options)).settled()
  }
}
