import type { Command } from 'commander'
import { getErrorMessage } from '../../common/util/errors.ts'
import type { FermataOptions, TeamConfig } from '../../worker/config/config.ts'
import { createAction } from '../action.ts'
import { applyFlags, getAddress, withEmbeddedServer } from '../connection.ts'
import { createUsageError } from '../errors.ts'
import {
  addOverrideFlags,
  type OverrideFlags,
  parseNonBlank,
  parsePort,
  type ServerFlags,
  TEAM_FILE_HELP,
} from '../flags.ts'
import { printNotice, type Report } from '../terminal/output.ts'
import { formatPlain } from '../terminal/text.ts'
import { serveUntilInterrupted } from './worker.ts'

interface DevFlags extends ServerFlags, OverrideFlags {
  team?: string[]
  port?: number
  reviewer?: string
}

const DEFAULT_SERVER_PORTS = { port: 7233, uiPort: 8233 }
const DEFAULT_PAGE_PORT = 8235

export function addDevCommand(program: Command): void {
  addOverrideFlags(program.command('dev'))
    .description('run a server, a worker and the live page with its approvals inbox')
    .option('--team <file...>', TEAM_FILE_HELP)
    .option('--port <port>', `the page's loopback port (default: ${DEFAULT_PAGE_PORT}, or any free port)`, parsePort)
    .option('--reviewer <id>', 'the reviewer id for decisions in the page (default: your user name)', parseNonBlank)
    .action(createAction(runDevServer))
}

async function runDevServer(flags: DevFlags): Promise<Report> {
  if (flags.address) throw createUsageError('dev runs its own server. To serve the one at --address, use worker.')
  const { withConnectedTeams } = await import('../files/connect-teams.ts')
  const { readTeamFiles } = await import('../files/team-file.ts')
  const { files, orchestrator } = await readTeamFiles(flags.team ?? [], flags)
  const options = applyFlags(flags, orchestrator)
  const address = await getAddress(options)
  if (address) printNotice(formatPlain(`Other commands are set to use ${address}. Give them the address below.`))
  return withConnectedTeams(files, (...teams) =>
    withEmbeddedServer(options, (connected) => serveWithLivePage(connected, teams, flags), DEFAULT_SERVER_PORTS),
  )
}

/** Other local users can reach loopback, so the page's API requires a token. */
async function serveWithLivePage(options: FermataOptions, teams: TeamConfig[], flags: DevFlags): Promise<Report> {
  const { FermataClient } = await import('../../client/fermata-client.ts')
  const { createHandler } = await import('../../http/handler.ts')
  const { PERMISSIONS } = await import('../../http/access.ts')
  const { matchesSecret, serveOnLoopback } = await import('../loopback-server.ts')
  const { getLocalReviewer } = await import('../terminal/review.ts')
  const token = crypto.getRandomValues(new Uint8Array(16)).toHex()
  const reviewer = flags.reviewer ? { id: flags.reviewer } : getLocalReviewer()
  const grant = { reviewer, permissions: PERMISSIONS, includeContent: true }
  await using client = new FermataClient({ temporal: options.temporal })
  const handler = createHandler(client, {
    page: true,
    teams: teams.map(({ name }) => name),
    // The HTML contains no run data. It reads the token from the URL fragment, which browsers do not send.
    authorize: ({ headers }, { action }) =>
      action === 'page' || (matchesSecret(headers.get('authorization'), `Bearer ${token}`) && grant),
    onError(error) {
      if (server.isListening()) printNotice(formatPlain(`The page could not be served: ${getErrorMessage(error)}`))
    },
  })
  using server = await serveOnLoopback(handler, flags.port, DEFAULT_PAGE_PORT)
  return await serveUntilInterrupted(options, teams, `${server.origin}/#token=${token}`)
}
