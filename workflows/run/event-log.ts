import type { RunSnapshot } from '../../common/protocol/run-snapshot.ts'
import type { WorkflowEvent } from '../../common/protocol/workflow-events.ts'

type Snapshot = Pick<RunSnapshot, 'unsent'>

/** The workflow events that `StatusPublisher` has not yet written to history. */
export class EventLog {
  readonly unpublished: WorkflowEvent[]
  /** Something that the Web UI shows has changed since the last publication. */
  isDirty = true

  constructor({ unsent }: Snapshot) {
    this.unpublished = unsent
  }

  record(event: WorkflowEvent): void {
    this.unpublished.push(event)
    this.isDirty = true
  }

  toSnapshot(): Snapshot {
    return { unsent: this.unpublished }
  }
}
