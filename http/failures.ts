import type { Context } from 'hono'
import type { ContentfulStatusCode } from 'hono/utils/http-status'
import { FermataError } from '../common/util/errors.ts'

const STATUSES: Record<string, ContentfulStatusCode> = {
  FORBIDDEN: 403,
  FOREIGN_ORIGIN: 403,
  NOT_FOUND: 404,
  RUN_ID_CONFLICT: 409,
  RUN_NOT_ENDED: 409,
  RUN_ENDED: 409,
  BODY_TOO_LARGE: 413,
  NOT_JSON: 415,
}

interface Failure {
  status: ContentfulStatusCode
  code: string
  message: string
}

/** Maps `error` to a response. Internal errors may contain addresses and keys, so their details go only to `report`. */
export function buildFailure(error: unknown, report: (error: unknown) => void): Failure {
  if (error instanceof FermataError) {
    const { code, message, kind } = error.info
    if (code === 'RUN_NOT_FOUND') return { status: 404, code, message: 'There is no such run. Check the id.' }
    if (kind === 'validation' && !/KEY|CONFIG|NAMESPACE/.test(code))
      return { status: STATUSES[code] ?? 400, code, message }
  }
  report(error)
  if (error instanceof FermataError && error.info.retryable)
    return { status: 503, code: error.code, message: 'Temporal is temporarily unavailable. Retry the request.' }
  return { status: 500, code: 'INTERNAL_ERROR', message: "The request failed. The server's log says why." }
}

export function createFailureResponse(context: Context, { status, ...error }: Failure): Response {
  return context.json({ error }, status)
}
