import type { Command } from 'commander'
import { buildOutcomeReport, createAction } from '../action.ts'
import { applyFlags, assertHasRuns, withClient } from '../connection.ts'
import { addExecutionFlags, type ExecutionFlags, parseJsonPath, parseNonBlank, type ServerFlags } from '../flags.ts'
import { formatResumeAdvice } from '../next-commands.ts'
import type { Report } from '../terminal/output.ts'
import { waitForPausedState } from './pause.ts'

export function addResumeCommand(program: Command): void {
  addExecutionFlags(program.command('resume <run>'))
    .description('resume a paused run, or with --team execute a run in this process')
    .option('--team <file>', "the run's team file or tasks file", parseNonBlank)
    .option('--output <file>', "write the run's plan to this new file", parseJsonPath)
    .action(createAction((runId, flags) => (flags.team ? restoreRun(runId, flags) : unpauseRun(runId, flags))))
}

async function restoreRun(runId: string, flags: ExecutionFlags & { team: string }): Promise<Report> {
  const { executeRun } = await import('../execute-run.ts')
  const { readTeamFile } = await import('../files/team-file.ts')
  const file = await readTeamFile(flags.team, flags)
  await assertHasRuns(applyFlags(flags, file.orchestrator))
  return executeRun(file, flags, {
    restore: true,
    async getHandle(fermata) {
      const handle = fermata.getRun(runId)
      // Throws for an unknown `runId` before the run's heading is printed.
      await handle.status()
      return handle
    },
  })
}

/** Only sends the resume signal. The run continues on its own workers. */
export function unpauseRun(runId: string, flags: ServerFlags): Promise<Report> {
  return withClient(flags, async (client) => {
    const handle = client.getRun(runId)
    const wasPaused = (await handle.source()).projection.paused
    await handle.resume()
    if (wasPaused && (await waitForPausedState(handle, false)))
      return buildOutcomeReport(runId, 'resumed', 'The run is resumed.')
    const [outcome, message] = wasPaused
      ? ['queued', 'Queued: the resume signal is recorded, but no worker has processed it yet.']
      : ['not_paused', 'The run is not paused. If its team or a tool was not registered, it retries the lookup.']
    return { ...buildOutcomeReport(runId, outcome, message), advice: formatResumeAdvice(runId, flags) }
  })
}
