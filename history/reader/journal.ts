import { tsToMs } from '@temporalio/common'
import proto, { type temporal } from '@temporalio/proto'
import { AGENT_ACTIVITIES, type ManifestResult } from '../../common/protocol/activities.ts'
import {
  type AgentActivityInput,
  type AgentActivityResult,
  getResetEpoch,
  isAgentActivityResult,
  isCheckpoint,
} from '../../common/protocol/agent-activity.ts'
import { checkDecision, type Decision } from '../../common/protocol/approvals.ts'
import { isForeignSignal } from '../../common/protocol/encryption.ts'
import { isContinuation, isRetry } from '../../common/protocol/execution-start.ts'
import { hasRule, parsePatchId } from '../../common/protocol/format.ts'
import { APPROVAL_SIGNAL } from '../../common/protocol/run-input.ts'
import type { RunLogEntry } from '../../common/protocol/run-log.ts'
import type { RunSnapshot } from '../../common/protocol/run-snapshot.ts'
import type { Stored } from '../../common/protocol/steps.ts'
import type { TeamManifest } from '../../common/protocol/team-manifest.ts'
import type { RunProgress, WorkflowEvent } from '../../common/protocol/workflow-events.ts'
import type { PayloadStore } from '../storage/payload-store.ts'

export type HistoryEvent = temporal.api.history.v1.IHistoryEvent
type Payloads = temporal.api.common.v1.IPayloads | null | undefined

export type CloseEvent = { at: number } & (
  | { type: 'continued'; next: string }
  | { type: 'completed' | 'cancelled' | 'timed out' }
  | { type: 'failed' | 'terminated'; message: string }
)

export interface SignalledDecision {
  decision: Decision
  at: number
}

const AGENT_ACTIVITY_NAMES = new Set<string>(Object.values(AGENT_ACTIVITIES))
const { WorkflowTaskFailedCause: Cause } = proto.temporal.api.enums.v1
const TRANSIENT_TASK_FAILURES = new Set<unknown>([
  Cause.WORKFLOW_TASK_FAILED_CAUSE_UNHANDLED_COMMAND,
  Cause.WORKFLOW_TASK_FAILED_CAUSE_RESET_WORKFLOW,
  Cause.WORKFLOW_TASK_FAILED_CAUSE_RESET_STICKY_TASK_QUEUE,
  Cause.WORKFLOW_TASK_FAILED_CAUSE_FORCE_CLOSE_COMMAND,
  Cause.WORKFLOW_TASK_FAILED_CAUSE_FAILOVER_CLOSE_COMMAND,
])

/** Converts one execution's history events to log entries incrementally. Projections read only these entries. */
export class Journal {
  private readonly payloadStore: PayloadStore
  readonly entries: RunLogEntry[] = []
  /** Decisions that were signalled, whether or not a worker has applied them yet. */
  readonly signalled: SignalledDecision[] = []
  /** The caller's input, not validated. */
  input: unknown
  manifest?: TeamManifest
  segments: Stored[] = []
  /** The id of the execution that continued as this one. */
  previous?: string
  formatVersion?: number
  /** A reset or a workflow retry has discarded part of the run's history, in this execution or an earlier one. */
  hasDiscardedRecord = false
  traceId = ''
  startedAt = 0
  closeEvent?: CloseEvent
  /** The message with which a worker failed the latest workflow task. A completed task clears it. */
  workflowTaskFailure?: string
  lastEventId = 0
  private readonly openActivities = new Map<number, string>()

  constructor(payloadStore: PayloadStore) {
    this.payloadStore = payloadStore
  }

  async ingest(events: HistoryEvent[]): Promise<void> {
    for (const event of events) {
      // Skips processed events when a partially failed read is retried.
      if (Number(event.eventId) <= this.lastEventId) continue
      await this.read(event)
      this.lastEventId = Number(event.eventId)
    }
  }

  private read(event: HistoryEvent): Promise<void> | undefined {
    const { activityTaskCompletedEventAttributes: completed, activityTaskTimedOutEventAttributes: timedOut } = event
    const ended =
      completed ?? timedOut ?? event.activityTaskFailedEventAttributes ?? event.activityTaskCanceledEventAttributes
    if (ended) return this.readActivityEnd(event, Number(ended.scheduledEventId))
    if (event.activityTaskScheduledEventAttributes) return this.readActivityStart(event)
    if (event.workflowPropertiesModifiedEventAttributes) return this.readMemo(event)
    if (event.workflowExecutionStartedEventAttributes) return this.readStart(event)
    if (event.markerRecordedEventAttributes) return this.readMarker(event.markerRecordedEventAttributes.details ?? {})
    if (event.workflowExecutionSignaledEventAttributes?.signalName === APPROVAL_SIGNAL) {
      return this.readSignal(event.workflowExecutionSignaledEventAttributes.input, getEventTime(event))
    }
    const failed = event.workflowTaskFailedEventAttributes
    if (failed || event.workflowTaskCompletedEventAttributes) this.workflowTaskFailure = getTaskFailureMessage(failed)
    if (failed?.cause === Cause.WORKFLOW_TASK_FAILED_CAUSE_RESET_WORKFLOW) this.hasDiscardedRecord = true
    this.closeEvent ??= getCloseEvent(event)
    return undefined
  }

