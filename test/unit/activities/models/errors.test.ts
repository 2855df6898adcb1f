import fc from 'fast-check'
import { AISdkAdapter } from '../../../../activities/models/ai-sdk-adapter'
import { getRetryAfterMs } from '../../../../activities/models/http/retry-hint'
import type { ErrorReply } from '../../../support/model-server'
import { connect, createModelCaller, getFailure } from './support'

test.each<[ErrorReply, string, boolean]>([
  [{ status: 429, error: { code: 'rate_limit_exceeded' } }, 'RATE_LIMITED', true],
  [{ status: 429, error: 'You exceeded your current quota, check your billing. Retry in 20s' }, 'RATE_LIMITED', true],
  [{ status: 429, error: { type: 'insufficient_quota' } }, 'QUOTA_EXHAUSTED', false],
  [
    { status: 429, error: { code: 'project_spend_limit_exceeded' }, headers: { 'x-should-retry': 'true' } },
    'QUOTA_EXHAUSTED',
    false,
  ],
  [{ status: 429, error: { details: { error_code: 'enforced_spend_limit_reached' } } }, 'QUOTA_EXHAUSTED', false],
  [{ status: 429, headers: { 'retry-after': String(9 * 86_400) } }, 'QUOTA_EXHAUSTED', false],
  [{ status: 400, error: 'Your credit balance is too low' }, 'QUOTA_EXHAUSTED', false],
  [{ status: 402 }, 'QUOTA_EXHAUSTED', false],
  [{ status: 400, error: { code: 'context_length_exceeded' } }, 'CONTEXT_LENGTH_EXCEEDED', false],
  [{ status: 400, error: 'prompt is too long: 300000 tokens' }, 'CONTEXT_LENGTH_EXCEEDED', false],
  [{ status: 400, error: { code: 'content_filter' } }, 'CONTENT_FILTERED', false],
  [{ status: 400, error: 'response_format was never sent' }, 'REQUEST_REFUSED', false],
  [{ status: 404 }, 'MODEL_NOT_FOUND', false],
  [{ status: 408 }, 'PROVIDER_UNAVAILABLE', true],
  [{ status: 529 }, 'PROVIDER_UNAVAILABLE', true],
  [{ status: 504, body: '<html>Gateway timed out</html>' }, 'PROVIDER_UNAVAILABLE', true],
  [{ status: 500, headers: { 'x-should-retry': 'false' } }, 'PROVIDER_UNAVAILABLE', false],
  [{ status: 200, body: { error: { code: 429, message: 'Slow down' } } }, 'RATE_LIMITED', true],
  [{ status: 200, body: '<html></html>', headers: { 'content-type': 'text/html' } }, 'NOT_A_MODEL_API', false],
  [{ status: 200, body: { error: { code: 'insufficient_quota' } } }, 'QUOTA_EXHAUSTED', false],
  [{ status: 200, body: { error: { code: 'invalid_api_key' } } }, 'AUTHENTICATION_FAILED', false],
  [{ status: 200, body: { error: { type: 'not_found_error' } } }, 'MODEL_NOT_FOUND', false],
  [{ status: 200, body: { error: { code: 'content_policy_violation' } } }, 'CONTENT_FILTERED', false],
  [{ status: 500, error: { code: 'content_filter_error' } }, 'PROVIDER_UNAVAILABLE', true],
  [{ status: 503, error: { code: 'model_not_found' } }, 'MODEL_NOT_FOUND', false],
  [{ status: 429, error: 'Request too large for m on tokens per min (TPM)' }, 'CONTEXT_LENGTH_EXCEEDED', false],
  [{ status: 429, error: 'Quota exceeded for metric: requests, limit: 0' }, 'QUOTA_EXHAUSTED', false],
  [{ status: 429, error: 'Quota exceeded for metric: requests, limit: 10' }, 'RATE_LIMITED', true],
  [{ status: 413 }, 'CONTEXT_LENGTH_EXCEEDED', false],
  [{ status: 501 }, 'REQUEST_REFUSED', false],
  [{ status: 200, body: '' }, 'INCOMPLETE_REPLY', true],
])('%j is classified as %s', async (reply, code, retryable) => {
  const { callModel } = await connect('chat', () => reply)
  expect(await getFailure(callModel())).toMatchObject({ kind: 'provider', code, retryable })
})

