import { retryWhileUnavailable, type TemporalConnection } from '../../history/connection/temporal-connection.ts'
import type { RunReader } from '../../history/reader/run-reader.ts'
import { POLL_MS } from '../../history/streams/remote-streams.ts'
import type { RunEvent } from '../../history/views/run-event.ts'
import type { EventCursor } from './event-cursor.ts'

export interface WatchOptions {
  signal?: AbortSignal
  /** Called whenever all available events have been yielded. */
  onIdle?: () => void
}

/** Yields events after `cursor` until the run ends. Wakes on history, local deltas, and a poll for remote deltas. */
export async function* watchEvents(
  connection: TemporalConnection,
  reader: RunReader,
  cursor: EventCursor,
  { signal, onIdle }: WatchOptions,
): AsyncGenerator<RunEvent> {
  const { runId } = reader
  let isStale = true
  let isReading = false
  let failure: { error: unknown } | undefined
  let resume: (() => void) | undefined
  let poll: NodeJS.Timeout | undefined
  const wake = (): void => {
    isStale = true
    resume?.()
  }
  const readHistory = async (): Promise<void> => {
    isReading = true
    await retryWhileUnavailable(connection, () => reader.advance()).catch((error) => (failure = { error }))
    isReading = false
    wake()
  }

  const stopListening = connection.localStreams.onChange(runId, wake)
  signal?.addEventListener('abort', wake)
  try {
    for (let polledAt = 0; !signal?.aborted;) {
      isStale = false
      const { projection } = reader
      yield* takeUntilAborted(cursor.readRecordedEvents(projection), signal)
      if (projection.end && cursor.index >= projection.timeline.length) return
      if (failure) throw failure.error

      const local = connection.localStreams.read(runId)
      yield* takeUntilAborted(cursor.readLiveEvents(projection, local), signal)
      const isRemote = cursor.hasMissingActivity(local)
      if (isRemote && performance.now() - polledAt >= POLL_MS / 2) {
        polledAt = performance.now()
        yield* takeUntilAborted(
          cursor.readLiveEvents(
            projection,
            await retryWhileUnavailable(connection, () => connection.remoteStreams.read(runId)),
          ),
          signal,
        )
      }
      if (isStale || cursor.index < reader.projection.timeline.length) continue

      onIdle?.()
      if (!isReading) void readHistory()
      poll = isRemote ? setTimeout(wake, POLL_MS) : undefined
      await new Promise<void>((resolve) => (resume = resolve))
      clearTimeout(poll)
    }
  } finally {
    stopListening()
    signal?.removeEventListener('abort', wake)
  }
}

async function* takeUntilAborted(
  events: AsyncGenerator<RunEvent>,
  signal: AbortSignal | undefined,
): AsyncGenerator<RunEvent> {
  for await (const event of events) {
    if (signal?.aborted) return
    yield event
  }
}
