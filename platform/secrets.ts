import { existsSync } from 'node:fs'
import { isAbsolute } from 'node:path'
import type { Json } from '../common/conversation/messages.ts'
import { REDACTED } from '../common/util/redact.ts'

/** Local servers take placeholder keys such as "ollama", and masking those would corrupt ordinary text. */
export const MIN_KEY_CHARS = 12
/** A credential is known to be secret, so only values shorter than this are exempt from masking by length. */
const MIN_CREDENTIAL_CHARS = 4
/** The names of settings that often accompany a secret in `credentials`, and whose values are ordinary words. */
const SETTING_NAME =
  /(user(_?name)?|login|env(ironment)?|stage|region|mode|host(name)?|database|db_?name|schema|locale|currency|tenant|role)$/i

/** Returns the values of `credentials` that are to be masked. */
export function listSecretValues(credentials: Readonly<Record<string, string>>): string[] {
  // A long value, or a URL with a password, is a secret under any name.
  const isSetting = (name: string, value: string): boolean =>
    SETTING_NAME.test(name) && /^[a-z][\w.-]{0,19}$/i.test(value)
  return Object.entries(credentials).flatMap(([name, value]) =>
    value.length < MIN_CREDENTIAL_CHARS || isSetting(name, value) ? [] : value,
  )
}

const SECRET_NAME =
  /key|token|secret|pass|pwd|credential|auth|cookie|session|private|signature|webhook|dsn|(?:^|_)pat$/i
const URL_CREDENTIALS = /:\/\/[^/]*@|\?.*=|password=/i
/** A word in one case or capitalised, a number up to a date's length, or a short code such as `v1` or `utf8`. */
const PLAIN_SEGMENT = /^(?:[A-Z]?[a-z]{1,15}|[A-Z]{1,15}|\d{1,8}|\w{0,4})$/

/**
 * Returns the values of `variables` (environment variables or headers) that may be secrets. A value is an ordinary
 * setting only if its name suggests no secret, and it is an existing path or consists of words and short numbers.
 */
export function selectSecretValues(variables: Readonly<Record<string, string | undefined>>): string[] {
  return Object.entries(variables).flatMap(([name, value]) => (value && !isSettingVariable(name, value) ? [value] : []))
}

function isSettingVariable(name: string, value: string): boolean {
  if (isAbsolute(value) && existsSync(value)) return true
  if (SECRET_NAME.test(name) || URL_CREDENTIALS.test(value)) return false
  return value.split(/[\s/\\:.,;_+-]/).every((segment) => PLAIN_SEGMENT.test(segment))
}

/** A secret of this length does not occur inside other text by chance, unless it is a number. */
const UNAMBIGUOUS_CHARS = 12
const patterns = new WeakMap<readonly string[], RegExp>()

/** Returns each secret verbatim and in JSON, URL and base64 encoding. Longest first, in case one contains another. */
export function listSecretEncodings(secrets: string[]): string[] {
  const forms = secrets.flatMap((secret) => [
    secret,
    JSON.stringify(secret).slice(1, -1),
    encodeURIComponent(secret.toWellFormed()),
    ...(secret.length >= UNAMBIGUOUS_CHARS ? listBase64Forms(secret) : []),
  ])
  return [...new Set(forms)].sort((a, b) => b.length - a.length)
}

/** For each offset at which `secret` can start in encoded bytes, the characters that depend on it alone. */
function listBase64Forms(secret: string): string[] {
  const bytes = Buffer.from(secret)
  return [0, 1, 2].map((offset) => {
    const length = Math.floor((bytes.length - offset) / 3) * 3
    return bytes.toString('base64', offset, offset + length)
  })
}

