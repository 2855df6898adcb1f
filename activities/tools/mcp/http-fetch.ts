import { createRequire } from 'node:module'
import { createParser } from 'eventsource-parser'
import { getDispatcher } from '../../models/http/transport.ts'
import { quoteUnsafeIntegers } from './exact-integers.ts'

const require = createRequire(import.meta.url)

/** `fetch` for the SDK's HTTP transport. Only `requestTimeoutMs` limits a request, and results keep large integers. */
export async function fetchFromServer(url: string | URL, init?: RequestInit): Promise<Response> {
  const undici: typeof import('undici') = require('undici')
  const dispatcher = getDispatcher(new URL(url))
  const response = (await undici.fetch(url, { ...(init as object), dispatcher })) as unknown as Response
  const { status, body } = response
  if (status !== 200 || !body) return response

  const isEventStream = response.headers.get('content-type')?.toLowerCase().includes('text/event-stream')
  const rewritten = isEventStream
    ? body.pipeThrough(new TextDecoderStream()).pipeThrough(createEventRewriter()).pipeThrough(new TextEncoderStream())
    : quoteUnsafeIntegers(await response.text())
  return new Response(rewritten, { status, headers: [...response.headers] })
}

function createEventRewriter(): TransformStream<string, string> {
  let parser: ReturnType<typeof createParser>
  return new TransformStream({
    start(controller) {
      parser = createParser({
        onRetry: (delayMs) => controller.enqueue(`retry: ${delayMs}\n`),
        onEvent({ id, event, data }) {
          if (id !== undefined) controller.enqueue(`id: ${id}\n`)
          if (event !== undefined) controller.enqueue(`event: ${event}\n`)
          controller.enqueue(`data: ${quoteUnsafeIntegers(data).replaceAll('\n', '\ndata: ')}\n\n`)
        },
      })
    },
    transform: (text) => parser.feed(text),
  })
}
