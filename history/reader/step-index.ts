import type { RunLogEntry } from '../../common/protocol/run-log.ts'
import { countSteps, type PackedStep, type Step } from '../../common/protocol/steps.ts'
import type { PayloadStore } from '../storage/payload-store.ts'

/** Consecutive steps of a conversation. `from` is the index of the first. */
export interface StepRange {
  from: number
  steps: PackedStep[]
}

/** Indexes the steps in a list of log entries by conversation id. */
export class StepIndex {
  private readonly ranges = new Map<string, StepRange[]>()

  add(entry: RunLogEntry): void {
    if (entry.type === 'stretch_began') this.push(entry.frame.id, { from: entry.frame.length, steps: entry.add })
    if (entry.type === 'stretch_ended' && entry.progress) {
      const { length, steps } = entry.progress
      this.push(entry.frame, { from: length - countSteps(steps), steps })
    }
  }

  listRanges(conversationId: string): StepRange[] {
    return this.ranges.get(conversationId) ?? []
  }

  getLength(conversationId: string): number {
    const last = this.listRanges(conversationId).at(-1)
    return last ? last.from + countSteps(last.steps) : 0
  }

  private push(conversationId: string, range: StepRange): void {
    const ranges = this.ranges.get(conversationId)
    if (ranges) ranges.push(range)
    else this.ranges.set(conversationId, [range])
  }
}

/** An activity lost before its first checkpoint is resent the same steps, so a later piece replaces an earlier one. */
export async function joinRanges(ranges: StepRange[], payloadStore: PayloadStore): Promise<Step[]> {
  const joined: Step[] = []
  for (const { from, steps } of ranges) {
    if (from < joined.length) joined.length = from
    for (const packed of steps) {
      if (packed.type !== 'stored') joined.push(packed)
      else for (const step of await payloadStore.get<Step[]>(packed)) joined.push(step)
    }
  }
  return joined
}
