import type { PlanPatch, Revision } from '../../common/policy/plan-patch.ts'
import type { TaskEnd, TaskSnapshot } from '../../common/protocol/run-snapshot.ts'
import type { ErrorInfo } from '../../common/util/errors.ts'

export type AttemptPhase =
  | { type: 'awaiting_dispatch' }
  /** The task's agent works on it, and its judges if it has any. */
  | { type: 'running' }
  /** The agent has failed with `failure`, and its fallback has not passed the dispatch gate yet. */
  | { type: 'awaiting_fallback'; failure: ErrorInfo }
  | { type: 'running_fallback'; failure: ErrorInfo }

/** The task has ended, and its dependents wait for the replanner. */
export interface ReplanningPhase {
  type: 'replanning'
  previous: AttemptPhase
  end: TaskEnd
  patch?: PlanPatch
  /** The revision that `patch` gave when it went to its gate. */
  reviewedRevision?: Revision
}

export type TaskPhase = AttemptPhase | ReplanningPhase

/** A task in progress. */
export interface TaskExecution
  extends Pick<TaskSnapshot, 'index' | 'agent' | 'review' | 'hasEffects' | 'isTakeover' | 'recovered'> {
  phase: TaskPhase
}

export function restoreTaskExecution({
  cleared,
  failure,
  end,
  patch,
  reviewed,
  ...fields
}: TaskSnapshot): TaskExecution {
  const attemptPhase: AttemptPhase = failure
    ? { type: cleared === 'fallback' ? 'running_fallback' : 'awaiting_fallback', failure }
    : { type: cleared ? 'running' : 'awaiting_dispatch' }
  const phase: TaskPhase = end
    ? { type: 'replanning', previous: attemptPhase, end, patch, reviewedRevision: reviewed }
    : attemptPhase
  return { ...fields, phase }
}

export function toTaskSnapshot({ phase, ...fields }: TaskExecution): TaskSnapshot {
  return { ...fields, ...encodePhase(phase) }
}

function encodePhase(phase: TaskPhase): Partial<TaskSnapshot> {
  switch (phase.type) {
    case 'awaiting_dispatch':
      return {}
    case 'running':
      return { cleared: 'agent' }
    case 'awaiting_fallback':
      return { cleared: 'agent', failure: phase.failure }
    case 'running_fallback':
      return { cleared: 'fallback', failure: phase.failure }
    case 'replanning':
      return { ...encodePhase(phase.previous), end: phase.end, patch: phase.patch, reviewed: phase.reviewedRevision }
  }
}
