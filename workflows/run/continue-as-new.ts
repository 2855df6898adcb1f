import { makeContinueAsNewFunc, patched, proxyActivities, workflowInfo } from '@temporalio/workflow'
import type { Activities } from '../../common/protocol/activities.ts'
import { combineRecoveryEpochs, getResetEpoch } from '../../common/protocol/agent-activity.ts'
import { isContinuation, isRetry } from '../../common/protocol/execution-start.ts'
import { describeNewerFormat, hasRule, isNewerFormat, resolveFormatVersion } from '../../common/protocol/format.ts'
import { createInitialSnapshot, type RunSnapshot } from '../../common/protocol/run-snapshot.ts'
import type { Stored } from '../../common/protocol/steps.ts'
import type { TaskSpec } from '../../common/tasks/task-spec.ts'
import type { Run } from './run.ts'

const { fermataSeal } = proxyActivities<Activities>({ startToCloseTimeout: '10 minutes' })

/** Earlier executions expire, so this one's log is written to the payload store before it ends. */
export function archiveHistorySegment({
  config,
  control,
}: Pick<Run, 'config' | 'control'>): Promise<Stored | undefined> {
  const options = {
    taskQueue: control.limiter.nextTaskQueue,
    heartbeatTimeout: config.loadedManifest?.heartbeatTimeoutMs ?? 5000,
    retry: { maximumInterval: 10_000 },
    summary: 'Store the steps so far, to continue with a fresh history',
  }
  return control.limiter.runLast(() => fermataSeal.executeWithOptions(options, []))
}

/** The input and the tasks are separate arguments. They rarely change, so a large one is stored once for the chain. */
export function continueRunAsNew(
  { config, control, plan }: Pick<Run, 'config' | 'control' | 'plan'>,
  snapshot: RunSnapshot,
  segment: Stored,
): Promise<never> {
  const next: RunSnapshot = {
    ...snapshot,
    segments: [...snapshot.segments, segment],
    previous: workflowInfo().originalExecutionRunId,
  }
  return makeContinueAsNewFunc({ taskQueue: control.limiter.nextTaskQueue })(config.input, next, plan.taskSpecs)
}

/** Uses the workflow's arguments only after continue-as-new, because a caller's could claim that gates were passed. */
export function resolveStartState(
  carried: RunSnapshot | undefined,
  taskSpecs: TaskSpec[] | undefined,
): { snapshot: RunSnapshot; taskSpecs?: TaskSpec[] } {
  const info = workflowInfo()
  const previousId = isContinuation(info) ? info.continuedFromExecutionRunId : undefined
  const start =
    carried && previousId
      ? { snapshot: restoreSnapshot(carried, previousId), taskSpecs: taskSpecs ?? undefined }
      : { snapshot: createInitialSnapshot(info.startTime.getTime()) }
  const { snapshot } = start
  if (isNewerFormat(snapshot)) throw new Error(describeNewerFormat(snapshot))
  snapshot.formatVersion = resolveFormatVersion(patched)
  if (isRetry(info) && hasRule(snapshot, 'distrustsMissingCheckpoint')) snapshot.doubt = `attempt${info.attempt}`
  return start
}

function restoreSnapshot(snapshot: RunSnapshot, previousId: string): RunSnapshot {
  // Only the history that received a decision has the time at which it was sent.
  for (const received of snapshot.pending.flatMap(({ queue }) => queue)) received.sentTo ??= previousId
  // If the previous execution was reset, it ended with another id than it started with.
  const resetEpoch = getResetEpoch(snapshot.previous ?? previousId, previousId)
  return { ...snapshot, doubt: combineRecoveryEpochs(snapshot.doubt, resetEpoch) }
}
