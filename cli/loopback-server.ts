import { hash, timingSafeEqual } from 'node:crypto'
import { createServer, type Server } from 'node:http'
import { getErrorMessage } from '../common/util/errors.ts'
import type { Handler } from '../http/handler.ts'
import { toNodeListener } from '../http/handler.ts'
import { LOOPBACK, listenOnLoopback } from '../worker/embedded-server/ports.ts'
import { createUsageError } from './errors.ts'

interface LoopbackServer extends Disposable {
  origin: string
  isListening(): boolean
}

/** Serves `handler` on `port`. Without one, uses `defaultPort`, or any free port if that one is in use. */
export async function serveOnLoopback(handler: Handler, port?: number, defaultPort = 0): Promise<LoopbackServer> {
  const listener = toNodeListener(handler)
  const server = createServer((request, response) => {
    // Prevents DNS rebinding: a page whose hostname resolves to loopback still sends that hostname in `Host`.
    const hosts = listLoopbackHosts(request.socket.localPort)
    if (hosts.includes(request.headers.host ?? '')) void listener(request, response)
    else response.writeHead(403).end(`Use ${hosts[0]}.`)
  })
  const boundPort = await listenOnPort(server, port ?? defaultPort).catch((error) => {
    if (port !== undefined) throw error
    return listenOnPort(server, 0)
  })
  return {
    origin: `http://${LOOPBACK}:${boundPort}`,
    isListening: () => server.listening,
    [Symbol.dispose]: () => server.close().closeAllConnections(),
  }
}

function listenOnPort(server: Server, port: number): Promise<number> {
  return listenOnLoopback(server, port).catch((error) => {
    throw createUsageError(`Cannot listen on port ${port} (${getErrorMessage(error)}). Choose another with --port.`)
  })
}

export function listLoopbackHosts(port: number | undefined): string[] {
  return [`${LOOPBACK}:${port}`, `localhost:${port}`]
}

/** Compares `candidate` with `secret` in constant time. */
export function matchesSecret(candidate: string | null | undefined, secret: string): boolean {
  return timingSafeEqual(hash('sha256', candidate ?? '', 'buffer'), hash('sha256', secret, 'buffer'))
}
