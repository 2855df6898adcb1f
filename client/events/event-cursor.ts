import type { LiveActivity } from '../../common/protocol/agent-activity.ts'
import type { PackedStep, Step } from '../../common/protocol/steps.ts'
import { FermataError } from '../../common/util/errors.ts'
import type { RunProjection } from '../../history/reader/run-projection.ts'
import { joinRanges } from '../../history/reader/step-index.ts'
import type { PayloadStore } from '../../history/storage/payload-store.ts'
import type { RunEvent, RunEventBody, StreamBody } from '../../history/views/run-event.ts'
import { ActivityPosition } from './activity-position.ts'

const CURSOR = /^\d+(~[\w:-]+(\.\d+){5})*$/

/** A consumer's position in a run: a timeline index, and an offset in each agent activity running at that index. */
export class EventCursor {
  private readonly payloadStore: PayloadStore
  index: number
  private readonly positions = new Map<string, ActivityPosition>()
  private hasScanned = false

  constructor(payloadStore: PayloadStore, after = '0') {
    this.payloadStore = payloadStore
    if (typeof after !== 'string' || !CURSOR.test(after)) {
      throw new FermataError('INVALID_CURSOR', '`after` must be the `cursor` of an event of this run.')
    }
    const [index, ...positions] = after.split('~')
    this.index = Number(index)
    for (const position of positions) {
      const [conversationId = '', activityIndex, ...counts] = position.split('.')
      this.positions.set(conversationId, new ActivityPosition(Number(activityIndex), ...counts.map(Number)))
    }
  }

  /** Whether a running agent activity is missing from `live`. */
  hasMissingActivity(live: LiveActivity[]): boolean {
    return (
      live.filter(({ frame, stretch }) => this.positions.get(frame)?.activityIndex === stretch).length <
      this.positions.size
    )
  }

  /** Yields the events in history after this cursor. */
  async *readRecordedEvents(projection: RunProjection): AsyncGenerator<RunEvent> {
    if (projection.timeline.length < this.index) return
    if (!this.hasScanned) this.addRunningActivities(projection)
    for (let item = projection.timeline[this.index]; item; item = projection.timeline[this.index]) {
      if (item.type === 'stretch_began') {
        this.index++
        this.positions.set(item.frame, new ActivityPosition(item.stretch))
      } else if (item.type === 'stretch_ended') {
        const steps = await this.unpackSteps(item.steps)
        const position = this.positions.get(item.frame)
        for (const body of position?.advance(steps) ?? [])
          yield this.buildStreamEvent(projection, item.frame, body, item.at)
        this.index++
        this.positions.delete(item.frame)
        if (position?.isBeyond(steps.length))
          yield this.buildStreamEvent(projection, item.frame, { type: 'reset', turn: item.turns + 1 }, item.at)
      } else {
        this.index++
        yield this.buildEvent(item, item.at)
      }
    }
  }

  /** Yields live output after this cursor. Skips an agent activity until history shows it as running. */
  async *readLiveEvents(projection: RunProjection, activities: LiveActivity[]): AsyncGenerator<RunEvent> {
    for (const { frame, stretch, steps, draft } of this.hasScanned ? activities : []) {
      const position = this.positions.get(frame)
      if (position?.activityIndex !== stretch) continue
      for (const body of position.advance(await this.unpackSteps(steps), draft))
        yield this.buildStreamEvent(projection, frame, body, Date.now())
    }
  }

  /** Adds the running agent activities that a serialized cursor omits because they had emitted no output. */
  private addRunningActivities({ timeline }: RunProjection): void {
    const running = new Map<string, number>()
    for (const item of timeline.slice(0, this.index)) {
      if (item.type === 'stretch_began') running.set(item.frame, item.stretch)
      if (item.type === 'stretch_ended') running.delete(item.frame)
    }
    for (const [conversationId, activityIndex] of running)
      if (!this.positions.has(conversationId)) this.positions.set(conversationId, new ActivityPosition(activityIndex))
    this.hasScanned = true
  }

  private unpackSteps(steps: PackedStep[]): Promise<Step[]> {
    return joinRanges([{ from: 0, steps }], this.payloadStore)
  }

  private buildStreamEvent(
    { conversations }: RunProjection,
    conversationId: string,
    body: StreamBody,
    at: number,
  ): RunEvent {
    const { agent = '', role = 'task', task } = conversations.get(conversationId) ?? {}
    return this.buildEvent({ ...body, agent, role, task, frame: conversationId }, at)
  }

  private buildEvent(body: RunEventBody, at: number): RunEvent {
    let cursor = String(this.index)
    for (const [frame, position] of this.positions)
      if (!position.isAtStart) cursor += `~${frame}.${position.counts.join('.')}`
    return { ...body, cursor, at: new Date(at) }
  }
}