test.each<[unknown]>([
  [{ message: 'Why' }],
  [{ error: 'Why' }],
  [{ detail: 'Why' }],
  [[{ error: { message: 'Why' } }]],
  ['Why'],
])('finds the explanation in %j', async (body) => {
  const { callModel } = await connect('chat', () => ({ status: 400, body }))
  expect((await getFailure(callModel())).message).toContain('returned HTTP 400: Why.')
})

test('a server that is not running is a retryable connection failure', async () => {
  const { callModel, server } = await connect('chat', () => 'Unreached')
  await server.close()
  expect(await getFailure(callModel())).toMatchObject({
    retryable: true,
    message: expect.stringContaining('ECONNREFUSED'),
  })
})

test('a TLS handshake with a plain HTTP server is not retryable', async () => {
  const { settings, server } = await connect('chat', () => 'Unreached')
  const callModel = createModelCaller({ ...settings, baseURL: server.url.replace('http:', 'https:') })
  expect(await getFailure(callModel())).toMatchObject({ code: 'CONNECTION_FAILED', retryable: false })
})

test.each([
  ['ENOTFOUND', false],
  ['EAI_AGAIN', true],
  ['CERT_HAS_EXPIRED', false],
  ['ERR_SSL_SSL/TLS_ALERT_HANDSHAKE_FAILURE', false],
  ['ERR_SSL_DECRYPTION_FAILED_OR_BAD_RECORD_MAC', true],
  ['ECONNRESET', true],
])('a connection error with the code %s has retryable %s', async (code, retryable) => {
  const doStream = () =>
    Promise.reject(new TypeError('fetch failed', { cause: Object.assign(new Error('x'), { code }) }))
  const adapter = AISdkAdapter({ specificationVersion: 'v3', provider: 'vendor', modelId: 'x', doStream })
  expect(await getFailure(createModelCaller({ adapter })())).toMatchObject({ code: 'CONNECTION_FAILED', retryable })
})

const NOW = Date.parse('2027-01-01T00:00:00Z')

test.each<[Record<string, string>, string, number | undefined]>([
  [{ 'retry-after-ms': '250', 'retry-after': '9' }, '', 250],
  [{ 'retry-after': '1.5' }, '', 1500],
  [{ 'retry-after': 'Fri, 01 Jan 2027 00:00:30 GMT' }, '', 30_000],
  [{ 'retry-after': 'Thu, 31 Dec 2026 00:00:00 GMT' }, '', 0],
  [{ 'retry-after': 'soon' }, '', undefined],
  [{}, 'Please try again in 1m30.5s.', 90_500],
  [{}, 'Try again in 20ms', 20],
  [{}, 'Please retry after 2 minutes', 120_000],
  [{}, '{"retryDelay": "37s"}', 37_000],
  [{ 'x-ratelimit-remaining-tokens': '0', 'x-ratelimit-reset-tokens': '6m0s' }, '', 360_000],
  [{ 'x-ratelimit-remaining-requests': '9', 'x-ratelimit-reset-requests': '20h' }, '', undefined],
  [{ 'x-ratelimit-remaining': '0', 'x-ratelimit-reset': String(NOW + 4000) }, '', 4000],
  [
    { 'anthropic-ratelimit-tokens-remaining': '0', 'anthropic-ratelimit-tokens-reset': '2027-01-01T00:00:05Z' },
    '',
    5000,
  ],
])('the retry delay in %j %s is %s', (headers, body, ms) => {
  expect(getRetryAfterMs(headers, body, NOW)).toBe(ms)
})

test('any retry hint is an integer number of milliseconds or undefined', () => {
  const value = fc.oneof(fc.string(), fc.double().map(String), fc.stringMatching(/^\d{1,400}[smh:]?$/, { size: 'max' }))
  const property = fc.property(value, value, (header, text) => {
    const ms = getRetryAfterMs({ 'retry-after': header }, `try again in ${text}`, NOW)
    return ms === undefined || (Number.isInteger(ms) && ms >= 0)
  })
  fc.assert(property, { seed: 1 })
})
