import { tsToDate } from '@temporalio/common'
import type { temporal } from '@temporalio/proto'
import { KEY_MISSING } from '../../common/protocol/encryption.ts'
import { WORKFLOW_TYPE } from '../../common/protocol/run-input.ts'
import { FermataError } from '../../common/util/errors.ts'
import { formatNames } from '../../common/util/text.ts'
import { hasCode, ignoreNotFound, type TemporalConnection } from '../../history/connection/temporal-connection.ts'
import { getAddress } from '../../history/connection/temporal-options.ts'
import { buildListedRun, type ListedRun } from '../listing/listed-run.ts'
import type { Overlap, Timing } from '../option-schemas.ts'
import { getStallMessage } from '../status/blocked-reason.ts'
import { getTiming } from './timing.ts'

export const SCHEDULE_NOT_FOUND = 'SCHEDULE_NOT_FOUND'

/** `every` and `catchUp` are in milliseconds. */
export interface Schedule extends Timing {
  id: string
  team?: string
  /** One-line summary of the goal or task list. */
  about?: string
  taskQueue: string
  paused: boolean
  /** The next few scheduled times. A paused schedule starts no run at them. */
  next: Date[]
  /** The latest few runs, oldest first. */
  recent: { runId: string; startedAt: Date }[]
  /** Counts of runs started, skipped because a run was open, and missed because the server was down. */
  counts: { started: number; skipped: number; missed: number }
  /** A run is due, and waits for the open one to end. */
  queued: boolean
  /** With the `overlap` `skip` or `queue`: the open run, which must end before another starts. */
  blockedBy?: BlockingRun
}

/** The open run that prevents a schedule from starting another. */
export interface BlockingRun extends Pick<ListedRun, 'runId' | 'state' | 'pendingCount'> {
  /** What the run waits for, and how to unblock the schedule. */
  message: string
}

/** Calls `request`, and converts `RUN_NOT_FOUND` from `server.call` to `SCHEDULE_NOT_FOUND`. */
export function callSchedule<Result>(
  connection: TemporalConnection,
  id: string,
  request: () => Promise<Result>,
): Promise<Result> {
  return connection.call(id, request).catch((error) => {
    if (!hasCode(error, 'RUN_NOT_FOUND')) throw error
    throw new FermataError(
      SCHEDULE_NOT_FOUND,
      `There is no schedule ${formatNames([id])} at ${getAddress(connection.target)}. Check the id, and the server or data directory.`,
    )
  })
}

/** Needs no encryption key, so that a schedule whose key is lost can still be read, paused and deleted. */
export async function readSchedule(connection: TemporalConnection, id: string): Promise<Schedule> {
  const { namespace, service } = connection
  const { schedule, info } = await callSchedule(connection, id, () =>
    service.describeSchedule({ namespace, scheduleId: id }),
  )
  const start = schedule?.action?.startWorkflow
  if (!schedule || start?.workflowType?.name !== WORKFLOW_TYPE)
    throw new FermataError('SCHEDULE_ID_CONFLICT', `The schedule "${id}" belongs to another program. Use another id.`)
  const timing = getTiming(schedule)
  return {
    id,
    ...(await getLabels(connection, start.memo)),
    taskQueue: start.taskQueue?.name ?? '',
    ...timing,
    paused: schedule.state?.paused === true,
    next: (info?.futureActionTimes ?? []).map(tsToDate),
    recent: (info?.recentActions ?? []).map(({ startWorkflowResult, actualTime }) => ({
      runId: startWorkflowResult?.workflowId ?? '',
      startedAt: tsToDate(actualTime ?? {}),
    })),
    counts: {
      started: Number(info?.actionCount ?? 0),
      skipped: Number(info?.overlapSkipped ?? 0),
      missed: Number(info?.missedCatchupWindow ?? 0),
    },
    queued: Number(info?.bufferSize ?? 0) > 0,
    blockedBy: await findBlockingRun(connection, timing.overlap, info?.runningWorkflows ?? []),
  }
}

async function getLabels(
  { payloadStore }: TemporalConnection,
  memo: temporal.api.common.v1.IMemo | null | undefined,
): Promise<Pick<Schedule, 'team' | 'about'>> {
  try {
    return {
      team: await payloadStore.decode(memo?.fields?.team),
      about: await payloadStore.decode(memo?.fields?.about),
    }
  } catch (error) {
    if (!hasCode(error, KEY_MISSING)) throw error
    return { about: (error as FermataError).message }
  }
}

export function ignoreMissingSchedule(error: unknown): undefined {
  if (!hasCode(error, SCHEDULE_NOT_FOUND)) throw error
}

export async function findBlockingRun(
  connection: TemporalConnection,
  overlap: Overlap | undefined,
  executions: temporal.api.common.v1.IWorkflowExecution[],
): Promise<BlockingRun | undefined> {
  if (overlap === 'allow' || overlap === 'cancel') return undefined
  for (const { workflowId } of executions) {
    // The server removes an ended run from its list only when the next one is due.
    const description = await connection.describe(workflowId ?? '').catch(ignoreNotFound)
    const info = description?.workflowExecutionInfo
    if (!info || info.closeTime) continue
    const { runId, state, pendingCount } = await buildListedRun(connection, info, false)
    const reason = getStallMessage(description) ?? formatWaitReason({ state, pendingCount })
    return { runId, state, pendingCount, message: `No run starts until "${runId}" ends. ${reason}` }
  }
  return undefined
}

function formatWaitReason({ state, pendingCount }: Pick<ListedRun, 'state' | 'pendingCount'>): string {
  if (pendingCount > 0) return 'It waits for an approval. Decide it, or cancel the run.'
  return state === 'suspended' ? 'It is suspended, and its status says why. Resume or cancel it.' : 'It is running.'
}
