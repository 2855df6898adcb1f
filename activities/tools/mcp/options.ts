import { z } from 'zod'
import { FermataError } from '../../../common/util/errors.ts'
import { isRecord } from '../../../common/util/fields.ts'
import { selectSecretValues } from '../../../platform/secrets.ts'

interface CommonOptions {
  /** Tools are named `prefix_name`. */
  namePrefix?: string
  /** The timeout for each request, including the handshake. Default: 60000. */
  requestTimeoutMs?: number
  /** Trusts the server's `readOnlyHint` and `idempotentHint` annotations. */
  trustAnnotations?: boolean
  /** Names of tools without side effects. They are not consequential, and may be retried after a crash. */
  readOnly?: string[]
  /** Names of tools that are safe to retry with the same input. They remain consequential. */
  idempotent?: string[]
  /**
   * `per-run`, the default, creates one session per run, which over stdio is one process per run. `shared` uses one
   * session for all runs. `stateless` also uses one session, and does not notify the model when it is replaced.
   */
  sessions?: 'per-run' | 'shared' | 'stateless'
  /** At this limit, the least recently used idle session is evicted, and its run's next call fails. Default: 8. */
  maxSessions?: number
  /** Additional values to mask, such as an API key in `args` or `url`. */
  secrets?: string[]
}

export interface MCPStdioOptions extends CommonOptions {
  type?: 'stdio'
  command: string
  args?: string[]
  /** Added to a minimal environment. Values are masked in results, except for non-secret settings. */
  env?: Record<string, string>
  cwd?: string
}

export interface MCPHttpOptions extends CommonOptions {
  type?: 'http' | 'streamable-http'
  url: string
  /** Values are masked in results, except for non-secret settings. */
  headers?: Record<string, string>
}

export type MCPOptions = MCPStdioOptions | MCPHttpOptions

const DEFAULTS = { requestTimeoutMs: 60_000, sessions: 'per-run', maxSessions: 8 } as const

export type MCPSettings = MCPOptions & Required<Pick<CommonOptions, keyof typeof DEFAULTS>>

const stringList = z.array(z.string())
const commonSchema = z
  .strictObject({
    namePrefix: z.string(),
    trustAnnotations: z.boolean(),
    readOnly: stringList,
    idempotent: stringList,
    secrets: stringList,
  })
  .partial()
  .extend({
    requestTimeoutMs: z.int32().positive().default(DEFAULTS.requestTimeoutMs),
    sessions: z.enum(['per-run', 'shared', 'stateless']).default(DEFAULTS.sessions),
    maxSessions: z.int32().positive().default(DEFAULTS.maxSessions),
  })

const stdioSchema = commonSchema.extend({
  type: z.literal('stdio').optional(),
  command: z.string('Give a "command" to start, or a "url"').min(1),
  args: stringList.optional(),
  env: z.record(z.string(), z.string()).optional(),
  cwd: z.string().min(1).optional(),
})

const httpSchema = commonSchema.extend({
  type: z.enum(['http', 'streamable-http'], 'A "url" must speak streamable HTTP, whose type is "http"').optional(),
  url: z
    .url({ protocol: /^https?$/, error: 'Expected an http or https URL' })
    .refine((url) => !/^[^/]*\/\/[^/?#]*@/.test(url), 'Put credentials in "headers"'),
  headers: z.record(z.string(), z.string().regex(/^[\t -~]*$/, 'Expected one line of ASCII')).optional(),
})

export function resolveSettings(options: unknown): MCPSettings {
  const parsed = (isRecord(options) && 'url' in options ? httpSchema : stdioSchema).safeParse(options)
  if (parsed.success) return parsed.data
  throw new FermataError('INVALID_CONFIG', `The MCP options are not valid.\n${z.prettifyError(parsed.error)}`)
}

/** Returns the values to mask in results. Excludes non-secret settings, because masking them would corrupt the data. */
export function listSecrets(options: MCPOptions): string[] {
  return expandSecrets(selectSecretValues(getVariables(options)), options)
}

/** The values to mask in diagnostics: every value of `env` or `headers`, and `secrets`. */
export function listConfiguredValues(options: MCPOptions): string[] {
  return expandSecrets(Object.values(getVariables(options)), options)
}

function getVariables(options: MCPOptions): Record<string, string> {
  return ('url' in options ? options.headers : options.env) ?? {}
}

/** Returns the secrets longest first, so that a secret that contains another is masked completely. */
function expandSecrets(values: string[], options: MCPOptions): string[] {
  // A server that echoes a token often omits the authentication scheme.
  const tokens = values.map((value) => value.trim().replace(/^(Bearer|Basic|Token) +/i, ''))
  const secrets = new Set([...values, ...tokens, ...(options.secrets ?? [])].filter((value) => value.trim()))
  return [...secrets].sort((a, b) => b.length - a.length)
}