/** Replaces whole secrets only: the secret `5432` is masked in `db:5432/main`, and not in `154320` or `5432.10`. */
export function maskSecrets(text: string, secrets: readonly string[]): string {
  if (!secrets.some((secret) => text.includes(secret))) return text
  const pattern = patterns.getOrInsertComputed(secrets, () => new RegExp(secrets.map(buildPattern).join('|'), 'g'))
  return text.replace(pattern, REDACTED)
}

/**
 * Masks `secrets` in an error message or in stderr, where a false match is harmless. Unlike `maskSecrets`, it also
 * matches inside other text. Only a word of at most `maxWholeWordChars` characters must occur as a whole word.
 */
export function maskDiagnostic(text: string, secrets: readonly string[], maxWholeWordChars = 7): string {
  if (secrets.length === 0) return text
  const alternatives = secrets
    .toSorted((a, b) => b.length - a.length)
    .map((secret) =>
      secret.length <= maxWholeWordChars && /^\w+$/.test(secret) ? String.raw`\b${secret}\b` : RegExp.escape(secret),
    )
  return text.replace(new RegExp(alternatives.join('|'), 'g'), REDACTED)
}

/** Masks the strings, keys and numbers of a parsed value, so that the result is always valid JSON. */
export function maskJson<Value extends Json | undefined>(value: Value, secrets: readonly string[]): Value {
  if (secrets.length === 0) return value
  if (typeof value === 'string') return maskSecrets(value, secrets) as Value
  if (typeof value === 'number') return (secrets.includes(String(value)) ? REDACTED : value) as Value
  if (Array.isArray(value)) return value.map((item) => maskJson(item, secrets)) as Value
  if (typeof value !== 'object' || value === null) return value
  const masked = new Map<string, Json>()
  for (const [key, inner] of Object.entries(value)) {
    const maskedKey = maskSecrets(key, secrets)
    // Two secret keys must not overwrite each other's value.
    masked.set(masked.has(maskedKey) ? `${maskedKey} ${masked.size + 1}` : maskedKey, maskJson(inner, secrets))
  }
  return Object.fromEntries(masked) as Value
}

/** Fields that name a kind or a thing. A short secret that equals such a name does so by chance. */
const IDENTIFIER_FIELD =
  /^(act|agent|assignee|dependsOn|id|key|media_type|mode|name|replaces|role|taskId|tool_use_id|type)$/
const USER_JSON_FIELD = /^(input|metadata|payload|value)$/

/** Masks the content of one of Fermata's own structures, whose keys and numbers have a fixed meaning. */
export function maskStrings<Value>(value: Value, secrets: readonly string[], field = ''): Value {
  if (secrets.length === 0) return value
  if (USER_JSON_FIELD.test(field)) return maskJson(value as Json, secrets) as Value
  if (typeof value === 'string') {
    const applicable = IDENTIFIER_FIELD.test(field)
      ? secrets.filter(({ length }) => length >= UNAMBIGUOUS_CHARS)
      : secrets
    return maskSecrets(value, applicable) as Value
  }
  if (Array.isArray(value)) return value.map((item) => maskStrings(item, secrets, field)) as Value
  if (typeof value !== 'object' || value === null) return value
  return Object.fromEntries(
    Object.entries(value).map(([key, inner]) => [key, maskStrings(inner, secrets, key)]),
  ) as Value
}

function buildPattern(secret: string): string {
  const literal = RegExp.escape(secret)
  if (secret.length >= UNAMBIGUOUS_CHARS && /\D/.test(secret)) return literal
  // An escape sequence, such as `\n` or `%20`, ends the word before it.
  const before = /^[a-z\d]/i.test(secret) ? String.raw`(?:(?<![A-Za-z\d])|(?<=\\[nrt]|%[\dA-F]{2}))` : ''
  const after = /[a-z\d]$/i.test(secret) ? '(?![A-Za-z\\d])' : ''
  const isNumber = !/\D/.test(secret)
  return isNumber ? String.raw`(?<!\d\.)${before}${literal}${after}(?!\.\d)` : `${before}${literal}${after}`
}
