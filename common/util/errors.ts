export type ErrorKind =
  | 'provider'
  | 'tool'
  | 'framework'
  | 'callback'
  | 'validation'
  | 'timeout'
  | 'cancellation'
  | 'budget'
  | 'store'
  | 'unknown'

/** An error as plain JSON, which is how Temporal transports it and how results report it. */
export interface ErrorInfo {
  kind: ErrorKind
  code: string
  message: string
  retryable: boolean
  httpStatus?: number
  provider?: string
  /** How long the server asked us to wait before the next attempt. */
  retryAfterMs?: number
}

export type ErrorDetails = Partial<Omit<ErrorInfo, 'code' | 'message'>>

export function createErrorInfo(code: string, message: string, details: ErrorDetails = {}): ErrorInfo {
  return { kind: 'validation', retryable: false, ...details, code, message }
}

const MARKER = Symbol.for('fermata.error')

/** Every error Fermata throws intentionally. `code` is stable; `message` states the cause and the remedy. */
export class FermataError extends Error {
  override readonly name = 'FermataError'
  readonly [MARKER] = true
  readonly code: string
  readonly info: ErrorInfo

  constructor(code: string, message: string, details: ErrorDetails = {}) {
    super(message)
    this.code = code
    this.info = createErrorInfo(code, message, details)
  }

  /** A team module may load another copy of this package than the command that runs it. A proxy may throw. */
  static override [Symbol.hasInstance](value: unknown): value is FermataError {
    try {
      return typeof value === 'object' && value !== null && MARKER in value
    } catch {
      return false
    }
  }
}

/** Never throws, although `error` may be any value, such as an object without a prototype or a revoked proxy. */
export function getErrorMessage(error: unknown): string {
  try {
    if (typeof error !== 'object' || error === null) return String(error)
    return 'message' in error && typeof error.message === 'string' ? error.message : `${JSON.stringify(error)}`
  } catch {
    return 'A value that cannot be printed was thrown.'
  }
}

export function toErrorInfo(error: unknown, code: string, details: ErrorDetails): ErrorInfo {
  return error instanceof FermataError ? error.info : createErrorInfo(code, getErrorMessage(error), details)
}

/**
 * Returns an error that Temporal can encode as a failure. A lone surrogate in a failure's message or stack is invalid
 * UTF-8, and the SDK shuts the whole worker down over it.
 */
export function toWellFormedError(error: unknown): unknown {
  const chain: Error[] = []
  for (let link = error; link instanceof Error && !chain.includes(link); link = link.cause) chain.push(link)
  if (chain.length > 0 && chain.every(({ name, message, stack }) => `${name} ${message} ${stack}`.isWellFormed()))
    return error
  return new Error(getErrorMessage(error).toWellFormed())
}
