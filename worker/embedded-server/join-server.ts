import { resolve } from 'node:path'
import { setTimeout as sleep } from 'node:timers/promises'
import { FermataError, getErrorMessage } from '../../common/util/errors.ts'
import { findDiskFullError, registerDataDirectory } from '../../history/connection/disk-space.ts'
import { prepareDataDirectory } from './data-directory.ts'
import { LOOPBACK, type Ports } from './ports.ts'
import type { PortRequest } from './protocol.ts'
import { connectOrLaunchSupervisor, createStartError, type SupervisorConnection } from './supervisor-connection.ts'

const JOIN_ATTEMPTS = 5
const RECONNECT_DELAY_MS = 1000

export interface EmbeddedServerOptions {
  dataDir: string
  /** The preferred gRPC port. Used if it is free and the server for `dataDir` is not running yet. */
  port?: number
  /** The preferred Web UI port, under the same conditions as `port`. */
  uiPort?: number
}

export interface EmbeddedServer {
  address: string
  uiUrl: string
  /** Resolves immediately if other clients remain, otherwise after the server exits. Process exit also disconnects. */
  leave(): Promise<void>
}

interface ServerSession extends SupervisorConnection {
  ports: Ports
}

/** Connects to the single Temporal server for `dataDir`, starting it if needed. Its address is stable until `leave`. */
export async function joinEmbeddedServer({ dataDir, port, uiPort }: EmbeddedServerOptions): Promise<EmbeddedServer> {
  const path = resolve(dataDir)
  const request = { port: checkPort('port', port), uiPort: checkPort('uiPort', uiPort) }
  const first = await connectToServer(path, request).catch((error) => {
    throw findDiskFullError(path) ?? error
  })
  const address = `${LOOPBACK}:${first.ports.port}`
  registerDataDirectory(address, path)
  return {
    address,
    uiUrl: `http://${LOOPBACK}:${first.ports.uiPort}`,
    leave: keepConnected(path, first),
  }
}

function checkPort(name: string, port: number | undefined): number | undefined {
  if (port === undefined || (Number.isInteger(port) && port >= 0 && port <= 65_535)) return port
  throw new FermataError('INVALID_CONFIG', `${name} must be a whole number from 0 to 65535, not ${port}.`)
}

async function connectToServer(dataDir: string, request: PortRequest): Promise<ServerSession> {
  for (let attempt = 0; attempt < JOIN_ATTEMPTS; attempt++) {
    const link = await connectOrLaunchSupervisor(prepareDataDirectory(dataDir), request).catch((error) => {
      if (error instanceof FermataError) throw error
      throw createStartError(`Cannot start the embedded Temporal server in ${dataDir}: ${getErrorMessage(error)}`)
    })
    const outcome = await link?.outcome
    if (outcome instanceof FermataError) throw outcome
    if (link && outcome) {
      // The supervisor connection must not keep the event loop alive.
      link.socket.unref()
      return { ...link, ports: outcome }
    }
  }
  throw createStartError(`The supervisor of the embedded Temporal server in ${dataDir} keeps exiting.`)
}

/** Reconnects with the same ports whenever the supervisor connection closes. Returns a function that disconnects. */
function keepConnected(dataDir: string, first: ServerSession): () => Promise<void> {
  let current = Promise.resolve<ServerSession | undefined>(first)
  let hasLeft = false
  let lastWarning: string | undefined

  function warn(message: string): undefined {
    if (message !== lastWarning) process.emitWarning(message, 'FermataWarning')
    lastWarning = message
  }

  async function reconnectOnClose(): Promise<void> {
    for (;;) {
      const session = await current
      if (session && session.ports.port !== first.ports.port) {
        warn(`The embedded Temporal server of ${dataDir} has moved to another port. Restart this process.`)
      }
      await (session?.closed ?? sleep(RECONNECT_DELAY_MS, undefined, { ref: false }))
      if (hasLeft) return
      current = connectToServer(dataDir, { ...first.ports, pinned: true }).catch((error) =>
        warn(getErrorMessage(error)),
      )
    }
  }
  reconnectOnClose()

  return async () => {
    hasLeft = true
    const session = await current
    session?.socket.ref().end()
    await session?.closed
  }
}
