import { isRecord } from './fields.ts'
import { PRIVATE_KEY_SHAPES, REDACTED, TOKEN_SHAPES } from './redact.ts'

const KEY_DATA = /[A-Za-z0-9+/]{40}/
/** A field with one of these names holds a credential, whatever its value looks like. */
const CREDENTIAL_NAME =
  '(?:passw(?:or)?d|passphrase|(?:client|api|app)[_-]?secret|(?:api|access|secret|private)[_-]?key)'
/** These names also occur in other senses, so the value decides. A pagination token is never a credential. */
const AMBIGUOUS_NAME = '(?:secret|(?<!(?:page|next|continuation)[_-]?)token|encryption[_-]?key|credentials?|cookie)'
const CREDENTIAL_FIELD = new RegExp(`${CREDENTIAL_NAME}$`, 'i')
const AMBIGUOUS_FIELD = new RegExp(`(?:${AMBIGUOUS_NAME}|authorization)$`, 'i')
const PLACEHOLDER = /[$%{}<>*`'"()[\]]|^(?:my|your)?[_-]?(?:pass(?:w(?:or)?d)?|pwd|secret)$|^x+$/i

/** True for a value that alternates between letters and digits as random tokens do, and identifiers do not. */
function isRandomToken(value: string): boolean {
  return value.length >= 16 && (value.match(/\d[A-Za-z]/g)?.length ?? 0) >= 3
}

/** False for documentation's `sk-your-api-key-goes-here` and `ghp_XXXX…`, and for a CSS class. */
function isIssuedToken(token: string): boolean {
  const body = token.slice(4)
  if (/EXAMPLE|x{8}/i.test(body)) return false
  return (
    isRandomToken(body) ||
    /(?=[a-z]{0,15}[A-Z\d])(?=[A-Z]{0,15}[a-z\d])[A-Za-z\d]{16}/.test(body) ||
    /^A[KS]IA/.test(token)
  )
}

type Detector = [pattern: RegExp, isCredential: (match: string, ...groups: string[]) => boolean]

/** Each pattern matches the credential alone, and is bounded so that no input makes matching slow. */
const DETECTORS: Detector[] = [
  ...PRIVATE_KEY_SHAPES.map((shape): Detector => [shape, (key) => KEY_DATA.test(key)]),
  ...TOKEN_SHAPES.map((shape): Detector => [shape, isIssuedToken]),
  [/(?<=authorization["']?: ["']?bearer )[\w.~+/=-]{16,}/gi, isRandomToken],
  [/(?<=authorization["']?: ["']?basic )[A-Za-z\d+/]{8,}={0,2}(?![\w.(-])/gi, (value) => /[\d=]/.test(value)],
  [
    /(?<=:\/\/([^\s:/@]{0,100}):)[^\s/@]{1,200}(?=@)/g,
    (password, user) => password !== user && !PLACEHOLDER.test(password),
  ],
  [
    new RegExp(
      String.raw`(?<=(?:${CREDENTIAL_NAME}|${AMBIGUOUS_NAME})\\?["']? {0,3}[:=] {0,3}\\?["']?)[\w+/~-][\w.+/~-]{15,4000}={0,2}`,
      'gi',
    ),
    isRandomToken,
  ],
  // A whole line of `env` output.
  [
    /(?<=^(?:export )?[A-Z_]{0,60}(?:PASSWORD|PASSWD|SECRET)=)[^\s$`'"(),;]{6,200}$/gm,
    (value) => /[a-z]\d|\d[a-z]/i.test(value),
  ],
]

/**
 * Replaces undeclared credentials in text that a model works on. Unlike `redact`, a name alone is not evidence, so
 * source code, placeholders and settings are unchanged. It guards against accidents: an encoded secret passes.
 */
export function redactCredentials(text: string): string {
  return DETECTORS.reduce(
    (rest, [pattern, isCredential]) =>
      rest.replace(pattern, (match, ...groups) => (isCredential(match, ...groups) ? REDACTED : match)),
    text,
  )
}

/** `redactCredentials` for parsed JSON. `fieldName` is the key under which `value` is stored. */
export function redactCredentialFields(value: unknown, fieldName: string): unknown {
  if (Array.isArray(value)) return value.map((item) => redactCredentialFields(item, fieldName))
  if (isRecord(value)) {
    return Object.fromEntries(
      Object.entries(value).map(([name, inner]) => [redactCredentials(name), redactCredentialFields(inner, name)]),
    )
  }
  if (typeof value === 'number') return CREDENTIAL_FIELD.test(fieldName) ? REDACTED : value
  if (typeof value !== 'string' || value === '') return value
  const isCredential =
    CREDENTIAL_FIELD.test(fieldName) || (AMBIGUOUS_FIELD.test(fieldName) && isRandomToken(value) && !/ .* /.test(value))
  return isCredential ? REDACTED : redactCredentials(value)
}
