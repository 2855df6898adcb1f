import { LRUCache } from 'lru-cache'
import type { ToolContext } from '../define-tool.ts'

const MAX_TRACKED_RUNS = 10_000

export interface SessionCall {
  runId: string
  /** `<conversation>.<turn>.<index>`. */
  toolCallId: string
  /** The conversation's latest successful call to this server, on any worker. */
  previousCallId?: string
}

interface RunState {
  /** The session that answered the run's latest call in this process. */
  sessionKey?: symbol
  /** The ids of calls that completed in this process, or whose session is already included in `lossCount`. */
  knownCallIds: Set<string>
  lossCount: number
  /** Maps a conversation id to the last `lossCount` reported to it and the turn of that report. */
  reports: Map<string, { lossCount: number; turn: string | undefined }>
}

/** Detects the loss of a run's session state, so that the model is notified before a call runs in a new session. */
export class SessionLossTracker {
  private readonly runs = new LRUCache<string, RunState>({ max: MAX_TRACKED_RUNS })

  /**
   * True if `call` must get an error instead of being sent to the session `sessionKey`. That holds for each
   * conversation's first turn after a loss, because the model wrote all of that turn's calls without knowing of it.
   */
  shouldReportLoss(sessionKey: symbol, { runId, toolCallId, previousCallId }: SessionCall): boolean {
    const run = this.getRunState(runId)
    const isReplaced = run.sessionKey !== undefined && run.sessionKey !== sessionKey
    const wasAnsweredElsewhere = previousCallId !== undefined && !run.knownCallIds.has(previousCallId)
    if (isReplaced || wasAnsweredElsewhere) {
      run.lossCount++
      run.sessionKey = undefined
      if (previousCallId !== undefined) run.knownCallIds.add(previousCallId)
    }
    if (run.lossCount === 0) return false

    const segments = toolCallId.split('.')
    const [conversationId, turn] = [segments.slice(0, -2).join('.'), segments.at(-2)]
    const report = run.reports.get(conversationId)
    if (report?.lossCount === run.lossCount) return report.turn === turn
    run.reports.set(conversationId, { lossCount: run.lossCount, turn })
    return true
  }

  recordAnswer(sessionKey: symbol, { runId, toolCallId }: SessionCall): void {
    const run = this.getRunState(runId)
    run.sessionKey = sessionKey
    run.knownCallIds.add(toolCallId)
  }

  deleteRun(runId: string): void {
    this.runs.delete(runId)
  }

  private getRunState(runId: string): RunState {
    const run = this.runs.get(runId) ?? { knownCallIds: new Set<string>(), lossCount: 0, reports: new Map() }
    this.runs.set(runId, run)
    return run
  }
}

const FIRST_CALL_OF_RUN =
  '[This call is the first of this run in a new MCP session. If the run called this server before, that session was lost, along with any state it held.]'
const FIRST_CALL_OF_TASK =
  '[This is your first call in the current MCP session. If you called this server before, that session was lost, along with any state it held.]'

/**
 * A worker has no record of calls made on another worker or before a restart, so a conversation's first result in a
 * session notifies the model that the state from any earlier calls is lost.
 */
export class NewSessionNotices {
  private readonly notifiedCallers = new LRUCache<string, true>({ max: 10_000 })

  takeNotice({ runId, taskId, agentName }: ToolContext): string | undefined {
    const [isNewToRun, isNewToTask] = [this.markNotified([runId]), this.markNotified([runId, taskId, agentName])]
    if (isNewToRun) return FIRST_CALL_OF_RUN
    return isNewToTask ? FIRST_CALL_OF_TASK : undefined
  }

  private markNotified(caller: string[]): boolean {
    const key = JSON.stringify(caller)
    const isNew = !this.notifiedCallers.get(key)
    this.notifiedCallers.set(key, true)
    return isNew
  }
}
