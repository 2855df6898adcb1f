import fc from 'fast-check'
import { formatThrown, isOutcomeUnknown } from '../../../../dist/activities/agent/tool-calls/thrown-error'
import { getErrorMessage, toWellFormedError } from '../../../../dist/common/util/errors'
import { toJsonValue } from '../../../../dist/platform/json-value'

const RUNS = { seed: 11, numRuns: 300 }
const anything = fc.anything({
  withBigInt: true,
  withBoxedValues: true,
  withDate: true,
  withMap: true,
  withSet: true,
  withNullPrototype: true,
  withTypedArray: true,
  withSparseArray: true,
})
const buildError = (fields, message = 'failed') => Object.assign(new Error(message), fields)

test('toJsonValue leaves JSON unchanged', () => {
  fc.assert(
    fc.property(fc.jsonValue(), (value) => {
      expect(JSON.stringify(toJsonValue(value))).toBe(JSON.stringify(value))
    }),
    RUNS,
  )
})

test('toJsonValue returns JSON for any value', () => {
  fc.assert(
    fc.property(anything, (value) => {
      const text = JSON.stringify([toJsonValue(value)])
      expect(JSON.stringify(toJsonValue(JSON.parse(text)))).toBe(text)
    }),
    RUNS,
  )
})

test('toJsonValue keeps the content that JSON.stringify drops', () => {
  const cycle: any = { name: 'a' }
  cycle.self = cycle
  const value = [
    new Map([[1, 'one']]),
    Number.NaN,
    /a+/,
    buildError({ status: 402 }),
    cycle,
    new URLSearchParams('a=1'),
  ]
  expect(toJsonValue(value)).toEqual([
    [[1, 'one']],
    'NaN',
    '/a+/',
    { name: 'Error', message: 'failed', status: 402 },
    { name: 'a', self: '[Circular]' },
    expect.stringContaining("'a' => '1'"),
  ])
})

test('any thrown value can be classified and printed', () => {
  const { proxy, revoke } = Proxy.revocable({}, {})
  revoke()
  const cyclic = new Error('a')
  cyclic.cause = cyclic
  const expectHandled = (thrown) => {
    const results = [typeof getErrorMessage(thrown), typeof formatThrown(thrown), isOutcomeUnknown(thrown)]
    expect(results).toEqual(['string', 'string', false])
  }
  const throwingGetter = Object.defineProperty({}, 'message', { get: () => proxy.toString() })
  for (const thrown of [proxy, cyclic, throwingGetter, { toJSON: () => undefined }]) expectHandled(thrown)
  fc.assert(fc.property(anything, expectHandled), RUNS)
})

class APIConnectionError extends Error {}

test.each([
  [
    'a reset deep in the cause chain',
    buildError({ cause: buildError({ cause: buildError({ code: 'ECONNRESET' }) }) }),
    true,
  ],
  ['an abort', AbortSignal.abort().reason, true],
  ['a timeout', new DOMException('late', 'TimeoutError'), true],
  ['a read timeout', buildError({ code: 'ETIMEDOUT', syscall: 'read' }), true],
  ["an SDK's connection error", new APIConnectionError('Connection error.'), true],
  [
    'one reset among several errors',
    new AggregateError([buildError({ code: 'ECONNREFUSED' }), buildError({ code: 'EPIPE' })]),
    true,
  ],
  [
    'a refused connection',
    new APIConnectionError('Connection error.', { cause: buildError({ code: 'ECONNREFUSED' }) }),
    false,
  ],
  ['a connect timeout', buildError({ code: 'ETIMEDOUT', syscall: 'connect' }), false],
  ["undici's connect timeout", buildError({ name: 'ConnectTimeoutError', code: 'UND_ERR_CONNECT_TIMEOUT' }), false],
  ['a timeout that only its message names', new Error('Query read timeout'), true],
  ['a reset under another key than cause', buildError({ detail: buildError({ code: 'ECONNRESET' }) }), true],
  ['a gateway timeout', buildError({ status: 504 }), true],
  ['a declined card', new Error('The card was declined'), false],
])('isOutcomeUnknown classifies %s', (_name, thrown, expected) => {
  expect(isOutcomeUnknown(thrown)).toBe(expected)
})

test('toWellFormedError replaces only an error that has a lone surrogate', () => {
  const wellFormed = new Error('fine 👍')
  expect(toWellFormedError(wellFormed)).toBe(wellFormed)
  expect(toWellFormedError(new Error('No \ud83d', { cause: wellFormed }))).toEqual(new Error('No \ufffd'))
  expect((toWellFormedError(new Error('outer', { cause: new Error('\ud83d') })) as Error).cause).toBeUndefined()
})
