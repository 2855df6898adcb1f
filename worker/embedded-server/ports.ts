import { once } from 'node:events'
import { type AddressInfo, createServer, type Server } from 'node:net'

export const LOOPBACK = '127.0.0.1'

export interface Ports {
  port: number
  uiPort: number
}

/** Returns the bound port. A `port` of 0 selects any free port. */
export async function listenOnLoopback(server: Server, port = 0): Promise<number> {
  await once(server.listen(port, LOOPBACK), 'listening')
  return (server.address() as AddressInfo).port
}

/** Selects each server port: the first free candidate in `preferences`, or else any free port. */
export async function choosePorts(preferences: Partial<Ports>[]): Promise<Ports & { httpPort: number }> {
  const probes: Server[] = []
  // Each port stays bound until all are selected, so that none is selected twice.
  async function reservePort([candidate, ...others]: number[]): Promise<number> {
    const probe = createServer((socket) => socket.destroy())
    probes.push(probe)
    const listening = listenOnLoopback(probe, candidate)
    return candidate === undefined ? listening : listening.catch(() => reservePort(others))
  }
  try {
    return {
      port: await reservePort(preferences.flatMap(({ port }) => port ?? [])),
      uiPort: await reservePort(preferences.flatMap(({ uiPort }) => uiPort ?? [])),
      httpPort: await reservePort([]),
    }
  } finally {
    await Promise.all(probes.map((probe) => new Promise((resolve) => probe.close(resolve))))
  }
}
