import { NO_USAGE } from '../common/conversation/messages.ts'
import { FermataError } from '../common/util/errors.ts'
import { hashJson } from '../common/util/hash.ts'
import type { AgentRunResult } from '../history/views/results.ts'
import { buildAgentRunResult } from '../history/views/run-views.ts'
import { addSpending, type EvalRecord } from './record.ts'
import { type AgentRunner, EVAL_ID_KEY, findAttempt } from './runner.ts'
import { getJudgeName, type Judge, type Scorer } from './scorer.ts'

/** Runs the judges for one record, and accumulates their token usage, cost and run ids in `spent`. */
export class JudgeClient {
  private readonly fermata: AgentRunner<Judge> | undefined
  private readonly scorer: Scorer
  private readonly record: Pick<EvalRecord, 'evalRunId' | 'id'>
  private readonly redoEffects: boolean
  usage: EvalRecord['judging']

  constructor(
    fermata: AgentRunner<Judge> | undefined,
    scorer: Scorer,
    record: Pick<EvalRecord, 'evalRunId' | 'id'>,
    redoEffects = false,
  ) {
    this.fermata = fermata
    this.scorer = scorer
    this.record = record
    this.redoEffects = redoEffects
  }

  async ask(judge: Judge, prompt: string): Promise<AgentRunResult<unknown>> {
    const { fermata, scorer, record } = this
    if (!fermata || !scorer.judges?.includes(judge)) {
      throw new FermataError('UNKNOWN_JUDGE', `The scorer "${scorer.name}" may ask only the agents in its \`judges\`.`)
    }
    const firstId = `${record.evalRunId}-judge-${hashJson([record.id, getJudgeName(judge), prompt]).slice(0, 24)}`
    const { runId, ended } = await findAttempt(fermata, firstId, this.redoEffects)
    const metadata = { [EVAL_ID_KEY]: record.evalRunId, eval_scorer: scorer.name }
    const result = await (ended
      ? buildAgentRunResult(ended.source)
      : fermata.startAgent(judge, prompt, { runId, metadata }).then((run) => run.settled()))

    const { runIds, ...previousUsage } = this.usage ?? { runIds: [], tokens: NO_USAGE }
    const spending = addSpending(previousUsage, { tokens: result.tokenUsage, cost: result.totalCost })
    this.usage = { ...spending, runIds: [...runIds, runId].sort() }
    return result
  }
}
