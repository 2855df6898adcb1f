import { WORKFLOW_TYPE } from '../../common/protocol/run-input.ts'
import type { TemporalConnection } from '../../history/connection/temporal-connection.ts'
import type { ListOptions } from '../option-schemas.ts'
import { buildListedRun, type ListedRun, listExecutionPages } from './listed-run.ts'
import { matchesFilter } from './run-filter.ts'

/** Lists open runs first, then the most recently closed. Temporal's visibility index is eventually consistent. */
export async function listRuns(connection: TemporalConnection, options: ListOptions): Promise<ListedRun[]> {
  const { checkListOptions } = await import('../option-schemas.ts')
  const { open = false, limit = Infinity, ...filter } = checkListOptions(options)
  const query = `WorkflowType = '${WORKFLOW_TYPE}' AND ExecutionStatus ${open ? "= 'Running'" : "!= 'ContinuedAsNew'"}`
  const pageSize = Object.keys(filter).length === 0 ? Math.min(limit, 500) : undefined
  const runs: ListedRun[] = []
  const seen = new Set<string>()
  for await (const page of listExecutionPages(connection, query, pageSize)) {
    for (const info of page) {
      const run = await buildListedRun(connection, info, open)
      // A reset leaves a terminated execution under the same id.
      if (runs.length < limit && !seen.has(run.runId) && (await matchesFilter(connection, run, filter))) runs.push(run)
      if (runs.length >= limit) return runs
      seen.add(run.runId)
    }
  }
  return runs
}
