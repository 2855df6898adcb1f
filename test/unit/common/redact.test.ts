import fc from 'fast-check'
import { redact } from '../../../dist/common/util/redact'

const TOKEN = `ghp_${'b2'.repeat(18)}`

test.each([
  ['{"password": "hun\\"ter2", "user": "ada"}', '{"password": "#", "user": "ada"}'],
  ["client_secret = 'two words'", "client_secret = '#'"],
  ['{\\"apiKey\\":\\"abc\\"}', '{\\"apiKey\\":\\"#\\"}'],
  ['DB_PASSWORD=hunter2\nDB_USER=ada', 'DB_PASSWORD=#\nDB_USER=ada'],
  ['/cb?access_token=abc.def&page=2', '/cb?access_token=#&page=2'],
  ['Authorization: Bearer abcdefgh1234', 'Authorization: Bearer #'],
  ['X-Api-Key: abcdefgh1234', 'X-Api-Key: #'],
  ['Set-Cookie: id=abc; Path=/\nHost: a', 'Set-Cookie: #\nHost: a'],
  [`use ${TOKEN}.`, 'use #.'],
])('redacts the secret in %j', (text, expected) => {
  expect(redact(text).replaceAll('[redacted]', '#')).toBe(expected)
})

test.each([
  'password: string',
  'const token = await fetchToken()',
  'login(token=read_token(), x=1)',
  'if (token==other) run(token=>1)',
  'API_KEY=$OTHER',
  '{"NextToken": "abc", "max_tokens": "100"}',
])('leaves %j unchanged', (text) => {
  expect(redact(text)).toBe(text)
})

test('redacts secret-named fields at any depth without mutating its input', () => {
  const buildValue = () => ({
    a: [{ apiKey: 'x', credentials: { user: 'u' } }],
    input_tokens: 3,
    hasToken: true,
    [TOKEN]: 1,
  })
  const value = buildValue()
  expect(redact(value)).toEqual({
    a: [{ apiKey: '[redacted]', credentials: '[redacted]' }],
    input_tokens: 3,
    hasToken: true,
    '[redacted]': 1,
  })
  expect(value).toEqual(buildValue())
})

test('a token is redacted at any position in a value', () => {
  fc.assert(
    fc.property(fc.jsonValue(), fc.string(), fc.string(), (other, key, text) => {
      expect(JSON.stringify(redact([other, { [key]: [`${text} ${TOKEN} ${text}`] }]))).not.toContain(TOKEN)
    }),
    { seed: 1 },
  )
})

test('the value of a secret-named field is redacted in objects and in JSON text', () => {
  const names = fc.constantFrom('password', 'API_KEY', 'x-auth-token', 'clientSecret')
  fc.assert(
    fc.property(names, fc.string(), (name, text) => {
      const value = { [name]: `${text}canary`, after: 1 }
      const hidden = { [name]: '[redacted]', after: 1 }
      expect(redact(value)).toEqual(hidden)
      expect(JSON.parse(redact(JSON.stringify(value)))).toEqual(hidden)
    }),
    { seed: 1 },
  )
})
