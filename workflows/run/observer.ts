import { CancellationScope, proxyActivities, sleep, startChild, workflowInfo } from '@temporalio/workflow'
import {
  getObserverId,
  OBSERVER_WORKFLOW_TYPE,
  type Observed,
  type ObserverActivities,
} from '../../common/protocol/observer.ts'
import type { RunConfig } from './run-config.ts'

const HOUR_MS = 3_600_000
const retry = { maximumInterval: '10 minutes' } as const
const { fermataFindJobs } = proxyActivities<ObserverActivities>({ startToCloseTimeout: '30s', retry })
const { fermataDoJob } = proxyActivities<ObserverActivities>({
  startToCloseTimeout: '10 minutes',
  scheduleToCloseTimeout: '24 hours',
  retry,
})

/**
 * Starts this execution's observer as a child workflow. The server requests its cancellation when the execution closes,
 * however it closes.
 */
export function startObserver({ runId, segments, manifest }: RunConfig): Promise<unknown> {
  const observed = { runId, chain: workflowInfo().firstExecutionRunId, generation: segments.length }
  const start = startChild<typeof fermataObserver>(OBSERVER_WORKFLOW_TYPE, {
    workflowId: getObserverId(observed),
    // Reading a large run delays heartbeats for longer than an agent activity does.
    args: [observed, 3 * manifest.heartbeatTimeoutMs],
    parentClosePolicy: 'REQUEST_CANCEL',
    staticSummary: 'Trace and score the run when it ends',
  })
  // After a reset, the earlier observer may still be running, and does the jobs.
  return start.catch(() => undefined)
}

/** Runs each job once the run has ended, with its own retries. Fails if any job does. */
export async function fermataObserver(observed: Observed, heartbeatTimeout: number): Promise<void> {
  const parentClosed = CancellationScope.current().cancelRequested.catch(() => undefined)
  await CancellationScope.nonCancellable(async () => {
    // A reset detaches the observer from its parent, so the observer also polls, with exponential backoff.
    const pollingOptions = {
      retry: { initialInterval: heartbeatTimeout, maximumInterval: Math.max(heartbeatTimeout, HOUR_MS) },
    }
    const names = await Promise.race([
      parentClosed.then(() => fermataFindJobs(observed)),
      sleep(heartbeatTimeout).then(() => fermataFindJobs.executeWithOptions(pollingOptions, [observed])),
    ])
    const jobs = names.map((job) =>
      fermataDoJob.executeWithOptions({ heartbeatTimeout, summary: job }, [{ runId: observed.runId, job }]),
    )
    await Promise.allSettled(jobs)
    await Promise.all(jobs)
  })
}
