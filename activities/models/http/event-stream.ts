import { StringDecoder } from 'node:string_decoder'
import { createParser } from 'eventsource-parser'
import type { ModelCall } from '../model-call.ts'
import { isJsonObject, parseJsonLosslessly } from './json.ts'
import { createServerError, createUnfinishedReplyError } from './provider-errors.ts'
import type { HttpResponse } from './transport.ts'

/** Handles `event`. Returns true if it is the final event of the reply. */
export type EventReader<Event> = (event: Event) => boolean

const DRAIN_TIMEOUT_MS = 1_000

/**
 * Passes each server-sent event to `readEvent`, or the whole body as one event if the server ignored `stream`. The SDK
 * parsers pass each event through web streams and several generators, and log unparsable events.
 */
export function readEvents<Event>(
  call: ModelCall,
  { headers, body }: HttpResponse,
  readEvent: EventReader<Event>,
): Promise<void> {
  return new Promise((resolve, reject) => {
    const decoder = new StringDecoder()
    let isFinished = false
    /** The buffered body. Becomes undefined when the first event is parsed. */
    let bufferedBody: string | undefined = ''

    function finishStream(): void {
      isFinished = true
      resolve()
      // Draining `body` allows connection reuse. The timeout handles a server that never ends the response.
      const timer = setTimeout(() => body.destroy(), DRAIN_TIMEOUT_MS).unref()
      body.once('close', () => clearTimeout(timer))
    }

    function handleEvent(data: string, name?: string): void {
      bufferedBody = undefined
      if (isFinished || !data.trim()) return
      if (data.startsWith('[DONE]')) return void finishStream()
      // Gemini, and some compatible servers, send tool arguments as an object within the event.
      const event = parseJsonLosslessly(data)
      if (name === 'error' || (isJsonObject(event) && (event.error || event.type === 'error'))) {
        throw createServerError(call, { body: data })
      }
      if (name === 'ping') return
      if (!isJsonObject(event)) throw createUnfinishedReplyError(call, 'the stream contained an event that is not JSON')
      if (readEvent(event as Event)) finishStream()
    }

    const parser = createParser({ onEvent: ({ data, event }) => handleEvent(data, event) })
    const rejectOnError = (handle: (chunk: Buffer) => void) => (chunk: Buffer) => {
      try {
        if (!isFinished) handle(chunk)
      } catch (error) {
        isFinished = true
        reject(error)
      }
    }

    function handleChunk(chunk: Buffer): void {
      const text = decoder.write(chunk)
      if (bufferedBody !== undefined) bufferedBody += text
      parser.feed(text)
      call.resetIdleTimer()
    }

    function handleEnd(): void {
      // Some servers leave out the blank line after their last event.
      parser.feed('\n\n')
      if (bufferedBody?.trimStart().startsWith('{')) handleEvent(bufferedBody)
      if (bufferedBody && String(headers['content-type']).includes('html')) {
        throw call.createError('NOT_A_MODEL_API', 'returned an HTML page. Check baseURL, which often ends in /v1.')
      }
      resolve()
    }

    body.on('error', reject).on('end', rejectOnError(handleEnd)).on('data', rejectOnError(handleChunk))
  })
}
