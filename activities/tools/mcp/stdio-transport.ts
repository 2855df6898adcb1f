import type { Transport } from '@modelcontextprotocol/sdk/shared/transport.js'
import type { JSONRPCMessage } from '@modelcontextprotocol/sdk/types.js'
import { type ProcessTree, spawnTree } from '../../../platform/processes/spawn-tree.ts'
import { waitWithTimeout } from '../../../platform/timeouts.ts'
import { quoteUnsafeIntegers } from './exact-integers.ts'
import type { MCPStdioOptions } from './options.ts'
import { loadSdk } from './sdk.ts'

const MAX_STDERR_CHARS = 16_384
const MAX_MESSAGE_CHARS = 10 * 1024 * 1024
/** The timeout for the server to exit after stdin closes, and for its pipes to drain after it is terminated. */
const EXIT_TIMEOUT_MS = 300

/** The SDK's transport orphans the server's child processes, and the server itself if this process is killed. */
export class StdioTransport implements Transport {
  private readonly options: MCPStdioOptions
  onmessage?: (message: JSONRPCMessage) => void
  onclose?: () => void
  /** The reason for an unexpected process exit. Undefined if `close` was called first. */
  exitReason?: string
  /** The last `MAX_STDERR_CHARS` characters of stderr. Not logged, because it may contain secrets. */
  stderrTail = ''
  private partialLine = ''
  private tree?: ProcessTree
  private drained: Promise<unknown> = Promise.resolve()
  private closing?: Promise<void>

  constructor(options: MCPStdioOptions) {
    this.options = options
  }

  /** True once closing starts. `onclose` is called later, after the output is drained. */
  get isClosed(): boolean {
    return this.closing !== undefined
  }

  async start(): Promise<void> {
    const { command, args = [], cwd, env } = this.options
    this.tree = spawnTree(command, args, { cwd, env })
    const { child } = this.tree
    this.drained = new Promise((resolve) => child.once('close', resolve))
    child.on('error', (error) => this.closeWithReason(`Its process failed: ${error.message}.`))
    child.once('exit', (code, signal) =>
      this.closeWithReason(`Its process ended with ${signal ?? `exit code ${code}`}.`),
    )
    child.stdout.setEncoding('utf8').on('data', (chunk: string) => this.readChunk(chunk))
    child.stderr.setEncoding('utf8').on('data', (text: string) => {
      this.stderrTail = (this.stderrTail + text).slice(-MAX_STDERR_CHARS)
    })
  }

  async send(message: JSONRPCMessage): Promise<void> {
    this.tree?.child.stdin.write(loadSdk().serializeMessage(message))
  }

  close(): Promise<void> {
    this.closing ??= this.terminateProcess().then(() => this.onclose?.())
    return this.closing
  }

  private async terminateProcess(): Promise<void> {
    if (!this.tree) return
    const { child, terminate } = this.tree
    child.stdin.end()
    await waitWithTimeout(this.drained, EXIT_TIMEOUT_MS)
    await terminate()
    await waitWithTimeout(this.drained, EXIT_TIMEOUT_MS)
    for (const stream of [child.stdout, child.stderr]) stream.destroy()
  }

  private closeWithReason(exitReason: string): void {
    if (!this.isClosed) this.exitReason = exitReason
    void this.close()
  }

  private readChunk(chunk: string): void {
    const lines = chunk.split('\n')
    lines[0] = this.partialLine + lines[0]
    this.partialLine = lines.pop() ?? ''
    for (const line of lines) {
      const message = parseMessage(line)
      if (message) this.onmessage?.(message)
    }
    if (this.partialLine.length <= MAX_MESSAGE_CHARS) return
    this.partialLine = ''
    this.closeWithReason(`It sent a message of more than ${MAX_MESSAGE_CHARS} characters.`)
  }
}

function parseMessage(line: string): JSONRPCMessage | undefined {
  try {
    return loadSdk().deserializeMessage(quoteUnsafeIntegers(line))
  } catch {
    // Many servers write banners or log lines to stdout between messages.
    return undefined
  }
}
