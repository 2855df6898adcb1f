import { randomUUID } from 'node:crypto'
import { EventEmitter, once } from 'node:events'
import { Readable, Writable } from 'node:stream'
import { setImmediate as nextTurn } from 'node:timers/promises'
import type * as Acp from '@agentclientprotocol/sdk'
import { LRUCache } from 'lru-cache'
import { FermataError, getErrorMessage } from '../../../../common/util/errors.ts'
import type { ToolContext } from '../../../tools/define-tool.ts'
import type { AcpBackend, PermissionRequest } from './backend.ts'
import type { Report } from './calls.ts'
import { createBackendError, Program } from './program.ts'

const SDK = '@agentclientprotocol/sdk'

const UNFINISHED: Record<Exclude<Acp.StopReason, 'end_turn'>, [code: string, what: string]> = {
  refusal: ['MODEL_REFUSED', 'refused the task'],
  max_tokens: ['OUTPUT_TRUNCATED', 'stopped at its token limit'],
  max_turn_requests: ['MAX_TURNS_EXCEEDED', 'stopped at its limit of turns'],
  cancelled: ['BACKEND_FAILED', 'cancelled its own work'],
}

interface PermissionPrompt {
  ticket: string
  params: Acp.RequestPermissionRequest
  respond(response: Acp.RequestPermissionResponse): void
}

/** A session that sends one prompt to one ACP agent in a dedicated process. */
export class AcpSession {
  private readonly program: Program
  /** The queue of permission requests. An agent may send several concurrently, and the gates evaluate them serially. */
  private readonly permissionPrompts: PermissionPrompt[] = []
  /** A request may identify a tool call only by its id, with the details in earlier updates. */
  private readonly toolCalls = new LRUCache<string, Partial<Acp.ToolCallUpdate>>({ max: 200 })
  private readonly changes = new EventEmitter()
  private outcome?: 'finished' | FermataError
  private isPromptSent = false
  private text = ''
  private contextTokens = 0
  private unreportedTokens = 0

  private constructor(program: Program) {
    this.program = program
  }

  static async start(backend: AcpBackend, prompt: string, context: ToolContext): Promise<AcpSession> {
    const sdk = await loadSdk()
    const session = new AcpSession(new Program(backend, context))
    void session.runSession(sdk, prompt).then(
      () => session.finishTurn('finished'),
      async (thrown) => session.finishTurn(await session.toFailureReport(sdk, thrown)),
    )
    return session
  }

  /** Waits until the agent finishes or requests a permission. */
  async next(signal: AbortSignal): Promise<Report> {
    if (!this.outcome && this.permissionPrompts.length === 0)
      await this.program.terminateOnAbort(signal, once(this.changes, 'change'))
    // The SDK may deliver a response or a request before the updates that were sent ahead of it.
    await nextTurn()
    const [permissionPrompt] = this.permissionPrompts
    const request = !this.outcome && permissionPrompt ? this.buildPermissionRequest(permissionPrompt.params) : undefined
    const errorInfo = this.program.error ?? this.outcome
    if (errorInfo instanceof FermataError) return { type: 'failed', error: errorInfo.info }

    const tokens = this.unreportedTokens
    this.unreportedTokens = 0
    if (permissionPrompt && request) return { type: 'asking', ticket: permissionPrompt.ticket, request, tokens }
    return { type: 'answered', text: this.text, tokens }
  }

  /** Returns false if `ticket` is not the next pending request, or if the session has failed. */
  answer(ticket: string, answer: 'allow' | 'reject'): boolean {
    const permissionPrompt = this.permissionPrompts.shift()
    if (permissionPrompt?.ticket !== ticket || this.outcome instanceof FermataError) return false
    const findOption = (kind: Acp.PermissionOptionKind): string | undefined =>
      permissionPrompt.params.options.find((option) => option.kind === kind)?.optionId
    // "Always allow" would let later requests bypass the gates.
    const optionId =
      answer === 'allow' ? findOption('allow_once') : (findOption('reject_once') ?? findOption('reject_always'))
    if (optionId !== undefined) permissionPrompt.respond({ outcome: { outcome: 'selected', optionId } })
    else if (answer === 'reject') permissionPrompt.respond({ outcome: { outcome: 'cancelled' } })
    else this.finishTurn(createBackendError('BACKEND_FAILED', 'asked for a permission that cannot be given just once'))
    return true
  }

