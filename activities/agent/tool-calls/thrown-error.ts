import { types } from 'node:util'
import { getErrorMessage } from '../../../common/util/errors.ts'
import { isRecord } from '../../../common/util/fields.ts'
import { toJsonValue } from '../../../platform/json-value.ts'

const MAX_CHAIN_LENGTH = 20

/** Codes of Node, undici and common HTTP clients for a request that cannot have reached its server. */
const NEVER_SENT = /^(ECONNREFUSED|ENOTFOUND|EAI_AGAIN|UND_ERR_CONNECT_TIMEOUT)$/
/** Their codes for a request that may have reached it, and the code of `OutcomeUnknownError`. */
const RESPONSE_LOST =
  /^(OUTCOME_UNKNOWN|ECONNRESET|ECONNABORTED|EPIPE|ETIMEDOUT|ESOCKETTIMEDOUT|ABORT_ERR|ERR_CANCELED|ERR_STREAM_PREMATURE_CLOSE|ERR_HTTP2_(STREAM|SESSION)_(ERROR|CANCEL)|UND_ERR_(SOCKET|ABORTED|HEADERS_TIMEOUT|BODY_TIMEOUT)|PROTOCOL_CONNECTION_LOST)$/
/** Errors that have no such code: `AbortError`, `TimeoutError`, and the connection errors of SDKs. */
const RESPONSE_LOST_CLASS = /(Abort|Timeout|Connection|Network)Error$/
/** Errors that are identifiable only by their message, such as those of `node:http`, node-postgres and gRPC. */
const RESPONSE_LOST_MESSAGE =
  /^(socket hang up|Connection terminated|4 DEADLINE_EXCEEDED|14 UNAVAILABLE: (Connection dropped|read ECONNRESET))|\btimed out\b|\b(read|request|response|socket|gateway) timeout\b/i
/** A gateway timed out on a request that its upstream server may still complete. */
const GATEWAY_TIMEOUT = 504
/** The properties that hold an underlying error: the standard one, then those of Stripe, Sequelize and AWS. */
const CAUSE_KEYS = ['cause', 'detail', 'original', 'originalError']

type Link = Record<string, unknown>

/** Whether a tool's error means that its request may have taken effect: a reset, an abort or a timeout. */
export function isOutcomeUnknown(thrown: unknown): boolean {
  try {
    const chain = listCauses(thrown)
    if (chain.some((link) => RESPONSE_LOST.test(`${link.code}`) && !wasNeverSent(link))) return true
    // The error code of a cause takes precedence over the class of its wrapper.
    return !chain.some(wasNeverSent) && chain.some(looksLikeLostResponse)
  } catch {
    return false
  }
}

/** Formats `thrown` for the model: an error's message and its causes, or any other object as JSON. */
export function formatThrown(thrown: unknown): string {
  try {
    if (typeof thrown === 'object' && !isError(thrown)) return `${JSON.stringify(toJsonValue(thrown))}`
    const [text = getErrorMessage(thrown), ...causes] = listCauses(thrown).map(formatLink)
    const unseen = causes.filter((cause) => !text.includes(cause))
    return unseen.length > 0 ? `${text} (caused by: ${unseen.join('; ')})` : text
  } catch {
    return getErrorMessage(thrown)
  }
}

function isError(value: unknown): boolean {
  return types.isNativeError(value) || value instanceof Error
}

function formatLink(link: Link): string {
  return getErrorMessage(link) || `${link.code ?? link.name}`
}

/** Returns `thrown`, then every `cause` and every member of an `AggregateError`, breadth first. */
function listCauses(thrown: unknown): Link[] {
  const chain = isRecord(thrown) ? [thrown] : []
  for (const parent of chain) {
    const inner = [
      ...CAUSE_KEYS.map((key) => parent[key]),
      ...(Array.isArray(parent.errors) ? parent.errors : []),
    ].filter(isRecord)
    chain.push(...inner.filter((link) => !chain.includes(link)).slice(0, MAX_CHAIN_LENGTH - chain.length))
  }
  return chain
}

function wasNeverSent({ code, syscall }: Link): boolean {
  return NEVER_SENT.test(`${code}`) || syscall === 'connect'
}

function looksLikeLostResponse(link: Link): boolean {
  if ([link.status, link.statusCode].includes(GATEWAY_TIMEOUT)) return true
  const classNames = [link.name, link.constructor?.name]
  return (
    classNames.some((name) => RESPONSE_LOST_CLASS.test(`${name}`)) || RESPONSE_LOST_MESSAGE.test(getErrorMessage(link))
  )
}
