import { getErrorMessage } from '../../common/util/errors.ts'
import { hasCode, type TemporalConnection } from '../../history/connection/temporal-connection.ts'
import type { RunReader } from '../../history/reader/run-reader.ts'
import type { RunEvent } from '../../history/views/run-event.ts'
import { EventCursor } from './event-cursor.ts'
import { watchEvents } from './watch-events.ts'

/** Passes a run's events to `onEvent` in the background. Errors in `onEvent` do not affect the run. */
export class EventDispatcher {
  private readonly reader: RunReader
  private readonly cursor: EventCursor
  private readonly ended: Promise<void>
  private waiting: (() => void)[] = []

  constructor(connection: TemporalConnection, reader: RunReader, onEvent: (event: RunEvent) => unknown) {
    this.reader = reader
    // Start at the end of the current timeline, so that a restored run does not emit its earlier events.
    this.cursor = new EventCursor(connection.payloadStore, String(reader.projection.timeline.length))
    const warn = (error: unknown): void => {
      if (!hasCode(error, 'CLOSED'))
        process.emitWarning(`A callback on the events of "${reader.runId}" failed: ${getErrorMessage(error)}`)
    }
    const onIdle = (): void => {
      for (const resolve of this.waiting.splice(0)) resolve()
    }
    const dispatchEvents = async (): Promise<void> => {
      for await (const event of watchEvents(connection, reader, this.cursor, { onIdle }))
        new Promise((resolve) => resolve(onEvent(event))).catch(warn)
    }
    this.ended = dispatchEvents().catch(warn)
  }

  /** Resolves once every event read so far has been passed to `onEvent`. */
  async waitUntilDispatched(): Promise<void> {
    if (!this.reader.projection.end && this.cursor.index >= this.reader.projection.timeline.length) return
    await Promise.race([this.ended, new Promise<void>((resolve) => this.waiting.push(resolve))])
  }
}
