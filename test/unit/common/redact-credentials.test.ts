import fc from 'fast-check'
import { InMemoryStore, RedactingStore } from '../../../dist'
import { redactCredentials } from '../../../dist/common/util/redact-credentials'
import { selectSecretValues } from '../../../dist/platform/secrets'

const RANDOM = '9f8a7c61d2e34b05a6c7d8e9f0a1b2c3'
const TOKEN = `ghp_${'b2'.repeat(18)}`

test.each([
  'client = Client(api_key=api_key)',
  'fetch(url, { credentials: "include" })',
  '{"token": "identifier", "cookie": "chocolate chip", "password": "Enter your password"}',
  'boto3.client(aws_secret_access_key=aws_secret_access_key)',
  'login(token=self.utf8ToBase64Converter, password=args.password)',
  'curl -H "Authorization: Bearer YOUR_ACCESS_TOKEN_HERE" -H "X-Api-Key: your-api-key"',
  'Authorization: Basic authentication',
  'postgres://{user}:{password}@host redis://:$PASS@host postgres://postgres:postgres@localhost db://user:password@host',
  'OPENAI_API_KEY=sk-your-api-key-goes-right-here',
  `GITHUB_TOKEN=ghp_${'x'.repeat(36)}`,
  '<div class="sk-folding-cube-with-a-long-name">',
  'const pem = "-----BEGIN PRIVATE KEY-----" + body + "-----END PRIVATE KEY-----"',
  `{"next_page_token": "${RANDOM}", "commit": "${RANDOM}"}`,
  'DB_PASSWORD=$OTHER_1a\nMAX_TOKEN=1000',
])('leaves %j unchanged', (text) => {
  expect(redactCredentials(text)).toBe(text)
})

test.each([
  [`api_key = "${RANDOM}"`, 'api_key = "#"'],
  [`{\\"token\\":\\"${RANDOM}\\"}`, '{\\"token\\":\\"#\\"}'],
  [`/cb?access_token=${RANDOM}&page=2`, '/cb?access_token=#&page=2'],
  [`Authorization: Bearer ${RANDOM}`, 'Authorization: Bearer #'],
  [`Authorization: Basic ${btoa('ada:hunter2')}`, 'Authorization: Basic #'],
  ['DB_PASSWORD=hunter2\nDB_USER=ada', 'DB_PASSWORD=#\nDB_USER=ada'],
  ['postgres://ada:hunter2@host', 'postgres://ada:#@host'],
  [`use ${TOKEN}.`, 'use #.'],
])('replaces only the credential in %j', (text, expected) => {
  expect(redactCredentials(text).replaceAll('[redacted]', '#')).toBe(expected)
})

test("a token with an issuer's prefix and a random body is always replaced", () => {
  const alphabet = [...'abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789']
  const body = fc.noBias(fc.string({ unit: fc.constantFrom(...alphabet), minLength: 36, maxLength: 60 }))
  fc.assert(
    fc.property(fc.constantFrom('sk-proj-', 'ghp_', 'hf_', 'AIza', 'sk_live_'), body, (prefix, rest) => {
      expect(redactCredentials(`a ${prefix}${rest} b`)).toBe('a [redacted] b')
    }),
    { seed: 1, numRuns: 500 },
  )
})

test('RedactingStore changes only credentials', async () => {
  const store = new RedactingStore(new InMemoryStore())
  const data = { credentials: 'include', cookie: { flavour: 'oat' }, token: 5, code: 'Client(api_key=api_key)' }
  await store.set('a/token', data)
  await store.set('a/login', { user: 'ada', password: 'two words', token: RANDOM, note: `use ${TOKEN}` })
  await store.set(TOKEN, 1)
  expect((await store.list()).map(({ value }) => value)).toEqual([
    data,
    { user: 'ada', password: '[redacted]', token: '[redacted]', note: 'use [redacted]' },
    1,
  ])
})

test('a variable is a secret unless both its name and its value look non-secret', () => {
  const settings = {
    ROOT: __dirname,
    NODE_ENV: 'development',
    API_URL: 'https://api.example.com/v1',
    'Content-Type': 'application/json',
  }
  const secrets = {
    DB_PASSWORD: 'correct-horse-battery',
    Authorization: 'Bearer plain-words',
    SERVICE: RANDOM,
    DATABASE_URL: 'postgres://ada:words@host/db',
    ENDPOINT: `https://example.com/${RANDOM}`,
  }
  expect(selectSecretValues({ ...settings, ...secrets })).toEqual(Object.values(secrets))
})
