import type { Context } from 'hono'
import { streamSSE } from 'hono/streaming'
import { EventCursor } from '../client/events/event-cursor.ts'
import type { RunEvent } from '../history/views/run-event.ts'
import type { Grant } from './access.ts'
import { buildFailure } from './failures.ts'
import type { OpenRun } from './run-cache.ts'

/** Proxies close idle connections. */
const KEEPALIVE_MS = 15_000
/** Maximum stream duration, so that `authorize` is called again when the client reconnects. */
const MAX_AGE_MS = 300_000
const RECONNECT_MS = 1000
const CONTENT_EVENTS: RunEvent['type'][] = [
  'reasoning',
  'tool_use',
  'tool_result',
  'message',
  'memory_write',
  'board_update',
]

/** Streams a run's events as SSE. Each event id is its cursor, so `EventSource` resumes without gaps or duplicates. */
export function streamEvents(
  context: Context,
  { handle, source: { projection, payloadStore }, grant }: OpenRun & { grant: Grant },
  report: (error: unknown) => void,
): Response {
  const after = context.req.header('last-event-id') || context.req.query('after')
  const { index } = new EventCursor(payloadStore, after)
  // Status 204 stops an `EventSource` from reconnecting.
  if (projection.end && index >= projection.timeline.length) return context.body(null, 204)

  context.header('X-Accel-Buffering', 'no')
  return streamSSE(context, async (stream) => {
    const done = new AbortController()
    stream.onAbort(() => done.abort())
    const signal = AbortSignal.any([done.signal, context.req.raw.signal])
    const keepalive = setInterval(() => stream.write(':\n\n'), KEEPALIVE_MS).unref()
    const expiry = setTimeout(() => done.abort(), MAX_AGE_MS).unref()
    try {
      await stream.write(`retry: ${RECONNECT_MS}\n\n`)
      for await (const event of handle.events({ after, signal })) {
        if (grant.includeContent || !CONTENT_EVENTS.includes(event.type))
          await stream.writeSSE({ id: event.cursor, data: JSON.stringify(event) })
      }
    } catch (error) {
      const { code, message } = buildFailure(error, report)
      await stream.writeSSE({ event: 'failure', data: JSON.stringify({ code, message }) })
    } finally {
      clearInterval(keepalive)
      clearTimeout(expiry)
    }
  })
}
