import type { Command } from 'commander'
import { createAction } from '../action.ts'
import { ignoreMissingDataDirectory, withClient } from '../connection.ts'
import type { ServerFlags } from '../flags.ts'
import { NextCommands } from '../next-commands.ts'
import type { Report } from '../terminal/output.ts'

export function addApprovalsCommand(program: Command): void {
  program
    .command('approvals [run]')
    .description('show the pending approval requests')
    .action(createAction(listApprovals))
}

async function listApprovals(runId: string | undefined, flags: ServerFlags): Promise<Report> {
  const { formatPendingApproval } = await import('../views/approval.ts')
  const approvals = await (runId === undefined
    ? withClient(flags, (client) => client.listApprovals()).catch(ignoreMissingDataDirectory)
    : withClient(flags, (client) => client.getRun(runId).approvals()))
  const commands = new NextCommands(flags)
  const lines = approvals.flatMap((approval) => ['', ...formatPendingApproval(approval, commands)]).slice(1)
  return { json: { approvals }, lines: lines.length > 0 ? lines : ['No approval is pending.'] }
}
