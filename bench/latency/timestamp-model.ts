import { once } from 'node:events'
import { createServer } from 'node:http'
import { text } from 'node:stream/consumers'
import { setTimeout as sleep } from 'node:timers/promises'
import type { FermataOptions } from '../../dist/index.js'
import { LOOPBACK, listenOnLoopback } from '../../dist/worker/embedded-server/ports.js'

export const DELTA_COUNT = 20_000
/** With a pause of 5 ms after each burst, about ten times as fast as the fastest hosted models. */
const BURST_SIZE = 20
export const TEAM = { name: 'latency', agents: [{ name: 'talker' }] }

export const getEpochMs = () => performance.timeOrigin + performance.now()
const formatChunk = (delta: object, finish_reason: string | null = null) =>
  `data: ${JSON.stringify({ choices: [{ index: 0, delta, finish_reason }] })}\n\n`

export function buildOptions(address: string, baseURL: string): FermataOptions {
  return { temporal: { address }, defaultProvider: 'openai', defaultModel: 'bench', defaultBaseURL: baseURL }
}

export type TimestampModel = Awaited<ReturnType<typeof startTimestampModel>>

/** Streams `DELTA_COUNT` timestamps. A request that contains "stall" gets no response. */
export async function startTimestampModel() {
  const server = createServer(async (request, response) => {
    if ((await text(request)).includes('stall')) return
    response.setHeader('content-type', 'text/event-stream')
    for (let sent = 1; sent <= DELTA_COUNT; sent++) {
      response.write(formatChunk({ content: `${getEpochMs().toFixed(1)} ` }))
      if (sent % BURST_SIZE === 0) await sleep(5)
    }
    response.end(`${formatChunk({}, 'stop')}data: [DONE]\n\n`)
  })
  return {
    baseURL: `http://${LOOPBACK}:${await listenOnLoopback(server)}/v1`,
    nextRequest: () => once(server, 'request'),
    close: () => server.close().closeAllConnections(),
  }
}
