import type { Tool as ListedTool } from '@modelcontextprotocol/sdk/types.js'
import type { JsonObject } from '../../../common/conversation/messages.ts'
import { FermataError } from '../../../common/util/errors.ts'
import { formatNames } from '../../../common/util/text.ts'
import { maskSecrets } from '../../../platform/secrets.ts'
import { MAX_TIMER_MS } from '../../../platform/timeouts.ts'
import { encodeToolName } from '../../models/http/tool-names.ts'
import {
  defineTool,
  type EngineToolContext,
  OutcomeUnknownError,
  type Tool,
  type ToolContext,
  type ToolResult,
} from '../define-tool.ts'
import { buildInputSchema } from './input-schema.ts'
import { listSecrets, type MCPOptions, type MCPSettings, resolveSettings } from './options.ts'
import { type CallOutcome, Session } from './session.ts'
import type { SessionCall } from './session-loss.ts'
import { SessionPool } from './session-pool.ts'
import { toToolResult } from './tool-result.ts'

export type { MCPOptions }

/** The time allowed for acquiring a session, in addition to `requestTimeoutMs` for each request. */
const QUEUE_TIMEOUT_MS = 600_000
/** One handshake and one call, both repeated if the session has expired. */
const MAX_REQUESTS_PER_CALL = 4
const SESSION_LOST =
  "This call was not sent: this run's earlier session with the server was lost, along with any state it held. " +
  'Your next call goes to a new session. Recreate the state that you need, then call again.'

export interface MCPConnection extends AsyncDisposable {
  /** For an agent's `customTools`. The list is read once, when connecting. */
  tools: Tool[]
  /** Closes every session and terminates its process. In-flight calls receive no response. */
  disconnect(): Promise<void>
}

/** Connects to an MCP server over stdio (`command`) or streamable HTTP (`url`), and returns its tools. */
export async function connectMCPTools(options: MCPOptions): Promise<MCPConnection> {
  const settings = resolveSettings(options)
  const session = new Session(settings)
  const pool = new SessionPool(settings, session)
  try {
    await session.ready
    const disconnect = (): Promise<void> => pool.close()
    return {
      tools: buildTools(await session.listTools(), settings, pool),
      disconnect,
      [Symbol.asyncDispose]: disconnect,
    }
  } catch (error) {
    await pool.close()
    throw error
  }
}

function buildTools(listedTools: ListedTool[], settings: MCPSettings, pool: SessionPool): Tool[] {
  // Excludes tools that require the MCP task extension, which this client does not implement.
  const callable = listedTools.filter((tool) => tool.execution?.taskSupport !== 'required')
  const serverNames = callable.map((tool) => tool.name)
  const getToolName = createToolNamer(serverNames, settings.namePrefix)
  const secrets = listSecrets(settings)
  const toolNames = serverNames.map(getToolName)
  const timeoutMs = Math.min(QUEUE_TIMEOUT_MS + MAX_REQUESTS_PER_CALL * settings.requestTimeoutMs, MAX_TIMER_MS)
  assertDeclaredToolsExist(settings, serverNames)

  return callable.map(({ name, title, description, annotations, inputSchema }): Tool => {
    const hints = settings.trustAnnotations ? annotations : undefined
    const isDeclaredIdempotent = settings.idempotent?.includes(name) === true
    const readOnly = settings.readOnly?.includes(name) || (hints?.readOnlyHint === true && !isDeclaredIdempotent)
    const { $schema: _, ...jsonSchema } = inputSchema as JsonObject
    return defineTool<JsonObject>({
      name: getToolName(name),
      description: maskSecrets(description ?? title ?? name, secrets),
      inputSchema: buildInputSchema(inputSchema as JsonObject),
      jsonSchema,
      readOnly,
      idempotent: isDeclaredIdempotent || hints?.idempotentHint === true,
      consequential: !readOnly,
      secrets,
      timeoutMs,
      async execute(input, context) {
        const { runId, toolCallId } = context
        const call = {
          runId,
          toolCallId,
          previousCallId: (context as Partial<EngineToolContext>).findLastCallId?.(toolNames),
        }
        return toCallResult(
          await callInSession(pool, call, context, (session) => session.callTool(name, input, context)),
          readOnly,
        )
      },
    })
  })
}

function assertDeclaredToolsExist(settings: MCPSettings, serverNames: string[]): void {
  for (const field of ['readOnly', 'idempotent'] as const) {
    const unknownNames = settings[field]?.filter((name) => !serverNames.includes(name)) ?? []
    if (unknownNames.length === 0) continue
    throw new FermataError(
      'UNKNOWN_TOOL',
      `"${field}" names ${formatNames(unknownNames)}, but the tools of the MCP server are ${formatNames(serverNames)}.`,
    )
  }
}

/** Runs `request` in a session from `pool`. Retries once on `expired`, which guarantees that the call did not run. */
async function callInSession(
  pool: SessionPool,
  call: SessionCall,
  { abortSignal }: ToolContext,
  request: (session: Session) => Promise<CallOutcome>,
): Promise<CallOutcome> {
  const attempt = (): Promise<CallOutcome> =>
    pool.withSession(call.runId, abortSignal, async (session) => {
      if (!session.isStateful) return request(session)
      if (pool.lossTracker.shouldReportLoss(session.key, call)) return { type: 'refused', reason: SESSION_LOST }
      const outcome = await request(session)
      if (outcome.type === 'answered') pool.lossTracker.recordAnswer(session.key, call)
      return outcome
    })
  const outcome = await attempt()
  return outcome.type === 'expired' ? attempt() : outcome
}

function toCallResult(outcome: CallOutcome, readOnly: boolean): ToolResult {
  if (outcome.type === 'answered') return toToolResult(outcome.result, outcome.notice)
  if (outcome.type !== 'lost') return { data: `The MCP call failed. ${outcome.reason}`, isError: true }
  const message = `The MCP call was sent, but did not complete. ${outcome.reason}`
  if (readOnly) return { data: message, isError: true }
  throw new OutcomeUnknownError(message)
}

/** Returns a function that maps a server's tool name to a local name. Only colliding or invalid names get a hash. */
function createToolNamer(serverNames: string[], prefix?: string): (serverName: string) => string {
  const addPrefix = (name: string): string => (prefix ? `${prefix}_${name}` : name)
  const sanitize = (name: string): string => addPrefix(name).replace(/[^\w-]/g, '_')
  const sanitizedNames = serverNames.map(sanitize)
  return (serverName) => {
    const name = sanitize(serverName)
    const isDistinct = sanitizedNames.indexOf(name) === sanitizedNames.lastIndexOf(name)
    return isDistinct && encodeToolName(name) === name ? name : encodeToolName(addPrefix(serverName))
  }
}
