import { FermataError } from '../util/errors.ts'
import { toSingleLine } from '../util/text.ts'

/** The allowed destinations of model requests: loopback only, or origins such as `https://api.openai.com`. */
export type EgressPolicy = { mode: 'offline' } | { mode: 'allowlist'; allowedOrigins: readonly string[] }

export function parseHttpURL(text: unknown): URL | undefined {
  try {
    const url = new URL(String(text))
    return url.protocol === 'http:' || url.protocol === 'https:' ? url : undefined
  } catch {
    return undefined
  }
}

/** `URL` has already normalized every other notation of these addresses. */
export function isLoopback({ hostname }: URL): boolean {
  return /^((.+\.)?localhost|127(\.\d+){3}|\[::1\])$/.test(hostname)
}

function createValidationError(problem: string): FermataError {
  return new FermataError('INVALID_EGRESS_POLICY', `Invalid egressPolicy: ${problem}.`)
}

function parseOrigin(entry: unknown, index: number): string {
  const url = typeof entry === 'string' ? parseHttpURL(entry) : undefined
  if (url && url.href === `${url.origin}/` && !url.hostname.includes('*')) return url.origin
  // The entry is not quoted, since it may hold a password.
  throw createValidationError(
    `allowedOrigins[${index}] must be a bare origin such as "https://api.openai.com", with no path or wildcard`,
  )
}

/** Returns the policy with its origins in canonical form, or throws `INVALID_EGRESS_POLICY`. */
export function parseEgressPolicy(value: unknown): EgressPolicy {
  const { mode, ...rest } = (value ?? {}) as Record<string, unknown>
  if (mode !== 'offline' && mode !== 'allowlist') throw createValidationError(`mode must be "offline" or "allowlist"`)
  const unknownKey = Object.keys(rest).find((key) => mode === 'offline' || key !== 'allowedOrigins')
  if (unknownKey !== undefined)
    throw createValidationError(
      `mode "${mode}" takes no "${toSingleLine(unknownKey, 80)}"${mode === 'allowlist' ? ', only "allowedOrigins"' : ''}`,
    )
  if (mode === 'offline') return { mode }
  if (!Array.isArray(rest.allowedOrigins)) throw createValidationError('mode "allowlist" needs an array allowedOrigins')
  return { mode, allowedOrigins: rest.allowedOrigins.map(parseOrigin) }
}

/** Throws `EGRESS_POLICY_DENIED` unless every one of the parsed policies allows the URL. */
export function assertEgressAllowed(policies: readonly EgressPolicy[], url: URL): void {
  for (const policy of policies) {
    if (policy.mode === 'offline' ? isLoopback(url) : policy.allowedOrigins.includes(url.origin)) continue
    const remedy = policy.mode === 'offline' ? 'Offline mode allows only this machine.' : 'Add it to allowedOrigins.'
    throw new FermataError('EGRESS_POLICY_DENIED', `egressPolicy forbids a request to ${url.origin}. ${remedy}`)
  }
}
