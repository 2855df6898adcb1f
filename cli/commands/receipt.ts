import type { Command } from 'commander'
import type { RunReceipt } from '../../client/verify/hash-chain.ts'
import { createAction } from '../action.ts'
import type { ServerFlags } from '../flags.ts'
import { withRunSource } from '../run-source.ts'
import type { Report } from '../terminal/output.ts'
import { color, formatMarked, formatSeconds } from '../terminal/text.ts'

export function addReceiptCommand(program: Command): void {
  program
    .command('receipt <run-or-file>')
    .description("show a run's agents, usage, decisions and head hash")
    .action(createAction(showReceipt))
}

async function showReceipt(runOrFile: string, flags: ServerFlags): Promise<Report> {
  const { buildReceipt } = await import('../../client/verify/hash-chain.ts')
  const receipt = await withRunSource(runOrFile, flags, buildReceipt)
  return { json: receipt, lines: formatReceipt(receipt) }
}

function formatReceipt(receipt: RunReceipt): string[] {
  const { totalTokenUsage: usage, durationMs, approvals } = receipt
  const rows: [label: string, text: string][] = [
    ['Run', `${receipt.runId}${receipt.partial ? ' (partial)' : ''}`],
    ['Agents', receipt.rolesExecuted.join(', ') || 'none'],
    ['Tasks', `${receipt.executionOrder.length} completed`],
    ['Reviewed', receipt.independentReviewOccurred ? "one agent worked on another's result" : 'by no second agent'],
    ['Tokens', `${usage.input_tokens} in, ${usage.output_tokens} out`],
    ['Time', durationMs === undefined ? 'still open' : formatSeconds(durationMs)],
    ...receipt.flags.map((flag): [string, string] => ['Flag', flag]),
    ...approvals.map(({ requestId, decision, reviewer }): [string, string] => {
      return ['Decision', `${requestId}: ${decision}, by ${reviewer.id}`]
    }),
    ['Head', receipt.head],
  ]
  return rows.map(([label, text]) => formatMarked(color.bold(label.padEnd(8)), text))
}