  private async readStart(event: HistoryEvent): Promise<void> {
    const started = event.workflowExecutionStartedEventAttributes ?? {}
    const { input, firstExecutionRunId } = started
    this.input = await this.decode(input)
    this.previous = getPreviousExecutionId(event)
    const snapshot = this.previous ? await this.payloadStore.decode<RunSnapshot>(input?.payloads?.[1]) : undefined
    const wasPreviousReset = this.previous && getResetEpoch(snapshot?.previous ?? this.previous, this.previous)
    this.hasDiscardedRecord = isRetry(started) || Boolean(snapshot?.doubt || wasPreviousReset)
    this.formatVersion = snapshot?.formatVersion
    this.segments = snapshot?.segments ?? []
    this.manifest = snapshot?.setup
    this.traceId = firstExecutionRunId?.replaceAll('-', '') ?? ''
    this.startedAt = snapshot?.startedAt ?? getEventTime(event)
  }

  private async readMarker(details: Record<string, Payloads>): Promise<void> {
    const patch = await this.decode<{ id: string }>(details['patch-data'])
    this.formatVersion = parsePatchId(patch?.id ?? '') ?? this.formatVersion
    this.manifest ??= (await this.decode<Partial<ManifestResult>>(details.result))?.setup
  }

  private async readActivityStart(event: HistoryEvent): Promise<void> {
    const { activityType, input } = event.activityTaskScheduledEventAttributes ?? {}
    const activityInput =
      AGENT_ACTIVITY_NAMES.has(activityType?.name ?? '') && (await this.decode<AgentActivityInput>(input))
    if (!activityInput) return
    const { frame, stretch, role, agent, add, task, parent, provisional, formatVersion, burst } = activityInput
    this.openActivities.set(Number(event.eventId), frame.id)
    this.entries.push({
      type: 'stretch_began',
      frame,
      stretch,
      role,
      agent,
      add,
      task,
      parent,
      provisional,
      formatVersion,
      burst,
      at: getEventTime(event),
    })
  }

  private async readActivityEnd(event: HistoryEvent, scheduledId: number): Promise<void> {
    const conversation = this.openActivities.get(scheduledId)
    if (conversation === undefined) return
    const heartbeatDetails =
      event.activityTaskTimedOutEventAttributes?.failure?.timeoutFailureInfo?.lastHeartbeatDetails
    const returned = await this.decode<AgentActivityResult>(event.activityTaskCompletedEventAttributes?.result)
    const result =
      isAgentActivityResult(returned) || !hasRule(this, 'distrustsMissingCheckpoint') ? returned : undefined
    const checkpoint = [result?.progress ?? (await this.decode(heartbeatDetails))].find(isCheckpoint)
    // The partial reply in a timed-out activity's heartbeat was never part of the recorded steps.
    if (checkpoint) delete checkpoint.live
    const cancelledExit = event.activityTaskCanceledEventAttributes && ({ type: 'paused' } as const)
    this.openActivities.delete(scheduledId)
    this.entries.push({
      type: 'stretch_ended',
      frame: conversation,
      progress: checkpoint,
      stop: result?.stop ?? cancelledExit ?? undefined,
      at: getEventTime(event),
    })
  }

  private async readMemo(event: HistoryEvent): Promise<void> {
    const fields = event.workflowPropertiesModifiedEventAttributes?.upsertedMemo?.fields
    const events = await this.payloadStore.decode<WorkflowEvent[]>(fields?.news)
    const status = await this.payloadStore.decode<RunProgress>(fields?.status)
    for (const item of events ?? []) this.entries.push({ ...item, at: getEventTime(event) })
    if (status)
      this.entries.push({ type: 'status', status: { ...status, pendingApprovals: [] }, at: getEventTime(event) })
  }

  private async readSignal(input: Payloads, at: number): Promise<void> {
    if (isForeignSignal(input?.payloads?.[0] ?? {}, this.manifest?.keyId)) return
    try {
      this.signalled.push({ decision: checkDecision(await this.decode(input)), at })
    } catch {
      // The workflow records why it ignores a malformed signal.
    }
  }

  private decode<Value>(payloads: Payloads): Value | undefined | Promise<Value> {
    return this.payloadStore.decode<Value>(payloads?.payloads?.[0])
  }
}

/** Ignores workflow task failures that the server causes, as in a reset, because they do not block the run. */
function getTaskFailureMessage(failed: HistoryEvent['workflowTaskFailedEventAttributes']): string | undefined {
  return TRANSIENT_TASK_FAILURES.has(failed?.cause) ? undefined : (failed?.failure?.message ?? undefined)
}

/** Returns the id of the execution that continued as `started`, or undefined for a retry or a cron iteration. */
export function getPreviousExecutionId(started: HistoryEvent | undefined): string | undefined {
  const { continuedExecutionRunId: id, attempt, cronSchedule } = started?.workflowExecutionStartedEventAttributes ?? {}
  return id && isContinuation({ continuedFromExecutionRunId: id, attempt, cronSchedule }) ? id : undefined
}

function getEventTime(event: HistoryEvent): number {
  return tsToMs(event.eventTime)
}

function getCloseEvent(event: HistoryEvent): CloseEvent | undefined {
  const next = event.workflowExecutionContinuedAsNewEventAttributes?.newExecutionRunId
  const { workflowExecutionFailedEventAttributes: failed, workflowExecutionTerminatedEventAttributes: terminated } =
    event
  if (next) return { type: 'continued', next, at: getEventTime(event) }
  if (failed) return { type: 'failed', message: failed.failure?.message ?? '', at: getEventTime(event) }
  if (terminated) return { type: 'terminated', message: terminated.reason ?? '', at: getEventTime(event) }
  if (event.workflowExecutionCompletedEventAttributes) return { type: 'completed', at: getEventTime(event) }
  if (event.workflowExecutionCanceledEventAttributes) return { type: 'cancelled', at: getEventTime(event) }
  if (event.workflowExecutionTimedOutEventAttributes) return { type: 'timed out', at: getEventTime(event) }
  return undefined
}
