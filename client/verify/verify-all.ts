import { getErrorMessage } from '../../common/util/errors.ts'
import { hasCode, type TemporalConnection } from '../../history/connection/temporal-connection.ts'
import { openExport } from '../../history/reader/export-reader.ts'
import { listRuns } from '../listing/list-runs.ts'
import type { ListedRun } from '../listing/listed-run.ts'
import { exportRun } from './export-run.ts'
import { Replayer } from './replay.ts'
import { verifyWithReplayer } from './verify-run.ts'

const DEFAULT_RECENT = 50

export interface VerifyAllOptions {
  /** Number of most recently ended runs to verify, in addition to all open runs. Default: 50. */
  recent?: number
  onRun?: (run: VerifiedRun) => void
}

export interface VerifiedRun extends Pick<ListedRun, 'runId' | 'team' | 'state'> {
  ok: boolean
  failures: string[]
}

export interface VerifiedRuns {
  ok: boolean
  runs: VerifiedRun[]
}

/** Verifies all open runs and the `recent` last ended runs against this release's workflow. Run it before a deploy. */
export async function verifyAll(connection: TemporalConnection, options: VerifyAllOptions = {}): Promise<VerifiedRuns> {
  const { checkVerifyAllOptions } = await import('../option-schemas.ts')
  const { recent = DEFAULT_RECENT, onRun } = checkVerifyAllOptions(options)
  const open = await listRuns(connection, { open: true })
  const latest = recent > 0 ? await listRuns(connection, { limit: open.length + recent }) : []
  const openIds = new Set(open.map(({ runId }) => runId))
  const listed = [...open, ...latest.filter(({ runId }) => !openIds.has(runId)).slice(0, recent)]

  const runs: VerifiedRun[] = []
  const replayer = new Replayer()
  try {
    for (const { runId, team, state } of listed) {
      const failures = await listFailures(connection, replayer, runId)
      if (!failures) continue
      const run = { runId, team, state, ok: failures.length === 0, failures }
      runs.push(run)
      onRun?.(run)
    }
  } finally {
    await replayer.close()
  }
  return { ok: runs.every(({ ok }) => ok), runs }
}

/** Returns `undefined` for a run that has expired. An unreadable run fails without aborting the other checks. */
async function listFailures(
  connection: TemporalConnection,
  replayer: Replayer,
  runId: string,
): Promise<string[] | undefined> {
  try {
    const exported = await exportRun(connection, await connection.describe(runId))
    return (await verifyWithReplayer(replayer, openExport(exported, connection.target.keys))).failures
  } catch (error) {
    if (hasCode(error, 'SERVER_UNREACHABLE') || connection.closed.aborted) throw error
    return hasCode(error, 'RUN_NOT_FOUND') ? undefined : [`It could not be checked: ${getErrorMessage(error)}`]
  }
}
