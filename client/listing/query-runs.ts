import { WORKFLOW_TYPE } from '../../common/protocol/run-input.ts'
import { FermataError } from '../../common/util/errors.ts'
import { ignoreNotFound, type TemporalConnection } from '../../history/connection/temporal-connection.ts'
import { RunReader } from '../../history/reader/run-reader.ts'
import type { RunFilter, RunQuery } from '../option-schemas.ts'
import { addLabels, buildListedRun, LATEST_TIME, type ListedRun, listExecutionPages, Status } from './listed-run.ts'
import { matchesFilter } from './run-filter.ts'
import { type Chain, compareNewestFirst, listChainsByStart, type Position } from './run-order.ts'

export interface RunPage {
  runs: ListedRun[]
  /** Absent on the last page. */
  nextCursor?: string
}

/** Statuses after which a later execution may continue the run. */
const CONTINUABLE_STATUSES = [
  Status.WORKFLOW_EXECUTION_STATUS_CONTINUED_AS_NEW,
  Status.WORKFLOW_EXECUTION_STATUS_TERMINATED,
]

/** Pagination is stable: no run is skipped or repeated if runs start, end or continue-as-new between pages. */
export async function queryRuns(connection: TemporalConnection, query: RunQuery): Promise<RunPage> {
  const { checkRunQuery } = await import('../option-schemas.ts')
  const { limit = 50, cursor, runId, ...filter } = checkRunQuery(query)
  if (runId !== undefined) return { runs: await findRunById(connection, runId, filter) }
  const after = cursor === undefined ? undefined : parseCursor(cursor)
  const before = new Date(Math.min(filter.until?.getTime() ?? LATEST_TIME, after ? after.startedAt + 1 : LATEST_TIME))
  const pages = listExecutionPages(
    connection,
    `WorkflowType = '${WORKFLOW_TYPE}' AND StartTime < '${before.toISOString()}'`,
  )

  const runs: ListedRun[] = []
  for await (const chain of listChainsByStart(pages)) {
    if (filter.since && chain.startedAt < filter.since.getTime()) break
    if (after && compareNewestFirst(chain, after) <= 0) continue
    const run = await getCurrentRun(connection, chain)
    if (!run || !(await matchesFilter(connection, run, filter))) continue
    if (runs.length === limit) return { runs, nextCursor: formatCursor(runs.at(-1) as ListedRun) }
    runs.push(run)
  }
  return { runs }
}

async function findRunById(connection: TemporalConnection, runId: string, filter: RunFilter): Promise<ListedRun[]> {
  const info = (await new RunReader(connection, runId).describe().catch(ignoreNotFound))?.workflowExecutionInfo
  const run = info && (await addLabels(connection, await buildListedRun(connection, info, false)))
  return run && (await matchesFilter(connection, run, filter)) ? [run] : []
}

async function getCurrentRun(
  connection: TemporalConnection,
  { runId, startedAt, latest }: Chain,
): Promise<ListedRun | undefined> {
  const info = CONTINUABLE_STATUSES.includes(latest.status ?? 0)
    ? (await connection.describe(runId).catch(ignoreNotFound))?.workflowExecutionInfo
    : latest
  return info ? { ...(await buildListedRun(connection, info, false)), startedAt: new Date(startedAt) } : undefined
}

function formatCursor({ startedAt, runId }: ListedRun): string {
  return Buffer.from(`${startedAt.getTime()} ${runId}`).toString('base64url')
}

function parseCursor(cursor: string): Position {
  const [, time, runId] = /^(\d{1,13}) (.+)$/s.exec(Buffer.from(cursor, 'base64url').toString()) ?? []
  if (runId) return { startedAt: Number(time), runId }
  throw new FermataError('INVALID_INPUT', 'This is not a cursor. Give the nextCursor of the page before, unchanged.')
}
