import type { Awaitable } from '../common/util/async.ts'
import { EXIT } from './errors.ts'
import { exitAfterOutput, printReport, type Report } from './terminal/output.ts'
import { formatPlain } from './terminal/text.ts'

export type StopSignal = 'SIGINT' | 'SIGTERM'

/** Returns a Commander action that calls `execute`, prints its report and exits with the report's exit code. */
export function createAction<Args extends unknown[]>(
  execute: (...args: Args) => Awaitable<Report>,
): (...args: Args) => Promise<void> {
  return async (...args) => {
    const report = await execute(...args)
    printReport(report)
    exitAfterOutput(report.exitCode ?? EXIT.ok)
  }
}

/** Builds the report of a command that signals the run `runId`. */
export function buildOutcomeReport(runId: string, outcome: string, message: string): Report {
  return { json: { runId, outcome, message }, lines: [formatPlain(message)] }
}

/** Aborts on SIGINT or SIGTERM, with the signal name as `reason`. A second signal exits the process. */
export function createInterruptSignal(): AbortSignal {
  const controller = new AbortController()
  for (const signal of ['SIGINT', 'SIGTERM'] as const) {
    process.on(signal, () => (controller.signal.aborted ? exitAfterOutput(EXIT[signal]) : controller.abort(signal)))
  }
  return controller.signal
}
