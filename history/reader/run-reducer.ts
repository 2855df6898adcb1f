import type { RunLogEntry } from '../../common/protocol/run-log.ts'
import type { PayloadStore } from '../storage/payload-store.ts'
import type { Journal } from './journal.ts'
import { RunProjection } from './run-projection.ts'

/** Reduces an execution chain's journals to one projection. Entries it missed are read from archived segments. */
export class RunReducer {
  private readonly payloadStore: PayloadStore
  readonly projection: RunProjection
  private hasBegun = false
  /** The index of the current execution in the chain. `appliedCount` counts its entries that have been applied. */
  private generation = 0
  private appliedCount = 0

  constructor(runId: string, payloadStore: PayloadStore) {
    this.payloadStore = payloadStore
    this.projection = new RunProjection(runId)
  }

  async applyEntries(journal: Journal): Promise<void> {
    if (journal.lastEventId === 0) return
    if (!this.hasBegun) this.projection.begin(journal.input, journal.traceId, journal.startedAt)
    this.hasBegun = true
    this.projection.manifest ??= journal.manifest
    this.projection.formatVersion = journal.formatVersion
    this.projection.hasDiscardedRecord ||= journal.hasDiscardedRecord
    for (const segment of journal.segments.slice(this.generation)) {
      this.applyNew(await this.payloadStore.get<RunLogEntry[]>(segment))
      this.generation++
      this.appliedCount = 0
    }
    this.applyNew(journal.entries)
  }

  private applyNew(entries: RunLogEntry[]): void {
    for (const entry of entries.slice(this.appliedCount)) this.projection.apply(entry)
    this.appliedCount = entries.length
  }
}
