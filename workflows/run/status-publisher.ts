import { setCurrentDetails, upsertMemo, workflowInfo } from '@temporalio/workflow'
import type { EndCode, RunMemo, RunProgress } from '../../common/protocol/workflow-events.ts'
import { countChars } from '../../common/team/team-state.ts'
import { formatRunDetails } from './details.ts'
import type { Run } from './run.ts'

/** Every listing of runs includes the memo, so it stays small. History has the rest. */
const MAX_MEMO_APPROVALS = 20
const MAX_MEMO_EVENT_CHARS = 16_000

/** Writes the run's events and status to its memo, and so to history, and its details to the Web UI. */
export class StatusPublisher {
  endCode?: EndCode
  private readonly run: Run
  private publishedState?: RunProgress['state']

  constructor(run: Run) {
    this.run = run
    // A first execution has nothing to publish if its memo names the team. A later one corrects the memo it inherits.
    if (run.config.segments.length === 0 && workflowInfo().memo?.team) this.publishedState = 'running'
    // History must show a plan or a decision before the activity that follows from it.
    run.control.limiter.onStart = () => {
      if (run.events.unpublished.length > 0) this.publish()
    }
  }

  get isStale(): boolean {
    return this.run.events.isDirty || this.state !== this.publishedState
  }

  private get state(): RunProgress['state'] {
    return this.endCode ?? (this.run.control.isSuspended(this.run.approvals.pending.size) ? 'suspended' : 'running')
  }

  getProgress(maxApprovals = Infinity): RunProgress {
    const { config, control, approvals } = this.run
    const team = config.input?.team
    return {
      state: this.state,
      // The input may be unchecked here, and `String` throws on an object that has its own `toString` key.
      team: Object(team) === team ? '[object Object]' : String(team),
      pendingCount: approvals.pending.size,
      pendingApprovals: approvals.listRequests(maxApprovals),
      missing: [...new Set(control.unregistered.values())],
      paused: control.isPaused || undefined,
      moving: control.limiter.nextTaskQueue ? true : undefined,
    }
  }

  publish(): void {
    const { run, state } = this
    if (this.isStale) setCurrentDetails(formatRunDetails(run))
    run.events.isDirty = false

    const events = run.events.unpublished.splice(0)
    const isImpliedByCompletion = state === 'ok' && this.publishedState === 'running'
    if (events.length > 0 || (state !== this.publishedState && !isImpliedByCompletion)) {
      upsertMemo({ status: this.getProgress(MAX_MEMO_APPROVALS), news: events } satisfies RunMemo)
      // History has the events now. Left in the memo, they would enlarge every listing, and a reference to the payload
      // store would break the listings of other Temporal clients.
      if (countChars(events) > MAX_MEMO_EVENT_CHARS) upsertMemo({ news: [] } satisfies RunMemo)
    }
    this.publishedState = state
  }
}
