import { Context } from '@temporalio/activity'
import { LRUCache } from 'lru-cache'
import pLimit from 'p-limit'
import type { Activities } from '../../common/protocol/activities.ts'
import { OBSERVER_WORKFLOW_TYPE } from '../../common/protocol/observer.ts'
import { formatNames } from '../../common/util/text.ts'
import type { TemporalConnection } from '../../history/connection/temporal-connection.ts'
import { waitWithTimeout } from '../../platform/timeouts.ts'

const MAX_WAIT_MS = 10_000
const MAX_TRACKED_RUNS = 1000
const MAX_CONCURRENT_REQUESTS = 8

/** Tracks a worker's recent runs, so that it can wait for their observer jobs before it shuts down. */
export class ObserverJobTracker {
  private readonly connection: TemporalConnection
  private readonly runs = new LRUCache<string, true>({ max: MAX_TRACKED_RUNS })

  constructor(connection: TemporalConnection) {
    this.connection = connection
  }

  /** Wraps `activities` so that each call records its run id. */
  trackActivities(activities: Activities): Activities {
    const watched = Object.entries(activities).map(([name, activity]) => [
      name,
      (...input: unknown[]) => {
        this.runs.set(Context.current().info.workflowExecution?.workflowId ?? '', true)
        return activity(...input)
      },
    ])
    return Object.fromEntries(watched)
  }

  /** Waits up to `MAX_WAIT_MS` for the jobs of ended runs. Unfinished jobs stay on the task queue. */
  async waitForJobs(): Promise<void> {
    const cancellation = new AbortController()
    const limit = pLimit(MAX_CONCURRENT_REQUESTS)
    const unfinishedRunIds = new Set<string>()
    const waits = [...this.runs.keys()].map(async (runId) => {
      const observerId = await limit(() =>
        this.connection.callWithSignal(cancellation.signal, () => this.findObserverId(runId)),
      )
      if (!observerId) return
      unfinishedRunIds.add(runId)
      await limit(() =>
        this.connection.callWithSignal(cancellation.signal, () =>
          this.connection.client.workflow.getHandle(observerId).result(),
        ),
      )
      unfinishedRunIds.delete(runId)
    })
    await waitWithTimeout(Promise.allSettled(waits), MAX_WAIT_MS)
    cancellation.abort()
    if (unfinishedRunIds.size === 0) return
    process.emitWarning(
      `The worker closed before the trace export or scoring of ${formatNames([...unfinishedRunIds])} finished. Another worker on the task queue continues it. A private queue has none: use trace() or scoreRuns().`,
    )
  }

  /** Returns the id of the run's observer workflow, if the run has ended. */
  private async findObserverId(workflowId: string): Promise<string | undefined> {
    const { service, namespace } = this.connection
    const run = await service.describeWorkflowExecution({ namespace, execution: { workflowId } })
    const observer = run.pendingChildren.find((child) => child.workflowTypeName === OBSERVER_WORKFLOW_TYPE)
    return (run.workflowExecutionInfo?.closeTime && observer?.workflowId) || undefined
  }
}
