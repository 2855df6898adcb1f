import { RunHandle } from '../../client/run-handle.ts'
import { checkRun, startRun } from '../../client/runs/start-run.ts'
import type { BudgetLimits } from '../../common/policy/budget.ts'
import type { AgentRunner } from '../../evaluation/runner.ts'
import type { Judge, Scorer } from '../../evaluation/scorer.ts'
import type { TemporalConnection } from '../../history/connection/temporal-connection.ts'
import { buildAgentRunResult, buildTeamResult } from '../../history/views/run-views.ts'

interface JudgeTeam {
  name: string
  agents: { name: string }[]
}

/** Maps each judge given as an agent config to a single-agent team, which has the same name on every worker. */
export function listJudgeTeams(scorers: readonly Scorer[] = []): Map<Judge, JudgeTeam> {
  const teams = new Map<Judge, JudgeTeam>()
  for (const { name, judges = [] } of scorers) {
    for (const judge of judges) {
      if ('name' in judge) teams.set(judge, { name: `judge:${name}:${judge.name}`, agents: [judge] })
    }
  }
  return teams
}

/** Starts judges by name on `taskQueue`, so that any worker on that queue can execute them. */
export function createJudgeRunner(
  connection: TemporalConnection,
  taskQueue: string,
  scorers: readonly Scorer[],
  limits: BudgetLimits,
): AgentRunner<Judge> {
  const connect = async (): Promise<TemporalConnection> => connection
  return {
    getRun: (runId) => new RunHandle(runId, { connect, buildResult: buildTeamResult }),
    async startAgent(judge, prompt, options) {
      const member =
        'name' in judge ? { team: listJudgeTeams(scorers).get(judge)?.name ?? '', agent: judge.name } : judge
      const request = checkRun({ ...member, prompt }, { ...options, ...limits })
      const { reader } = await startRun(connection, request, taskQueue)
      return new RunHandle(request.runId, { connect, reader, buildResult: buildAgentRunResult })
    },
  }
}
