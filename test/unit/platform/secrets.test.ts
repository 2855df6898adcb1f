import fc from 'fast-check'
import { listSecretEncodings, maskJson, maskSecrets } from '../../../dist/platform/secrets'

const RUNS = { seed: 7, numRuns: 300 }
const longSecret = fc.stringMatching(/^k[!-~]{15,40}$/)

test('a long secret is masked at any position, as plain text and in JSON, a URL or base64', () => {
  const encodings = [(text) => text, JSON.stringify, encodeURIComponent, btoa]
  const property = fc.property(
    longSecret,
    fc.string(),
    fc.string(),
    fc.constantFrom(...encodings),
    (secret, before, after, encode) => {
      expect(maskSecrets(encode(before + secret + after), listSecretEncodings([secret]))).toContain('[redacted]')
    },
  )
  fc.assert(property, RUNS)
})

test('JSON without the secret is unchanged', () => {
  const secrets = listSecretEncodings(['never-in-the-value'])
  fc.assert(
    fc.property(fc.jsonValue(), (value: any) => {
      expect(JSON.stringify(maskJson(value, secrets))).toBe(JSON.stringify(value))
    }),
    RUNS,
  )
})

test('a number that only contains a numeric secret is unchanged', () => {
  const digits = fc.stringMatching(/^[1-9]\d{0,4}$/)
  fc.assert(
    fc.property(digits, fc.boolean(), (extra, isPrefix) => {
      const text = isPrefix ? `${extra}5432` : `5432${extra}`
      expect([maskSecrets(text, ['5432']), maskJson(Number(text), ['5432'])]).toEqual([text, Number(text)])
    }),
    RUNS,
  )
})

test.each([
  ['pass', 'passport, bypass, pass.', 'passport, bypass, [redacted].'],
  ['hunter2', '"a\\nhunter2" b%20hunter2', '"a\\n[redacted]" b%20[redacted]'],
  ['a.b*', 'axbb a.b*', 'axbb [redacted]'],
])('the short secret %s is masked as a whole word', (secret, text, expected) => {
  expect(maskSecrets(text, listSecretEncodings([secret]))).toBe(expected)
})

test('two secret keys keep both of their values', () => {
  expect(Object.values(maskJson({ 'key-one': 1, 'key-two': 2 }, ['key-one', 'key-two']))).toEqual([1, 2])
})
