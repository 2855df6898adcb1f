import type { Context } from 'hono'
import { LRUCache } from 'lru-cache'
import type { ListedRun } from '../client/listing/listed-run.ts'
import type { RunClient } from '../client/run-client.ts'
import type { RunHandle } from '../client/run-handle.ts'
import { FermataError } from '../common/util/errors.ts'
import type { RunSource } from '../history/views/run-source.ts'
import { Access, type Action, type Authorize, type Grant, type RunLabels } from './access.ts'

/** Maximum total of log entries across cached runs. A task produces about two. */
const MAX_ENTRIES = 200_000
const IDLE_MS = 600_000
/** Temporal's limit for a workflow id. */
const MAX_RUN_ID_BYTES = 1000

export type RunLookup = Pick<RunClient, 'getRun' | 'listRuns' | 'queryRuns'>

export interface OpenRun {
  handle: RunHandle
  source: RunSource
}

interface AllowedRun extends OpenRun {
  about: RunLabels
  grant: Grant
}

/** Caches run handles, so that a request reads only new history events. */
export class OpenRuns {
  private readonly client: RunLookup
  private readonly authorize: Authorize
  private readonly handles = new LRUCache<string, RunHandle>({
    max: 1000,
    maxSize: MAX_ENTRIES,
    ttl: IDLE_MS,
    ttlAutopurge: true,
  })

  constructor(client: RunLookup, authorize: Authorize) {
    this.client = client
    this.authorize = authorize
  }

  /** Looks up a run. The cost is independent of history length. */
  async find(runId: string): Promise<ListedRun | undefined> {
    if (Buffer.byteLength(runId) > MAX_RUN_ID_BYTES)
      throw new FermataError('INVALID_INPUT', `The run id is longer than ${MAX_RUN_ID_BYTES} bytes.`)
    return (await this.client.queryRuns({ runId })).runs[0]
  }

  async open({ runId, team, metadata, startedAt }: ListedRun): Promise<OpenRun> {
    // A new run may reuse the id of a deleted run, so `runId` alone is not a safe cache key.
    const key = JSON.stringify([runId, team, metadata, startedAt])
    const handle = this.handles.get(key) ?? this.client.getRun(runId)
    const source = await handle.source()
    this.handles.set(key, handle, { size: Math.min(source.projection.entries.length + 1, MAX_ENTRIES) })
    return { handle, source }
  }

  /** Opens the run in the request path. A denied caller cannot detect whether it exists, or cause a history read. */
  async openAuthorized({ req }: Context, createAction: (about: RunLabels) => Action): Promise<AllowedRun> {
    const access = new Access(this.authorize, req.raw)
    const runId = req.param('runId') ?? ''
    const run = await this.find(runId).catch(async (error) => {
      await access.requireGrant(createAction({ runId }))
      throw error
    })
    const about = run ? getRunLabels(run) : { runId }
    const grant = await access.requireGrant(createAction(about))
    if (!run) throw new FermataError('RUN_NOT_FOUND', `There is no run "${runId}".`)
    return { ...(await this.open(run)), about, grant }
  }
}

export function getRunLabels({ runId, team, metadata }: RunLabels): RunLabels {
  return { runId, team, metadata }
}
