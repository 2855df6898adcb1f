// A client keeps one connection to the supervisor open while it needs the server. Messages are newline-delimited JSON.
import type { Socket } from 'node:net'
import { createInterface } from 'node:readline'
import type { Ports } from './ports.ts'

export interface PortRequest extends Partial<Ports> {
  /** Requires exactly `port`, because clients are already configured with it. */
  pinned?: boolean
}

/** The client's only message. `dataDir` distinguishes a copied data directory from the original. */
export interface Hello {
  token: string
  dataDir: string
  ports: PortRequest
}

/** `welcome` is sent immediately, followed by `ready` or `failed` when server startup finishes. */
export type Reply = { type: 'welcome' } | { type: 'ready'; ports: Ports } | { type: 'failed'; message: string }

export function sendMessage(socket: Socket, message: Hello | Reply): void {
  socket.write(`${JSON.stringify(message)}\n`)
}

/** Calls `handle` for each message. A connection error or invalid JSON is reported only as a `close` event. */
export function onMessage<T extends Hello | Reply>(socket: Socket, handle: (message: T) => void): void {
  const destroySocket = () => socket.destroy()
  socket.setNoDelay().on('error', destroySocket)
  createInterface({ input: socket })
    .on('error', destroySocket)
    .on('line', (line) => {
      try {
        handle(JSON.parse(line))
      } catch {
        destroySocket()
      }
    })
}
