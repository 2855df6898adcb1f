import { setTimeout as sleep } from 'node:timers/promises'
import type { Command } from 'commander'
import type { RunHandle } from '../../client/index.ts'
import { buildOutcomeReport, createAction } from '../action.ts'
import { withClient } from '../connection.ts'
import type { ServerFlags } from '../flags.ts'
import type { Report } from '../terminal/output.ts'

/** Timeout for a worker, if one serves the run, to process a pause or resume signal. */
const SIGNAL_TIMEOUT_MS = 3000
const POLL_INTERVAL_MS = 100

export function addPauseCommand(program: Command): void {
  program
    .command('pause <run>')
    .description('let the calls in flight finish, and start no more')
    .action(createAction(pauseRun))
}

function pauseRun(runId: string, flags: ServerFlags): Promise<Report> {
  return withClient(flags, async (client) => {
    const handle = client.getRun(runId)
    await handle.pause()
    const [outcome, message] = (await waitForPausedState(handle, true))
      ? ['paused', 'The run is paused. Calls in flight finish, and no more start until you resume it.']
      : ['queued', 'Queued: the pause signal is recorded, and takes effect when a worker processes it.']
    return buildOutcomeReport(runId, outcome, message)
  })
}

/** Returns whether the run's `paused` flag reaches `expected` within `SIGNAL_TIMEOUT_MS`. */
export async function waitForPausedState(handle: RunHandle, expected: boolean): Promise<boolean> {
  for (const deadline = Date.now() + SIGNAL_TIMEOUT_MS; Date.now() < deadline; await sleep(POLL_INTERVAL_MS))
    if ((await handle.source()).projection.paused === expected) return true
  return false
}
