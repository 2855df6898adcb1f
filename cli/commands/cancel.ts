import type { Command } from 'commander'
import { buildOutcomeReport, createAction } from '../action.ts'
import { withClient } from '../connection.ts'
import type { ServerFlags } from '../flags.ts'
import { formatResumeAdvice } from '../next-commands.ts'
import type { Report } from '../terminal/output.ts'
import { hasEnded } from '../views/run.ts'

/** Timeout for a worker, if one serves the run, to abort its calls and close it. */
const CLOSE_TIMEOUT_MS = 3000

export function addCancelCommand(program: Command): void {
  program.command('cancel <run>').description('stop a run permanently').action(createAction(cancelRun))
}

async function cancelRun(runId: string, flags: ServerFlags): Promise<Report> {
  const { waitWithTimeout } = await import('../../platform/timeouts.ts')
  return withClient(flags, async (client) => {
    const handle = client.getRun(runId)
    await handle.cancel()
    await waitWithTimeout(handle.result(), CLOSE_TIMEOUT_MS)
    const { state } = await handle.status()
    if (state === 'cancelled') return buildOutcomeReport(runId, 'cancelled', 'The run is cancelled.')
    if (hasEnded(state)) return buildOutcomeReport(runId, 'ended', `The run had ended already, as ${state}.`)
    const message = 'Queued: the cancellation is recorded, and the run ends when a worker processes it.'
    return { ...buildOutcomeReport(runId, 'queued', message), advice: formatResumeAdvice(runId, flags) }
  })
}
