import { isRecord } from './fields.ts'

export const REDACTED = '[redacted]'
const KEY_LABEL = '[A-Z0-9 ]{0,30}PRIVATE KEY(?: BLOCK)?-----'
const BASE64_LINE = String.raw`[A-Za-z0-9+/=]{1,100}\r?`
/** Suffixes of secret names. A pagination token is not a secret, and an agent needs it. */
const NAME =
  '(?:passw(?:or)?d|passphrase|secret|(?<!(?:page|next|continuation)[_-]?)token|(?:api|access|secret|private|encryption)[_-]?keys?|credentials?|authorization|cookie)'
const SECRET_NAME = new RegExp(`${NAME}$`, 'i')

export const isSecretName = (name: string): boolean => SECRET_NAME.test(name)

/** Tokens that their issuer's prefix identifies. */
export const TOKEN_SHAPES = [
  /(?<![\w-])sk-[\w-]{20,}/g, // OpenAI, Anthropic and those that imitate them
  /\b(?:gsk_|xai-|hf_|npm_|gh[pousr]_)[A-Za-z0-9]{30,}/g, // Groq, xAI, Hugging Face, npm, GitHub
  /\b(?:github_pat_|glpat-|pypi-AgE|xox[abeprs]-|[sr]k_(?:live|test)_)[\w-]{20,}/g, // and GitLab, PyPI, Slack, Stripe
  /\b(?:AKIA|ASIA)[A-Z0-9]{16}\b/g, // AWS
  /\b(?:AIza|ya29\.)[\w-]{30,}/g, // Google
  /(?<![\w-])eyJ[\w-]{8,}\.eyJ[\w-]{8,}\.[\w-]*/g, // JSON Web Tokens
]

/** A private key in PEM format, and what `head`, `tail` or truncation leaves of one. */
export const PRIVATE_KEY_SHAPES = [
  new RegExp(String.raw`-----BEGIN ${KEY_LABEL}[\s\S]{0,16000}?-----END ${KEY_LABEL}`, 'g'),
  new RegExp(String.raw`-----BEGIN ${KEY_LABEL}\r?(?:\n${BASE64_LINE}$){1,200}`, 'gm'),
  new RegExp(String.raw`^(?:${BASE64_LINE}\n){1,200}-----END ${KEY_LABEL}`, 'gm'),
]

/** Each quantifier that could be tried at many offsets is bounded, so that no input makes matching slow. */
const SECRET_SHAPES = [
  ...PRIVATE_KEY_SHAPES,
  ...TOKEN_SHAPES,
  /(?<=aws_(?:secret_access_key|session_token)["' ]{0,3}[=:]["' ]{0,3})[\w+/=]{20,}/gi,
  /(?<=authorization["']?: ["']?(?:bearer|basic) )[\w.~+/=-]{8,}/gi,
  /(?<=:\/\/[^\s:/@]{0,100}:)[^\s/@]{1,200}(?=@)/g, // The password in a URL
]

/**
 * Each keeps its first group, the name. A bare word after a colon or a spaced "=" is left alone, since in source code
 * it is a type or a variable.
 */
const NAMED_SECRETS = [
  new RegExp(String.raw`(${NAME}["']? {0,3}[:=] {0,3}")(?:[^"\\\n]|\\.){1,4000}(?=")`, 'gi'),
  new RegExp(String.raw`(${NAME}["']? {0,3}[:=] {0,3}')[^'\n]{1,4000}(?=')`, 'gi'),
  new RegExp(String.raw`(${NAME}\\": ?\\")[^"\n]{1,4000}(?=\\")`, 'gi'), // JSON inside a JSON string
  new RegExp(String.raw`(${NAME}=)(?![=$>{(\\]|[\w.]{1,60}\()[^\s"'&;,)]+`, 'gi'), // Variables, flags and queries
  /(\b(?:x-[a-z-]{0,30}(?:key|token|secret)|api-key): )[\w.~+/=-]{8,}/gi,
  /(\bcookie: )[\w.-]{1,100}=[^\r\n"']+/gi,
]

/** Most names and ids. No token is this short, and every other secret follows ":" or "=". */
const TOO_SHORT_FOR_SECRET = /^[^:=]{0,19}$/

/**
 * A copy of text or JSON without the secrets that nobody declared, found by their shape or their field's name.
 * It also alters code and settings that resemble one, so use `redactCredentials` on what a model works on.
 * Workflow code applies it to task metadata, so its output is part of the stored format.
 * It guards against accidents: an encoded secret passes. Redact before truncating, or a partial key is not detected.
 */
export function redact<Value>(value: Value): Value {
  if (typeof value === 'string') return redactText(value) as Value
  if (Array.isArray(value)) return value.map(redact) as Value
  if (!isRecord(value) || value instanceof Date) return value
  const fields = Object.entries(value).map(([name, inner]) => {
    const isSecret = SECRET_NAME.test(name) && inner !== undefined && inner !== null && typeof inner !== 'boolean'
    return [redactText(name), isSecret ? REDACTED : redact(inner)]
  })
  return Object.fromEntries(fields)
}

function redactText(text: string): string {
  if (TOO_SHORT_FOR_SECRET.test(text)) return text
  const withoutShapes = SECRET_SHAPES.reduce((rest, shape) => rest.replace(shape, REDACTED), text)
  return NAMED_SECRETS.reduce((rest, named) => rest.replace(named, `$1${REDACTED}`), withoutShapes)
}
