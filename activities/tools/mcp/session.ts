import type { Client } from '@modelcontextprotocol/sdk/client/index.js'
import type { StreamableHTTPClientTransport } from '@modelcontextprotocol/sdk/client/streamableHttp.js'
import type { Transport } from '@modelcontextprotocol/sdk/shared/transport.js'
import type { CallToolResult, Tool as ListedTool } from '@modelcontextprotocol/sdk/types.js'
import type { JsonObject } from '../../../common/conversation/messages.ts'
import { FermataError, getErrorMessage } from '../../../common/util/errors.ts'
import { toSingleLine } from '../../../common/util/text.ts'
import { maskDiagnostic } from '../../../platform/secrets.ts'
import { waitWithTimeout } from '../../../platform/timeouts.ts'
import type { ToolContext } from '../define-tool.ts'
import { fetchFromServer } from './http-fetch.ts'
import type { MCPSettings } from './options.ts'
import { listConfiguredValues } from './options.ts'
import { loadSdk } from './sdk.ts'
import { NewSessionNotices } from './session-loss.ts'
import { StdioTransport } from './stdio-transport.ts'

/** The client version sent in the handshake. It is independent of the package version. */
const CLIENT_VERSION = '1.0.0'
const TERMINATION_TIMEOUT_MS = 1000
const MAX_DIAGNOSTIC_CHARS = 600
const MAX_PAGES = 1000
const RECONNECTION_OPTIONS = {
  initialReconnectionDelay: 250,
  reconnectionDelayGrowFactor: 2,
  maxReconnectionDelay: 2000,
  maxRetries: 4,
}
const CONNECT_ERROR_CODES = ['ECONNREFUSED', 'ENOTFOUND', 'EAI_AGAIN', 'UND_ERR_CONNECT_TIMEOUT']
/** A proxy can return these 4xx statuses after it has forwarded the request. */
const INTERRUPTED_STATUSES = [408, 499]

export type CallOutcome =
  | { type: 'answered'; result: CallToolResult; notice?: string }
  /** `refused`: known outcome. `expired`: not run, because the session had ended. `lost`: unknown outcome. */
  | { type: 'refused' | 'expired' | 'lost'; reason: string }

/** One MCP session, which over stdio is one process. It connects in the constructor and never reconnects. */
export class Session {
  private readonly settings: MCPSettings
  readonly ready: Promise<void>
  /** Identifies this session without preventing its garbage collection. */
  readonly key = Symbol('MCP session')
  private readonly client: Client
  private readonly transport: StdioTransport | StreamableHTTPClientTransport
  private readonly notices = new NewSessionNotices()
  private readonly reconnectionOptions = { ...RECONNECTION_OPTIONS }
  private isDraining = false
  private callsInFlight = 0
  private closing?: Promise<void>

  constructor(settings: MCPSettings) {
    this.settings = settings
    const { Client, StreamableHTTPClientTransport } = loadSdk()
    this.transport =
      'url' in settings
        ? new StreamableHTTPClientTransport(new URL(settings.url), {
            fetch: fetchFromServer,
            requestInit: { headers: settings.headers },
            reconnectionOptions: this.reconnectionOptions,
          })
        : new StdioTransport(settings)
    this.client = new Client({ name: 'fermata', version: CLIENT_VERSION })
    this.client.onerror = (error) => void this.closeIfUnreachable(error)
    this.ready = this.runSetupStep('Cannot connect to', () => this.performHandshake())
  }

  /** True if the session accepts no new calls. Earlier calls may still be in flight. */
  get isUnusable(): boolean {
    return this.isDraining || (this.transport instanceof StdioTransport && this.transport.isClosed)
  }

  listTools(): Promise<ListedTool[]> {
    return this.runSetupStep('Cannot list the tools of', async () => {
      const tools = new Map<string, ListedTool>()
      let cursor: string | undefined
      for (let page = 0; page < MAX_PAGES; page++) {
        const request = { method: 'tools/list', params: { cursor } } as const
        const listed = await this.client.request(request, loadSdk().ListToolsResultSchema, this.requestOptions)
        for (const tool of listed.tools) tools.set(tool.name, tool)
        cursor = listed.nextCursor
        if (!cursor) return [...tools.values()]
      }
      throw new Error(`Its list did not end after ${MAX_PAGES} pages.`)
    })
  }

  async callTool(name: string, input: JsonObject, context: ToolContext): Promise<CallOutcome> {
    const signal = context.abortSignal
    signal.throwIfAborted()
    if (this.isUnusable)
      return { type: 'expired', reason: this.formatError('The session ended before the call was sent.') }
    this.callsInFlight++
    try {
      const request = { method: 'tools/call', params: { name, arguments: input } } as const
      const result = await this.client.request(request, loadSdk().CallToolResultSchema, {
        ...this.requestOptions,
        signal,
      })
      return { type: 'answered', result, notice: this.isStateful ? this.notices.takeNotice(context) : undefined }
    } catch (error) {
      const type = signal.aborted ? 'lost' : this.classifyError(error)
      // After a lost call, the server may be hung or still executing it. A cancellation does not imply either.
      if (type !== 'refused' && !signal.aborted && !this.isServerError(error)) this.isDraining = true
      return { type, reason: this.formatError(error) }
    } finally {
      this.callsInFlight--
    }
  }