  end(): Promise<void> {
    return this.program.end()
  }

  private async runSession(sdk: typeof Acp, prompt: string): Promise<void> {
    const { stdin, stdout, cwd } = this.program
    const { agent } = sdk
      .client({ name: 'fermata' })
      .onNotification('session/update', ({ params }) => this.recordUpdate(params.update))
      .onRequest('session/request_permission', ({ params }) => this.requestPermission(params))
      .connect(sdk.ndJsonStream(Writable.toWeb(stdin), Readable.toWeb(stdout)))

    const { protocolVersion } = await agent.request('initialize', {
      protocolVersion: sdk.PROTOCOL_VERSION,
      clientCapabilities: { fs: { readTextFile: false, writeTextFile: false }, terminal: false },
    })
    if (protocolVersion !== sdk.PROTOCOL_VERSION)
      throw createBackendError('BACKEND_FAILED', `speaks ACP version ${protocolVersion}, not ${sdk.PROTOCOL_VERSION}`)
    const { sessionId } = await agent.request('session/new', { cwd, mcpServers: [] })
    this.isPromptSent = true
    const { stopReason } = await agent.request('session/prompt', {
      sessionId,
      prompt: [{ type: 'text', text: prompt }],
    })
    if (stopReason !== 'end_turn')
      throw createBackendError(...(UNFINISHED[stopReason] ?? ['BACKEND_FAILED', `stopped with "${stopReason}"`]))
  }

  private recordUpdate(update: Acp.SessionUpdate): void {
    if (update.sessionUpdate === 'agent_message_chunk') {
      if (update.content.type === 'text' && this.program.countOutput(update.content.text))
        this.text += update.content.text
    } else if (update.sessionUpdate === 'usage_update') {
      this.unreportedTokens += Math.max(0, update.used - this.contextTokens)
      this.contextTokens = update.used
    } else if (update.sessionUpdate === 'tool_call' || update.sessionUpdate === 'tool_call_update') {
      if (update.status === 'completed' || update.status === 'failed') this.toolCalls.delete(update.toolCallId)
      else this.toolCalls.set(update.toolCallId, this.withEarlierDetails(update))
    }
  }

  private requestPermission(params: Acp.RequestPermissionRequest): Promise<Acp.RequestPermissionResponse> {
    return new Promise((respond) => {
      this.permissionPrompts.push({ ticket: randomUUID(), params, respond })
      this.changes.emit('change')
    })
  }

  private buildPermissionRequest({ toolCall, options }: Acp.RequestPermissionRequest): PermissionRequest {
    const {
      title = toolCall.toolCallId,
      kind = 'other',
      rawInput,
      locations,
      content,
    } = this.withEarlierDetails(toolCall)
    const json = JSON.stringify({
      title,
      kind,
      rawInput,
      locations,
      content,
      optionKinds: options.map(({ kind }) => kind),
    })
    this.program.countOutput(json)
    return JSON.parse(json)
  }

  private withEarlierDetails(update: Acp.ToolCallUpdate): Partial<Acp.ToolCallUpdate> {
    const given = Object.entries(update).filter(([, value]) => value !== null && value !== undefined)
    return { ...this.toolCalls.get(update.toolCallId), ...Object.fromEntries(given) }
  }

  /** Adds the process's exit code and stderr to `thrown`, since a connection error rarely identifies the cause. */
  private async toFailureReport(sdk: typeof Acp, thrown: unknown): Promise<FermataError> {
    if (thrown instanceof FermataError) return thrown
    const isInterrupted = this.isPromptSent && !(thrown instanceof sdk.RequestError)
    return this.program.createExitError(`broke off (${getErrorMessage(thrown)})`, { isInterrupted })
  }

  private finishTurn(outcome: 'finished' | FermataError): void {
    this.outcome ??= outcome
    this.changes.emit('change')
  }
}

async function loadSdk(): Promise<typeof Acp> {
  try {
    return await import('@agentclientprotocol/sdk')
  } catch (error) {
    const reason = getErrorMessage(error).split('\n')[0]
    throw new FermataError('MISSING_PACKAGE', `An ACP agent needs a package: run "npm install ${SDK}". (${reason})`)
  }
}
