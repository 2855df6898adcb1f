import { once } from 'node:events'
import type { Command } from 'commander'
import { createAction, createInterruptSignal } from '../action.ts'
import { getDataDirectory } from '../connection.ts'
import { createUsageError } from '../errors.ts'
import { parseNonBlank, parsePort, type ServerFlags } from '../flags.ts'
import { printReport, type Report } from '../terminal/output.ts'
import { formatMarked } from '../terminal/text.ts'

interface CodecFlags extends ServerFlags {
  port: number
  ui?: string
}

const DEFAULT_UI_PORT = 8233

export function addCodecCommand(program: Command): void {
  program
    .command('codec')
    .description('let the local Web UI show encrypted runs')
    .option('--port <port>', 'the loopback port to listen on', parsePort, 8234)
    .option('--ui <url>', "the Web UI's address (default: that of the data directory's server)", parseNonBlank)
    .action(createAction(serveCodec))
}

async function serveCodec(flags: CodecFlags): Promise<Report> {
  const { createCodecHandler } = await import('../../client/codec-handler.ts')
  const { requireKeys } = await import('../../history/encryption/keys.ts')
  const { matchesSecret, serveOnLoopback } = await import('../loopback-server.ts')
  // Other local users can reach loopback. The path is derived from the key, so the UI's setting stays valid.
  const secret = requireKeys({})[0].deriveSubkey('codec path').toString('hex', 0, 16)
  const origins = await listAllowedOrigins(flags)
  const handler = createCodecHandler({
    origins,
    authorize: ({ headers, url }) =>
      headers.has('origin') && matchesSecret(new URL(url).pathname.split('/')[1], secret),
  })

  const interrupted = once(createInterruptSignal(), 'abort')
  using server = await serveOnLoopback(handler, flags.port)
  const endpoint = `${server.origin}/${secret}`
  printReport({
    json: { endpoint, origins },
    lines: [formatMarked('Web UI  ', origins[0] ?? ''), formatMarked('Endpoint', endpoint)],
    advice: [
      'In the Web UI, open Codec Server (the glasses icon, top right), choose your browser setting, paste the endpoint and reload.',
      'Keep the endpoint private: anyone who has it can decrypt. Press Ctrl-C to stop.',
    ],
  })
  await interrupted
  return {}
}

async function listAllowedOrigins({ ui, dataDir }: CodecFlags): Promise<string[]> {
  const { isLoopback } = await import('../../common/policy/egress.ts')
  const { listLoopbackHosts } = await import('../loopback-server.ts')
  if (ui === undefined) {
    const port = (await getDataDirectory({ dataDir })).lastServer.read()?.uiPort ?? DEFAULT_UI_PORT
    return listLoopbackHosts(port).map((host) => `http://${host}`)
  }
  const url = URL.parse(ui)
  if (url && isLoopback(url)) return [url.origin]
  throw createUsageError(
    '--ui must be a Web UI on this machine, such as http://localhost:8233. See createCodecHandler.',
  )
}
