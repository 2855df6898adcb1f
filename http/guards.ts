import { isUtf8 } from 'node:buffer'
import type { Context, MiddlewareHandler } from 'hono'
import { bodyLimit } from 'hono/body-limit'
import { FermataError } from '../common/util/errors.ts'
import { isRecord } from '../common/util/fields.ts'
import { formatNames } from '../common/util/text.ts'

/** CSRF protection: a browser sends cookies with cross-origin requests, so `authorize` cannot detect them. */
export function rejectForeignOrigins(allowed: string[]): MiddlewareHandler {
  return (context, next) => {
    const origin = context.req.header('origin')
    // Behind a proxy, only the browser knows the public origin.
    const isOwn = context.req.header('sec-fetch-site') === 'same-origin' || origin === new URL(context.req.url).origin
    if (origin === undefined || isOwn || allowed.includes(origin)) return next()
    throw new FermataError('FOREIGN_ORIGIN', "Pages of this origin may not call. Add it to the handler's origins.")
  }
}

export function limitBodies(maxSize: number): MiddlewareHandler {
  const onError = (): never => {
    throw new FermataError('BODY_TOO_LARGE', `The body exceeds the limit of ${maxSize} bytes. Send less.`)
  }
  return bodyLimit({ maxSize, onError })
}

/** An HTML form cannot send `application/json`, and a cross-origin script needs a CORS preflight to send it. */
export const requireJson: MiddlewareHandler = (context, next) => {
  if (/^application\/json\s*(;|$)/i.test(context.req.header('content-type') ?? '')) return next()
  throw new FermataError('NOT_JSON', 'A POST needs the header "Content-Type: application/json".')
}

/** The router leaves an invalid percent-escape undecoded, so the path could identify the wrong run. */
export const requireWellFormedUrl: MiddlewareHandler = (context, next) => {
  try {
    decodeURIComponent(context.req.url)
  } catch {
    throw new FermataError('INVALID_INPUT', 'The URL is not percent-encoded UTF-8. Use encodeURIComponent.')
  }
  return next()
}

export async function readBody(context: Context): Promise<Record<string, unknown>> {
  const bytes = await context.req.arrayBuffer()
  if (!isUtf8(bytes)) throw new FermataError('INVALID_INPUT', 'The body is not valid UTF-8.')
  const body = parseJson(new TextDecoder().decode(bytes))
  if (isRecord(body)) return body
  throw new FermataError('INVALID_INPUT', 'The body must be a JSON object.')
}

/** Returns `undefined` if `text` is not JSON. */
function parseJson(text: string): unknown {
  try {
    return JSON.parse(text, assertWellFormed)
  } catch (error) {
    if (error instanceof FermataError) throw error
    if (error instanceof RangeError) throw new FermataError('INVALID_INPUT', 'The body is nested too deeply.')
    return undefined
  }
}

function assertWellFormed(key: string, value: unknown): unknown {
  if (key.isWellFormed() && (typeof value !== 'string' || value.isWellFormed())) return value
  throw new FermataError(
    'INVALID_INPUT',
    `The body's field ${formatNames([key.toWellFormed()])} has a lone surrogate. Send well-formed Unicode.`,
  )
}
