import { once } from 'node:events'
import type { Command } from 'commander'
import { formatNames } from '../../common/util/text.ts'
import type { FermataOptions, TeamConfig } from '../../worker/config/config.ts'
import { createAction, createInterruptSignal } from '../action.ts'
import { applyFlags, getAddress, withServer } from '../connection.ts'
import { addOverrideFlags, type OverrideFlags, type ServerFlags, TEAM_FILE_HELP } from '../flags.ts'
import { printNotice, printReport, type Report } from '../terminal/output.ts'
import { formatMarked } from '../terminal/text.ts'

export function addWorkerCommand(program: Command): void {
  addOverrideFlags(program.command('worker'))
    .description('run a worker on a task queue until stopped')
    .requiredOption('--team <file...>', TEAM_FILE_HELP)
    .action(createAction(runWorker))
}

async function runWorker(flags: ServerFlags & OverrideFlags & { team: string[] }): Promise<Report> {
  const { withConnectedTeams } = await import('../files/connect-teams.ts')
  const { readTeamFiles } = await import('../files/team-file.ts')
  const { files, orchestrator } = await readTeamFiles(flags.team, flags)
  return withConnectedTeams(files, (...teams) =>
    withServer(applyFlags(flags, orchestrator), (connected) => serveUntilInterrupted(connected, teams)),
  )
}

/** Prints the addresses in use, and runs a worker for `teams`, if there are any, until SIGINT or SIGTERM. */
export async function serveUntilInterrupted(
  options: FermataOptions,
  teams: TeamConfig[],
  pageUrl?: string,
): Promise<Report> {
  const interrupted = once(createInterruptSignal(), 'abort')
  const { createWorker } = await import('../../worker/create-worker.ts')
  const worker = teams.length > 0 ? await createWorker({ ...options, teams }) : undefined
  const names = teams.map((team) => team.name)
  const address = (await getAddress(options)) ?? ''
  const uiUrl = options.temporal?.uiUrl
  printReport({
    json: { address, uiUrl, pageUrl, taskQueue: worker?.taskQueue, teams: names },
    lines: [
      // Not wrapped, so that a terminal can open it.
      ...(pageUrl ? [`Fermata  ${pageUrl}`] : []),
      formatMarked('Temporal', address),
      ...(uiUrl ? [formatMarked('Web UI  ', uiUrl)] : []),
      formatMarked(
        'Worker  ',
        worker ? `${formatNames(names)} on queue ${worker.taskQueue}` : 'none; add one with --team',
      ),
    ],
    advice: ['Ready. Press Ctrl-C to stop.'],
  })
  await Promise.race([interrupted, worker?.run() ?? interrupted])
  printNotice('', 'Stopping. No run is cancelled.')
  await worker?.close()
  return {}
}
