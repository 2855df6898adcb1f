import type { temporal } from '@temporalio/proto'
import { LRUCache } from 'lru-cache'
import type { Checkpoint, LiveActivity } from '../../common/protocol/agent-activity.ts'
import type { PayloadStore } from '../storage/payload-store.ts'

export const POLL_MS = 100

interface HeartbeatSource {
  describe(runId: string): Promise<temporal.api.workflowservice.v1.IDescribeWorkflowExecutionResponse>
  payloadStore: PayloadStore
}

/** Reads the streams of activities on other workers from their heartbeats. A run's subscribers share one request. */
export class RemoteStreams {
  private readonly connection: HeartbeatSource
  private readonly latest = new LRUCache<string, LiveActivity[]>({
    max: 1000,
    ttl: POLL_MS / 2,
    ignoreFetchAbort: true,
    fetchMethod: (runId) => this.fetch(runId),
  })

  constructor(connection: HeartbeatSource) {
    this.connection = connection
  }

  read(runId: string): Promise<LiveActivity[]> {
    return this.latest.forceFetch(runId)
  }

  private async fetch(runId: string): Promise<LiveActivity[]> {
    const activities: LiveActivity[] = []
    for (const { heartbeatDetails } of (await this.connection.describe(runId)).pendingActivities ?? []) {
      const checkpoint = await this.connection.payloadStore.decode<Checkpoint>(heartbeatDetails?.payloads?.[0])
      if (checkpoint?.live) activities.push({ ...checkpoint.live, steps: checkpoint.steps })
    }
    return activities
  }
}
