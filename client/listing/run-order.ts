import { tsToMs } from '@temporalio/common'
import { Heap } from 'heap-js'
import type { ExecutionInfo } from './listed-run.ts'

/** A run's sort key. Neither field changes when the run ends or continues as new. */
export interface Position {
  startedAt: number
  runId: string
}

export interface Chain extends Position {
  /** The latest execution among those listed. */
  latest: ExecutionInfo
}

/** Maximum time by which an execution's close time may precede the start time of its successor. */
const CONTINUE_AS_NEW_SLACK_MS = 2000

export function compareNewestFirst(a: Position, b: Position): number {
  return b.startedAt - a.startedAt || Number(a.runId > b.runId) - Number(a.runId < b.runId)
}

/**
 * Groups executions, given in the server's order, into runs sorted by start time, descending. An execution starts
 * before it closes, so a run's position is final once `pages` reaches executions that closed before the run started.
 */
export async function* listChainsByStart(pages: AsyncIterable<ExecutionInfo[]>): AsyncGenerator<Chain> {
  const chains = new Map<string, Chain>()
  const yieldedRunIds = new Set<string>()
  const waiting = new Heap<Chain>(compareNewestFirst)
  function* popStartedAfter(time: number): Generator<Chain> {
    for (let next = waiting.peek(); next && next.startedAt > time; next = waiting.peek()) {
      waiting.pop()
      if (chains.get(next.runId) !== next) continue
      chains.delete(next.runId)
      yieldedRunIds.add(next.runId)
      yield next
    }
  }

  for await (const page of pages) {
    for (const info of page) {
      const runId = info.execution?.workflowId ?? ''
      const known = chains.get(runId)
      const startedAt = tsToMs(info.startTime)
      if (yieldedRunIds.has(runId) || (known && known.startedAt <= startedAt)) continue
      const chain = { runId, startedAt, latest: known?.latest ?? info }
      chains.set(runId, chain)
      waiting.push(chain)
    }
    const reached = page.at(-1)?.closeTime
    if (reached) yield* popStartedAfter(tsToMs(reached) + CONTINUE_AS_NEW_SLACK_MS)
  }
  yield* popStartedAfter(-Infinity)
}
