import { tsToMs } from '@temporalio/common'
import proto, { type temporal } from '@temporalio/proto'
import { KEY_MISSING } from '../../common/protocol/encryption.ts'
import type { RunMemo } from '../../common/protocol/workflow-events.ts'
import type { Metadata } from '../../common/tasks/metadata.ts'
import { isRecord } from '../../common/util/fields.ts'
import { hasCode, ignoreNotFound, type TemporalConnection } from '../../history/connection/temporal-connection.ts'
import type { RunStatus } from '../../history/views/results.ts'

export interface ListedRun {
  runId: string
  team?: string
  /** One-line summary of the goal, prompt or task list. */
  about?: string
  metadata?: Metadata
  state: RunStatus['state']
  pendingCount: number
  /** The run's start time. In `listRuns` and in a lookup by `runId`, the start time of its latest execution. */
  startedAt: Date
  endedAt?: Date
}

export type ExecutionInfo = temporal.api.workflow.v1.IWorkflowExecutionInfo

/** The visibility index stores timestamps as 64-bit nanosecond counts. */
export const LATEST_TIME = Date.UTC(2200, 0)

export const Status = proto.temporal.api.enums.v1.WorkflowExecutionStatus
const CLOSED_STATES: Record<number, RunStatus['state']> = {
  [Status.WORKFLOW_EXECUTION_STATUS_COMPLETED]: 'ok',
  [Status.WORKFLOW_EXECUTION_STATUS_CANCELED]: 'cancelled',
  [Status.WORKFLOW_EXECUTION_STATUS_TERMINATED]: 'cancelled',
  [Status.WORKFLOW_EXECUTION_STATUS_TIMED_OUT]: 'timeout',
}

/** Yields open executions first, then by close time, descending. No other order is supported by every server. */
export async function* listExecutionPages(
  connection: TemporalConnection,
  query: string,
  pageSize = 500,
): AsyncGenerator<ExecutionInfo[]> {
  let nextPageToken: Uint8Array | undefined
  do {
    const request = { namespace: connection.namespace, query, nextPageToken, pageSize }
    const page = await connection.call(undefined, () => connection.service.listWorkflowExecutions(request))
    yield page.executions
    nextPageToken = page.nextPageToken
  } while (nextPageToken?.length)
}

async function getMemo(
  { payloadStore }: TemporalConnection,
  memo: temporal.api.common.v1.IMemo | null | undefined,
): Promise<RunMemo> {
  return {
    team: await payloadStore.decode(memo?.fields?.team),
    about: await payloadStore.decode(memo?.fields?.about),
    metadata: await payloadStore.decode(memo?.fields?.metadata),
    status: await payloadStore.decode(memo?.fields?.status),
  }
}

export async function buildListedRun(
  connection: TemporalConnection,
  info: ExecutionInfo,
  requireMemo: boolean,
): Promise<ListedRun> {
  // One run's missing key must not fail the listing, unless `requireMemo`: approvals are found by listing open runs.
  const {
    team,
    about,
    metadata,
    status: progress,
  } = await getMemo(connection, info.memo).catch((error): RunMemo => {
    if (requireMemo || !hasCode(error, KEY_MISSING)) throw error
    return { about: error.message }
  })
  const isOpen = info.status === Status.WORKFLOW_EXECUTION_STATUS_RUNNING
  const reportedState = progress?.state ?? 'running'
  const failure = reportedState === 'running' || reportedState === 'suspended' ? 'error' : reportedState
  return {
    runId: info.execution?.workflowId ?? '',
    team: team ?? progress?.team,
    about,
    ...(metadata && { metadata }),
    state: isOpen ? reportedState : (CLOSED_STATES[info.status ?? 0] ?? failure),
    pendingCount: isOpen ? (progress?.pendingCount ?? 0) : 0,
    startedAt: new Date(tsToMs(info.startTime)),
    ...(info.closeTime && { endedAt: new Date(tsToMs(info.closeTime)) }),
  }
}

/** Adds `team` and `metadata` from the workflow input, for a run that was started without Fermata's client. */
export async function addLabels(connection: TemporalConnection, run: ListedRun): Promise<ListedRun> {
  const input = run.about === undefined && (await getInput(connection, run.runId).catch(ignoreUnreadable))
  if (!isRecord(input)) return run
  return {
    ...run,
    ...(typeof input.team === 'string' && { team: input.team }),
    ...(isRecord(input.metadata) && { metadata: input.metadata as Metadata }),
  }
}

/** `catch` handler that ignores a missing run or encryption key, so that one run does not fail a listing. */
export function ignoreUnreadable(error: unknown): undefined {
  return hasCode(error, KEY_MISSING) ? undefined : ignoreNotFound(error)
}

/** Reads only the first history event, so the cost is independent of history length. */
function getInput(connection: TemporalConnection, workflowId: string): Promise<unknown> {
  const request = { namespace: connection.namespace, execution: { workflowId }, maximumPageSize: 1 }
  return connection.call(workflowId, async () => {
    const { history } = await connection.service.getWorkflowExecutionHistory(request)
    return connection.payloadStore.decode(
      history?.events?.[0]?.workflowExecutionStartedEventAttributes?.input?.payloads?.[0],
    )
  })
}
