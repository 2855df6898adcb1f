import { type Command, Option } from 'commander'
import type { RunStatus, TeamRunResult } from '../../client/index.ts'
import { createAction } from '../action.ts'
import { withClient } from '../connection.ts'
import { EXIT } from '../errors.ts'
import { addResultFlags, parseNonBlank, type ResultFlags, type ServerFlags } from '../flags.ts'
import { NextCommands } from '../next-commands.ts'
import { isFilePath, readExportSource, withRunSource } from '../run-source.ts'
import type { Report } from '../terminal/output.ts'
import { color, formatMarked } from '../terminal/text.ts'
import { formatHeading, formatResult, formatRunState, formatTasks, hasEnded, toResultJson } from '../views/run.ts'

export function addShowCommand(program: Command): void {
  addResultFlags(program.command('show <run-or-file>'))
    .description("show a run's tasks, approvals and result")
    .option('--calls', 'list its model calls')
    .addOption(
      new Option('--call <id>', 'show the request and reply of one model call')
        .argParser(parseNonBlank)
        .conflicts('calls'),
    )
    .action(
      createAction((runOrFile, flags) => {
        if (flags.calls || flags.call) return showModelCalls(runOrFile, flags)
        return isFilePath(runOrFile) ? showExport(runOrFile, flags) : showRun(runOrFile, flags)
      }),
    )
}

async function showModelCalls(runOrFile: string, flags: ServerFlags & { call?: string }): Promise<Report> {
  const { listCalls, readCall } = await import('../../client/verify/model-calls.ts')
  const { formatCall, formatCallTable } = await import('../views/model-call.ts')
  const { call: callId } = flags
  if (callId === undefined) {
    const calls = await withRunSource(runOrFile, flags, listCalls)
    return { json: { calls }, lines: formatCallTable(calls) }
  }
  const call = await withRunSource(runOrFile, flags, (source) => readCall(source, callId))
  return { json: call, lines: formatCall(call), exitCode: call.matchesHash ? EXIT.ok : EXIT.failed }
}

async function showRun(runId: string, flags: ResultFlags): Promise<Report> {
  const { formatPendingApproval } = await import('../views/approval.ts')
  return withClient(flags, async (client) => {
    const handle = client.getRun(runId)
    const status = await handle.status()
    const result = hasEnded(status.state) ? await handle.result() : undefined
    const commands = new NextCommands(flags)
    return buildStatusReport(status, result, flags, {
      heading: await formatHeading(handle, status.team),
      pending: status.pendingApprovals.flatMap((approval) => ['', ...formatPendingApproval(approval, commands)]),
    })
  })
}

/** Prints no `approve` commands, because the export may be stale. */
async function showExport(path: string, flags: ResultFlags): Promise<Report> {
  const { buildStatus, buildTeamResult } = await import('../../history/views/run-views.ts')
  const { formatApproval } = await import('../views/approval.ts')
  const source = await readExportSource(path)
  const status = await buildStatus(source)
  const result = hasEnded(status.state) ? await buildTeamResult(source) : undefined
  return buildStatusReport(status, result, flags, {
    heading: [formatMarked(color.bold('Run'), `${status.runId}, as exported to ${path}`)],
    pending: status.pendingApprovals.flatMap((approval) => ['', ...formatApproval(approval)]),
  })
}

function buildStatusReport(
  status: RunStatus,
  result: TeamRunResult | undefined,
  { includeMessages }: ResultFlags,
  { heading, pending }: { heading: string[]; pending: string[] },
): Report {
  const footer = result ? formatResult(result) : ['', formatRunState(status.state, status.message)]
  return {
    json: { ...status, result: result && toResultJson(result, includeMessages) },
    lines: [...heading, ...formatTasks(status.tasks), ...pending, ...footer],
  }
}