  close(): Promise<void> {
    this.isDraining = true
    // Otherwise the SDK keeps reconnecting the closed session's streams, and its timers prevent process exit.
    this.reconnectionOptions.maxRetries = 0
    this.closing ??= this.terminateSession().then(() => this.transport.close())
    return this.closing
  }

  private get requestOptions(): { timeout: number } {
    return { timeout: this.settings.requestTimeoutMs }
  }

  private get sessionId(): string | undefined {
    return (this.transport as Transport).sessionId
  }

  /** False if `sessions` is `stateless`, or if an HTTP server issued no session id. */
  get isStateful(): boolean {
    return this.settings.sessions !== 'stateless' && ('command' in this.settings || this.sessionId !== undefined)
  }

  /** Adds an overall timeout, because the SDK's covers the handshake request but not the following notification. */
  private async performHandshake(): Promise<void> {
    const timer = setTimeout(() => this.close(), this.settings.requestTimeoutMs + TERMINATION_TIMEOUT_MS)
    await this.client.connect(this.transport, this.requestOptions).finally(() => clearTimeout(timer))
  }

  private async runSetupStep<Result>(failurePrefix: string, work: () => Promise<Result>): Promise<Result> {
    try {
      return await work()
    } catch (error) {
      await this.close()
      const { settings } = this
      const server = this.maskText('url' in settings ? new URL(settings.url).origin : settings.command)
      const message = `${failurePrefix} the MCP server "${server}". ${this.formatError(error)}`
      throw new FermataError('MCP_UNAVAILABLE', message, { kind: 'tool' })
    }
  }

  private classifyError(error: unknown): 'refused' | 'expired' | 'lost' {
    const { ErrorCode, McpError, StreamableHTTPError } = loadSdk()
    if (error instanceof StreamableHTTPError) {
      const status = error.code ?? 0
      // MCP specifies 404 for an expired session, but servers based on the SDK's example return 400.
      if (this.sessionId && (status === 404 || status === 400)) return 'expired'
      return status >= 400 && status < 500 && !INTERRUPTED_STATUSES.includes(status) ? 'refused' : 'lost'
    }
    if (error instanceof McpError) {
      // An internal error can follow the effect, like HTTP 500. A gateway relays its upstream's closed connection,
      // but servers also use that code for errors of their own, so the message decides.
      const isInterrupted = error.code === ErrorCode.InternalError || /connection closed/i.test(error.message)
      return this.isServerError(error) && !isInterrupted ? 'refused' : 'lost'
    }
    return CONNECT_ERROR_CODES.includes(getCause(error)?.code ?? '') ? 'refused' : 'lost'
  }

  /** Returns whether `error` is a JSON-RPC error from the server, which implies that the session is still open. */
  private isServerError(error: unknown): boolean {
    return error instanceof loadSdk().McpError && !this.isTimeout(error) && this.client.transport !== undefined
  }

  private isTimeout(error: unknown): boolean {
    return error instanceof loadSdk().McpError && error.code === loadSdk().ErrorCode.RequestTimeout
  }

  private formatError(error: unknown): string {
    const { transport } = this
    const cause = getCause(error)
    const status = error instanceof loadSdk().StreamableHTTPError ? `(HTTP ${error.code})` : ''
    const detail = [getErrorMessage(error), cause && `(${cause.message || cause.code})`, status]
      .filter(Boolean)
      .join(' ')
    const sentences = [toSingleLine(this.maskText(detail), MAX_DIAGNOSTIC_CHARS).replace(/\.?$/, '.')]
    if (this.isTimeout(error)) sentences.push(`requestTimeoutMs is ${this.settings.requestTimeoutMs}.`)
    if (transport instanceof StdioTransport) {
      const stderrTail = this.maskText(transport.stderrTail).slice(-MAX_DIAGNOSTIC_CHARS).trim()
      if (transport.exitReason) sentences.push(transport.exitReason)
      if (stderrTail && transport.isClosed)
        sentences.push(`Its last output: ${toSingleLine(stderrTail, MAX_DIAGNOSTIC_CHARS)}`)
    }
    return sentences.join(' ')
  }

  private maskText(text: string): string {
    return maskDiagnostic(text, listConfiguredValues(this.settings))
  }

  /** Closes the session if a ping fails after an SSE stream error. The SDK leaves calls pending to allow resumption. */
  private async closeIfUnreachable(error: Error): Promise<void> {
    if (this.callsInFlight === 0 || !error.message.includes('SSE stream')) return
    await this.client
      .ping(this.requestOptions)
      .catch((failurePrefix) => (failurePrefix instanceof loadSdk().McpError ? undefined : this.close()))
  }

  /** Requests that an HTTP server terminate the session. Waits at most `TERMINATION_TIMEOUT_MS` for the response. */
  private async terminateSession(): Promise<void> {
    if (this.transport instanceof StdioTransport) return
    await waitWithTimeout(this.transport.terminateSession(), TERMINATION_TIMEOUT_MS).catch(() => {})
  }
}

/** Returns `error.cause`, which contains the underlying error when `fetch` throws "fetch failed". */
function getCause(error: unknown): NodeJS.ErrnoException | undefined {
  return (error as { cause?: NodeJS.ErrnoException } | undefined)?.cause
}
