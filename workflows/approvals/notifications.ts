import { ActivityFailure, proxyActivities } from '@temporalio/workflow'
import type { Activities, NotificationResult } from '../../common/protocol/activities.ts'
import type { OpenRequest } from '../../common/protocol/run-snapshot.ts'
import { getBackoffMs } from '../../common/util/async.ts'
import { getErrorMessage } from '../../common/util/errors.ts'
import type { Run } from '../run/run.ts'

type NotificationContext = Pick<Run, 'config' | 'control' | 'events' | 'approvals'>

const BACKOFF = { initialMs: 500, maxMs: 600_000 }
// The workflow retries, because an activity that is retrying would block continue-as-new.
const { fermataNotify } = proxyActivities<Activities>({ startToCloseTimeout: '60s', retry: { maximumAttempts: 1 } })

/** Invokes `onApprovalRequest` for each pending request, one at a time, until it succeeds or the request is settled. */
export async function runNotificationLoop(run: NotificationContext): Promise<void> {
  const { control, approvals } = run
  while (!control.isHalted) {
    const unnotified = [...approvals.pending.values()].filter((open) => !open.notified)
    const dueAt = unnotified.reduce((earliest, open) => Math.min(earliest, open.retry?.at ?? 0), Infinity)
    const next = unnotified.find((open) => (open.retry?.at ?? 0) === dueAt)
    if (next && dueAt <= Date.now()) await notifyReviewers(run, next)
    else await approvals.opened.wait(next && dueAt - Date.now())
  }
}

async function notifyReviewers({ config, control, events }: NotificationContext, open: OpenRequest): Promise<void> {
  const { id: requestId } = open.request
  const options = { heartbeatTimeout: config.manifest.heartbeatTimeoutMs, summary: `Notify reviewers of ${requestId}` }
  const start = (): ReturnType<Activities['fermataNotify']> =>
    fermataNotify.executeWithOptions(options, [config.withFormat({ team: config.input.team, requestId })])
  const errorMessage = await control.invokeActivity<NotificationResult>('notifier', 0, start).then(
    (result) => result?.fault,
    (error) => (error instanceof ActivityFailure ? getErrorMessage(error.cause) : Promise.reject(error)),
  )
  open.notified = errorMessage === undefined
  if (errorMessage === undefined) return
  const attempts = (open.retry?.attempts ?? 0) + 1
  open.retry = { attempts, at: Date.now() + getBackoffMs(attempts, BACKOFF) }
  const message = `onApprovalRequest failed for ${requestId}, and will be tried again: ${errorMessage}`
  events.record({ type: 'warning', message })
}
