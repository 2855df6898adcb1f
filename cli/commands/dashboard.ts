import type { Command } from 'commander'
import type { ViewOptions } from '../../viewer/types.ts'
import { createAction } from '../action.ts'
import { writeDashboard } from '../files/output-files.ts'
import { parseNonBlank, type ServerFlags } from '../flags.ts'
import { withRunSource } from '../run-source.ts'
import type { Report } from '../terminal/output.ts'
import { formatPlain } from '../terminal/text.ts'

export function addDashboardCommand(program: Command): void {
  program
    .command('dashboard <run-or-file>')
    .description('write a run as one offline HTML page')
    .option('--output <file>', 'write to this new file (default: named after the run)', parseNonBlank)
    .option('--include-content', 'include prompts, answers, and tool arguments and results')
    .action(createAction(exportDashboard))
}

function exportDashboard(runOrFile: string, flags: ServerFlags & ViewOptions & { output?: string }): Promise<Report> {
  return withRunSource(runOrFile, flags, async (source) => {
    const output = await writeDashboard(source, flags.output, flags)
    return {
      json: { runId: source.projection.runId, output },
      lines: [formatPlain(`Wrote ${output}.`)],
      advice: flags.includeContent ? [] : ['It omits prompts, answers and tool data. --include-content adds them.'],
    }
  })
}
