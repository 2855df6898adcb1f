import type { Command } from 'commander'
import type { RunEvent, RunHandle } from '../../client/index.ts'
import { createAction, createInterruptSignal, type StopSignal } from '../action.ts'
import { withClient } from '../connection.ts'
import { EXIT } from '../errors.ts'
import { addResultFlags, type ResultFlags } from '../flags.ts'
import { indentLine, NextCommands } from '../next-commands.ts'
import { isTextOutput, printLine, printNotice, type Report } from '../terminal/output.ts'
import { formatHeading, formatResult, formatRunState, toResultJson } from '../views/run.ts'

export function addWatchCommand(program: Command): void {
  addResultFlags(program.command('watch <run>'))
    .description('follow a run until it ends')
    .action(createAction(watchRun))
}

/** Read-only, so interrupting it does not affect the run. With JSON output, progress goes to stderr. */
async function watchRun(runId: string, flags: ResultFlags): Promise<Report> {
  const { formatEvent } = await import('../views/event.ts')
  const { StreamedText } = await import('../views/streamed-text.ts')
  return withClient(flags, async (client) => {
    const handle = client.getRun(runId)
    const signal = createInterruptSignal()
    const printProgress = isTextOutput() ? printLine : printNotice
    const { team, state, message } = await handle.status()
    printProgress(
      ...(await formatHeading(handle, team)),
      ...(state === 'running' && message ? [formatRunState(state, message)] : []),
      '',
    )

    const text = new StreamedText()
    for await (const event of handle.events({ signal })) {
      const line = formatEvent(event)
      printProgress(
        ...text.consumeEvent(event),
        ...(line ? [line] : []),
        ...(await formatBlocker(handle, event, flags)),
      )
    }
    if (signal.aborted) {
      const advice = ['', 'Stopped watching. The run is not cancelled.']
      return { json: { runId, interrupted: true }, lines: [], advice, exitCode: EXIT[signal.reason as StopSignal] }
    }
    const result = await handle.result()
    return {
      json: toResultJson(result, flags.includeMessages),
      lines: formatResult(result),
      exitCode: result.success ? EXIT.ok : EXIT.failed,
    }
  })
}

/** Formats the missing registration or still-pending approval that `event` reports. */
async function formatBlocker(handle: RunHandle, event: RunEvent, flags: ResultFlags): Promise<string[]> {
  if (event.type === 'suspended' && event.missing.length > 0)
    return [formatRunState('suspended', `No worker has ${event.missing.join(', or ')}.`)]
  if (event.type !== 'approval_pending') return []
  const { buildPendingApproval } = await import('../../history/views/approval-views.ts')
  const { formatApproval } = await import('../views/approval.ts')
  const source = await handle.source()
  const request = source.projection.approvals.get(event.request.id)
  if (!request || !source.projection.pending.has(request)) return []
  const approval = await buildPendingApproval(source, request)
  return [...formatApproval(approval), indentLine(new NextCommands(flags).formatApprove(approval))]
}
