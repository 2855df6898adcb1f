import type { SignalledDecision } from '../reader/journal.ts'
import type { RunProjection } from '../reader/run-projection.ts'
import type { PayloadStore } from '../storage/payload-store.ts'

/** The input of every view: a run's projection, its large values and the decisions that were signalled to it. */
export interface RunSource {
  projection: RunProjection
  payloadStore: PayloadStore
  signalled: SignalledDecision[]
}
