import type { Notice } from '../../../common/protocol/agent-activity.ts'
import type { PackedStep, Step, Stored, StoredSteps } from '../../../common/protocol/steps.ts'
import type { HashedTranscript } from './transcript-cache.ts'

/** The steps that one activity appends to a transcript. */
export class StepBuffer {
  readonly transcript: HashedTranscript
  private readonly store: (steps: Step[]) => Promise<Stored>
  private readonly onAdd: () => void
  /** The size of the steps not yet moved to the large-value store. */
  inlineBytes = 0
  /** The transcript length after the second-to-last model call, or 0 if this activity did not make that call. */
  lengthAtPreviousReply = 0
  /** Steps that are also events, duplicated so that a reader need not fetch large values to find them. */
  notices?: Notice[]
  hasReply = false
  private isClosed = false
  private lengthAtReply = 0
  private inline: Step[] = []
  private readonly stored: StoredSteps[] = []
  private storeQueue: Promise<void> = Promise.resolve()

  constructor(transcript: HashedTranscript, store: (steps: Step[]) => Promise<Stored>, onAdd: () => void) {
    this.transcript = transcript
    this.store = store
    this.onAdd = onAdd
  }

  get isEmpty(): boolean {
    return this.inline.length + this.stored.length === 0
  }

  get packed(): PackedStep[] {
    return [...this.stored, ...this.inline]
  }

  /** Makes `add` throw, so that a late callback cannot modify a transcript that the next activity owns. */
  close(): void {
    this.isClosed = true
  }

  add(step: Step): void {
    if (this.isClosed) throw new Error('A step was added after its agent activity had ended.')
    this.inlineBytes += this.transcript.add(step)
    this.inline.push(step)
    if (step.type === 'reply') this.hasReply = true
    if (step.type === 'warning' || step.type === 'loop') this.notices = [...(this.notices ?? []), step]
    if (step.type === 'reply' || (step.type === 'context' && step.summarised)) {
      this.lengthAtPreviousReply = this.lengthAtReply
      this.lengthAtReply = this.transcript.length
    }
    this.onAdd()
  }

  /** Moves the inline steps to the large-value store, unless their size is already at most `maxBytes`. */
  storeInline(maxBytes: number): Promise<void> {
    const storeSteps = async (): Promise<void> => {
      const [steps, bytes] = [[...this.inline], this.inlineBytes]
      if (bytes <= maxBytes) return
      this.stored.push({ type: 'stored', count: steps.length, ...(await this.store(steps)) })
      this.inline = this.inline.slice(steps.length)
      this.inlineBytes -= bytes
    }
    this.storeQueue = this.storeQueue.then(storeSteps, storeSteps)
    return this.storeQueue
  }
}
