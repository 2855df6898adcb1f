import type { RunHandle } from '../client/run-handle.ts'
import type { RunOptions } from '../client/runs/start-run.ts'
import type { InputMessage } from '../common/conversation/check-messages.ts'
import { type ErrorInfo, FermataError } from '../common/util/errors.ts'
import { formatNames } from '../common/util/text.ts'
import { hasCode } from '../history/connection/temporal-connection.ts'
import type { RunProjection } from '../history/reader/run-projection.ts'
import type { AgentRunResult } from '../history/views/results.ts'
import { listEffects } from '../history/views/run-effects.ts'
import type { RunSource } from '../history/views/run-source.ts'

/** A `Fermata`, whose agents are configurations, or a `FermataClient`, whose agents are `{ team, agent }`. */
export interface AgentRunner<Agent = never> {
  getRun(runId: string): RunHandle
  startAgent(
    agent: Agent,
    prompt: string | InputMessage[],
    options?: RunOptions,
  ): Promise<RunHandle<AgentRunResult<unknown>>>
}

/** Metadata key that holds the `evalRunId` on the target and judge runs that an evaluation starts. */
export const EVAL_ID_KEY = 'eval_id'

const EXTERNAL_ERROR_KINDS: ErrorInfo['kind'][] = ['provider', 'store', 'cancellation']
const EXTERNAL_ERROR_CODES = ['LLM_CALL_TIMEOUT', 'WORKER_LOST', 'INTERNAL_ERROR', 'WORKFLOW_FAILED']

/** Whether the run ended for a reason external to its agents, and so does not measure their quality. */
export function wasInterrupted({ end, conversations }: RunProjection): boolean {
  if (!end || end.code === 'ok') return false
  if (!end.error || conversations.size === 0) return true
  return EXTERNAL_ERROR_KINDS.includes(end.error.kind) || EXTERNAL_ERROR_CODES.includes(end.error.code)
}

export interface Attempt {
  runId: string
  /** Set if the run has already ended, so that the caller need not join it or read its history again. */
  ended?: { run: RunHandle; source: RunSource }
}

/**
 * Returns the run to start, join or reuse. An interrupted run would always return the same error, so a resumed
 * evaluation uses the next attempt's id. That attempt starts from the beginning, so it requires `redoEffects` if an
 * earlier one may have started a side effect.
 */
export async function findAttempt(fermata: AgentRunner, firstId: string, redoEffects = false): Promise<Attempt> {
  const earlierAttempts: RunSource[] = []
  for (let attempt = 1; ; attempt++) {
    const run = fermata.getRun(attempt === 1 ? firstId : `${firstId}-${attempt}`)
    const source = await run
      .source()
      .catch((error) => (hasCode(error, 'RUN_NOT_FOUND') ? undefined : Promise.reject(error)))
    if (!source && !redoEffects) for (const earlier of earlierAttempts) await assertNoEffects(earlier)
    if (!source?.projection.end) return { runId: run.id }
    if (!wasInterrupted(source.projection)) return { runId: run.id, ended: { run, source } }
    earlierAttempts.push(source)
  }
}

async function assertNoEffects(source: RunSource): Promise<void> {
  const toolNames = new Set((await listEffects(source)).map(({ toolName }) => toolName))
  if (toolNames.size === 0) return
  throw new FermataError(
    'EVALUATION_REDOES_EFFECTS',
    `The run "${source.projection.runId}" was interrupted after it called, or may have called, ${formatNames([...toolNames])}. A new run could repeat those side effects. Agree with redoEffects (--redo-effects).`,
  )
}
