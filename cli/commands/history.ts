import type { Command } from 'commander'
import type { RunExport } from '../../history/reader/export-reader.ts'
import { createAction } from '../action.ts'
import { withClient } from '../connection.ts'
import { OWNER_ONLY, writeNewFile } from '../files/output-files.ts'
import { parseNonBlank, type ServerFlags } from '../flags.ts'
import { createFileTooLargeError } from '../run-source.ts'
import type { Report } from '../terminal/output.ts'
import { formatPlain } from '../terminal/text.ts'

export function addHistoryCommand(program: Command): void {
  program
    .command('history <run>')
    .description("export a run's full record as JSON")
    .option('--output <file>', 'write to this new file', parseNonBlank)
    .action(createAction(exportHistory))
}

async function exportHistory(runId: string, flags: ServerFlags & { output?: string }): Promise<Report> {
  const exported = await withClient(flags, (client) => client.getRun(runId).history())
  const { output } = flags
  if (!output) return { json: exported }
  await writeNewFile(output, serializeExport(exported), OWNER_ONLY)
  return { json: { runId, output }, lines: [formatPlain(`Wrote ${output}.`)] }
}

function serializeExport(exported: RunExport): string {
  try {
    return `${JSON.stringify(exported)}\n`
  } catch {
    throw createFileTooLargeError(`The record of "${exported.runId}"`)
  }
}
