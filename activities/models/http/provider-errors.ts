import { type FermataError, getErrorMessage } from '../../../common/util/errors.ts'
import { toSingleLine } from '../../../common/util/text.ts'
import type { ModelCall } from '../model-call.ts'
import { isJsonObject, parseJson } from './json.ts'
import { getRetryAfterMs, type ResponseHeaders } from './retry-hint.ts'

/** An HTTP error response or, if `status` is undefined, an error event in a successful response's stream. */
export interface ServerFailure {
  status?: number
  headers?: ResponseHeaders
  body: unknown
}

const EXHAUSTED_QUOTA =
  /insufficient[_ ](quota|balance|credits)|credit[_ ]balance|spend_limit|usage[_ ]limits?[_ ](exceeded|reached)|specified (api|workspace) usage limits|billing_(hard_limit|not_active|error)|exceeded_current_quota|AccountOverdue|quotaId\W+\w*PerDay|quota exceeded for metric[^"]{0,200}limit: 0\b/i
const CONTEXT_OVERFLOW =
  /context[_ ](length|window|size|limit)|(prompt|input) is too long|maximum prompt length|input token count.*exceeds|exceeded model token limit|request_too_large/i
/** Matches a 429 for a single request that exceeds the per-minute limit. */
const OVERSIZED_REQUEST = /request too large/i
const BLOCKED_CONTENT =
  /content_filter|content (management|filtering) policy|(content|cyber|bio)_policy|policy_violation|data_inspection_failed/i
const FILTER_OUTAGE = /content_filter_error/i
const INVALID_KEY = /API_KEY_INVALID|invalid_api_key|incorrect api key/i
const UNKNOWN_MODEL = /model_not_found|DeploymentNotFound/i
/** A 429 with a longer retry delay is classified as `QUOTA_EXHAUSTED`, so that the run fails instead of stalling. */
const MAX_RETRY_DELAY_MS = 3_600_000

const EVENT_STATUSES: readonly [RegExp, number][] = [
  [/rate_limit|slow_down|throttling|RESOURCE_EXHAUSTED/i, 429],
  [/authentication|permission|accessDenied/i, 401],
  [/not_found|resourceNotFound/i, 404],
  [/invalid_(request|prompt|image)|validationException|context_length/i, 400],
]

/** Connection errors that a retry cannot fix, matched against the root cause's code and message, with their advice. */
const PERMANENT_CONNECTION_ERRORS: readonly [RegExp, string][] = [
  [/\bENOTFOUND\b/, 'Check the host name in baseURL.'],
  [
    /CERT|SIGNATURE|INVALID_(CA|PURPOSE)|HOSTNAME_MISMATCH|\bEPROTO\b|ERR_SSL_\S*(VERSION|PROTOCOL|HANDSHAKE_FAILURE|UNRECOGNIZED_NAME|TOO_LONG|TOO_SMALL)/,
    'Check the scheme of baseURL, or trust the certificate with NODE_EXTRA_CA_CERTS.',
  ],
  [/Proxy response \(40[137]\)/, "Check the proxy's credentials and rules."],
  [
    /UND_ERR_INVALID_ARG|ERR_INVALID_(URL|CHAR)|invalid header value|to a ByteString/,
    'Check baseURL and apiKey for invalid characters.',
  ],
]

/** Unwraps the arrays and `error` properties in which servers nest the error object. */
function getInnermostError(body: unknown): unknown {
  if (Array.isArray(body)) return getInnermostError(body[0])
  return isJsonObject(body) && isJsonObject(body.error) ? getInnermostError(body.error) : body
}

function getExplanation(error: unknown, bodyText: string): string {
  const message = isJsonObject(error) ? (error.message ?? error.error ?? error.detail) : undefined
  return typeof message === 'string' && message ? message : bodyText || 'no explanation'
}

function inferStatus(error: unknown): number {
  if (!isJsonObject(error)) return 500
  const code = Number(error.code)
  if (code >= 400 && code < 600) return code
  return EVENT_STATUSES.find(([pattern]) => pattern.test(`${error.type} ${error.code}`))?.[1] ?? 500
}

type ErrorClassification = [code: string, retryable: boolean, advice: string]

function classifyHttpError(call: ModelCall, status: number, text: string, retryAfterMs = 0): ErrorClassification {
  // An error event has no status, and gateways report upstream rejections as 5xx, so `text` takes precedence.
  if (status === 402 || EXHAUSTED_QUOTA.test(text) || (status === 429 && retryAfterMs > MAX_RETRY_DELAY_MS)) {
    return ['QUOTA_EXHAUSTED', false, 'The quota or credit is exhausted. Increase it, or use another model.']
  }
  if (status === 429 && OVERSIZED_REQUEST.test(text)) {
    return ['CONTEXT_LENGTH_EXCEEDED', false, 'Shorten the input, lower maxTokens, or raise the rate limit.']
  }
  if (status === 429) return ['RATE_LIMITED', true, 'If the error persists, lower maxConcurrency.']
  if (status === 401 || status === 403 || INVALID_KEY.test(text)) {
    return ['AUTHENTICATION_FAILED', false, call.endpoint.authenticationAdvice]
  }
  if (status === 413 || (CONTEXT_OVERFLOW.test(text) && status <= 500)) {
    return ['CONTEXT_LENGTH_EXCEEDED', false, 'Shorten the input, set a contextStrategy, or use a larger model.']
  }
  if (status === 404 || UNKNOWN_MODEL.test(text)) {
    return ['MODEL_NOT_FOUND', false, 'Check the model name and baseURL, which often ends in /v1.']
  }
  if (BLOCKED_CONTENT.test(text) && !FILTER_OUTAGE.test(text)) return ['CONTENT_FILTERED', false, 'Reword the input.']
  if ([408, 409, 424].includes(status) || (status >= 500 && status !== 501 && status !== 505)) {
    return ['PROVIDER_UNAVAILABLE', true, '']
  }
  return ['REQUEST_REFUSED', false, 'Check the settings for this model.']
}

export function createServerError(call: ModelCall, { status, headers = {}, body }: ServerFailure): FermataError {
  // Redacts before truncating, because a truncated key would no longer match.
  const text = call.maskSecrets(typeof body === 'string' ? body : (JSON.stringify(body) ?? ''))
  const error = getInnermostError(parseJson(text))
  const retryAfterMs = getRetryAfterMs(headers, text)
  const effectiveStatus = status ?? inferStatus(error)
  const [code, retryable, advice] = classifyHttpError(call, effectiveStatus, text, retryAfterMs)
  const summary = status ? `returned HTTP ${status}` : 'failed during its reply'
  const problem = `${summary}: ${toSingleLine(call.maskSecrets(getExplanation(error, text)), 600).replace(/\.$/, '')}.`

  const disabledFeatures =
    code === 'REQUEST_REFUSED' || effectiveStatus === 501 ? call.featureFallback.disableRejectedFeatures(text) : []
  if (disabledFeatures.length > 0) {
    const retryNote = `The next attempt omits ${disabledFeatures.join(' or ')}.`
    return call.createError('FEATURE_REFUSED', `${problem} ${retryNote}`, {
      retryable: true,
      retryAfterMs: 0,
      httpStatus: status,
    })
  }
  const shouldRetryHeader = code === 'QUOTA_EXHAUSTED' ? undefined : headers['x-should-retry']
  return call.createError(code, `${problem} ${advice}`.trim(), {
    retryable: shouldRetryHeader === 'true' || (retryable && shouldRetryHeader !== 'false'),
    ...(status !== undefined && { httpStatus: status }),
    ...(retryAfterMs !== undefined && { retryAfterMs }),
  })
}

function getRootCause(error: unknown): unknown {
  const { cause, errors } = (error ?? {}) as { cause?: unknown; errors?: unknown[] }
  return cause || errors?.[0] ? getRootCause(cause || errors?.[0]) : error
}

export function createConnectionError(call: ModelCall, error: unknown): FermataError {
  const cause = getRootCause(error)
  const reason = toSingleLine(call.maskSecrets(getErrorMessage(cause)), 300)
  const description = `${(cause as { code?: unknown })?.code} ${reason}`
  const permanent = PERMANENT_CONNECTION_ERRORS.find(([pattern]) => pattern.test(description))
  const advice = permanent?.[1] ?? 'Check that the server is running and that baseURL is correct.'
  return call.createError('CONNECTION_FAILED', `lost its connection or could not be reached: ${reason}. ${advice}`, {
    retryable: !permanent,
  })
}

export function createUnfinishedReplyError(call: ModelCall, reason: string): FermataError {
  return call.createError('INCOMPLETE_REPLY', `did not finish its reply: ${reason}.`, { retryable: true })
}

export function createUnsupportedContentError(call: ModelCall, content: string): FermataError {
  return call.createError('UNSUPPORTED_CONTENT', `does not accept ${content}. Convert it, or use another provider.`)
}
