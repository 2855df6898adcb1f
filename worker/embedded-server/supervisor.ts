// The process that keeps one data directory's server running while any client is connected. Its arguments are the
// binary path and the data directory. It sends its `SupervisorRecord` to the launcher over IPC.
import { randomUUID } from 'node:crypto'
import { rmSync } from 'node:fs'
import { createServer, type Socket } from 'node:net'
import { getErrorMessage } from '../../common/util/errors.ts'
import { type DataDirectory, openDataDirectory, type SupervisorRecord } from './data-directory.ts'
import { listenOnLoopback, type Ports } from './ports.ts'
import { type Hello, onMessage, type PortRequest, sendMessage } from './protocol.ts'
import { type RunningServer, startServer } from './start-server.ts'

const OWNERSHIP_CHECK_MS = 250

class Supervisor {
  private readonly binary: string
  private readonly directory: DataDirectory
  private readonly token = randomUUID()
  private readonly clients = new Set<Socket>()
  /** Unset while the server is starting or stopping. */
  private server?: RunningServer
  private latestStart?: Promise<RunningServer>
  private isServing = false

  constructor(binary: string, directory: DataDirectory) {
    this.binary = binary
    this.directory = directory
  }

  async listen(): Promise<SupervisorRecord> {
    const port = await listenOnLoopback(createServer({ allowHalfOpen: true }, (socket) => this.accept(socket)))
    return { pid: process.pid, port, token: this.token }
  }

  exitIfNeverUsed(): void {
    if (!this.isServing) this.exit()
  }

  private accept(socket: Socket): void {
    socket.on('end', () => this.release(socket)).on('close', () => this.release(socket))
    onMessage<Hello>(socket, (hello) => {
      if (hello.token !== this.token || hello.dataDir !== this.directory.path) return socket.destroy()
      this.clients.add(socket)
      sendMessage(socket, { type: 'welcome' })
      if (this.server) sendMessage(socket, { type: 'ready', ports: this.server.ports })
      if (!this.isServing) this.serve(hello.ports)
    })
  }

  /** The last client's connection stays open until the server has exited, because `leave` waits for it to close. */
  private async release(socket: Socket): Promise<void> {
    if (this.clients.delete(socket) && this.clients.size === 0) {
      // A restarted server accepts requests shortly before it reports readiness, so a client can disconnect earlier.
      const server = this.server ?? (await this.latestStart?.catch(() => undefined))
      if (this.clients.size === 0) {
        this.server = undefined
        await server?.stop()
      }
      // If no client has connected since, the process exits before this callback runs, which closes the connection.
      setImmediate(() => socket.end())
    } else socket.end()
  }

  private async serve(firstRequest: PortRequest): Promise<void> {
    this.isServing = true
    setInterval(() => this.exitIfNotOwner(), OWNERSHIP_CHECK_MS)
    try {
      let request = firstRequest
      while (this.clients.size > 0) request = { ...(await this.runServer(request)), pinned: true }
    } catch (error) {
      for (const client of this.clients) sendMessage(client, { type: 'failed', message: getErrorMessage(error) })
    }
    this.exit()
  }

  /** Resolves when the server has exited, whether it was stopped or crashed. */
  private async runServer(request: PortRequest): Promise<Ports> {
    this.exitIfNotOwner()
    this.latestStart = startServer(this.binary, this.directory, request)
    const server = await this.latestStart
    this.server = server
    for (const client of this.clients) sendMessage(client, { type: 'ready', ports: server.ports })
    await (this.clients.size > 0 ? server.exited : server.stop())
    this.server = undefined
    return server.ports
  }

  private ownsDataDirectory(): boolean {
    return this.directory.supervisor.read()?.token === this.token
  }

  /** Exits if the data directory was deleted or has another supervisor. The server exits too, and clients reconnect. */
  private exitIfNotOwner(): void {
    if (!this.ownsDataDirectory()) this.exit()
  }

  private exit(): never {
    if (this.ownsDataDirectory()) rmSync(this.directory.supervisor.path, { force: true })
    process.exit()
  }
}

const [binary, dataDir] = process.argv.slice(2) as [string, string]
// Restricts the database to its owner, regardless of the directory's permissions.
process.umask(0o077)
const supervisor = new Supervisor(binary, openDataDirectory(dataDir))
// The IPC channel closes when the launcher has connected or exited.
process.on('disconnect', () => supervisor.exitIfNeverUsed())
supervisor.listen().then((record) => process.send?.(record))
