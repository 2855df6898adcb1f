import { type Context, Hono } from 'hono'
import type { ListedRun } from '../client/listing/listed-run.ts'
import type { RunPage } from '../client/listing/query-runs.ts'
import { compareNewestFirst, type Position } from '../client/listing/run-order.ts'
import type { RunQuery } from '../client/option-schemas.ts'
import type { PendingApproval } from '../common/protocol/approvals.ts'
import { FermataError } from '../common/util/errors.ts'
import { buildPendingApprovals } from '../history/views/approval-views.ts'
import { Access, createReadAction } from './access.ts'
import type { Settings } from './options.ts'
import { getRunLabels, type OpenRuns, type RunLookup } from './run-cache.ts'

export const MAX_LISTED = 500

export function createListRoutes(client: RunLookup, runs: OpenRuns, { authorize, teams }: Settings): Hono {
  const routes = new Hono()
  const createAccess = (context: Context): Access => new Access(authorize, context.req.raw)

  async function filterReadableRuns(access: Access, listed: ListedRun[]): Promise<ListedRun[]> {
    const allowed = listed.map(async (run) => {
      // The visibility index lacks the team and metadata of a run that was started without Fermata's client.
      const labelled = run.about === undefined ? await runs.find(run.runId) : run
      const about = labelled && getRunLabels(labelled)
      return about && (await access.findGrant(createReadAction(about))) ? [{ ...run, ...about }] : []
    })
    return (await Promise.all(allowed)).flat()
  }

  routes.get('/session', async (context) => {
    const { reviewer, permissions = [] } = await createAccess(context).requireGrant({ action: 'list' })
    return context.json({ reviewer, permissions, teams })
  })
  routes.get('/runs', async (context) => {
    const access = createAccess(context)
    const { metadata } = await access.requireGrant({ action: 'list' })
    const { team, cursor } = context.req.query()
    const status = context.req.queries('status') as RunQuery['status']
    const query = { team, status, metadata, cursor, limit: getLimit(context) }
    return context.json(await queryReadableRuns(client, query, (listed) => filterReadableRuns(access, listed)))
  })
  routes.get('/approvals', async (context) => {
    const access = createAccess(context)
    const { metadata } = await access.requireGrant({ action: 'list' })
    const limit = getLimit(context)
    const waiting = (await client.listRuns({ open: true, metadata })).filter(({ pendingCount }) => pendingCount > 0)
    let approvals: PendingApproval[] = []
    let unread = 0
    for (const run of await filterReadableRuns(access, waiting.reverse())) {
      if (approvals.length >= limit) unread += run.pendingCount
      else approvals = approvals.concat(await buildPendingApprovals((await runs.open(run)).source))
    }
    return context.json({ approvals: approvals.slice(0, limit), total: approvals.length + unread })
  })
  return routes
}

function getLimit({ req }: Context): number {
  const given = req.query('limit') ?? '50'
  if (/^[1-9]\d*$/.test(given) && Number(given) <= MAX_LISTED) return Number(given)
  throw new FermataError('INVALID_INPUT', `limit must be a whole number from 1 to ${MAX_LISTED}.`)
}

/**
 * Returns up to `limit` runs that `filterReadable` keeps. The cursor of `queryRuns` holds the id of the last run that
 * it listed, which may be another caller's, so this cursor is made from the last readable run.
 */
export async function queryReadableRuns(
  client: RunLookup,
  { limit, cursor, ...filter }: RunQuery & { limit: number },
  filterReadable: (runs: ListedRun[]) => Promise<ListedRun[]>,
): Promise<RunPage> {
  const after = cursor === undefined ? undefined : parseCursor(cursor)
  const until = after && new Date(after.startedAt + 1)
  const runs: ListedRun[] = []
  let page: RunPage = { runs: [] }
  do {
    // The first request normally suffices. The 2 extra results are the cursor's run and one run of the next page.
    const batchSize = page.nextCursor ? MAX_LISTED : Math.min(limit + 2, MAX_LISTED)
    page = await client.queryRuns({ ...filter, until, limit: batchSize, cursor: page.nextCursor })
    runs.push(
      ...(await filterReadable(page.runs.filter((run) => !after || compareNewestFirst(getPosition(run), after) > 0))),
    )
  } while (page.nextCursor && runs.length <= limit)
  if (runs.length <= limit) return { runs }
  return { runs: runs.slice(0, limit), nextCursor: formatCursor(getPosition(runs[limit - 1] as ListedRun)) }
}

function getPosition({ startedAt, runId }: ListedRun): Position {
  return { startedAt: startedAt.getTime(), runId }
}

function formatCursor({ startedAt, runId }: Position): string {
  return Buffer.from(`${startedAt} ${runId}`).toString('base64url')
}

function parseCursor(cursor: string): Position {
  const [, time, runId] = /^(\d{1,13}) (.+)$/s.exec(Buffer.from(cursor, 'base64url').toString()) ?? []
  if (runId) return { startedAt: Number(time), runId }
  throw new FermataError('INVALID_INPUT', 'cursor must be the nextCursor of the previous page, unchanged.')
}
