import type { Command } from 'commander'
import type { TraceRecord } from '../../client/trace/records.ts'
import { toSingleLine } from '../../common/util/text.ts'
import { createAction } from '../action.ts'
import type { ServerFlags } from '../flags.ts'
import { withRunSource } from '../run-source.ts'
import { isTextOutput, type Report } from '../terminal/output.ts'
import { formatSeconds, formatTable } from '../terminal/text.ts'

export function addTraceCommand(program: Command): void {
  program
    .command('trace <run-or-file>')
    .description("print a run's trace")
    .option('--capture', 'include prompts, replies and tool calls, redacted')
    .action(createAction(showTrace))
}

async function showTrace(runOrFile: string, flags: ServerFlags & { capture?: boolean }): Promise<Report> {
  const { buildTraceRecords } = await import('../../client/trace/records.ts')
  const { capture } = flags
  const records = await withRunSource(runOrFile, flags, (source) => buildTraceRecords(source, { capture }))
  // The table cannot display captured content, so `--capture` always prints JSON.
  return { json: { records }, lines: isTextOutput() && !capture ? formatSpanTree(records) : undefined }
}

/** Formats `records` as a table with one row per span, indented under its parent span. */
function formatSpanTree(records: TraceRecord[]): string[] {
  const starts = records.filter((record) => record.type === 'span_start')
  const ends = new Map(records.flatMap((record) => (record.type === 'span_end' ? [[record.spanId, record]] : [])))
  const children = Map.groupBy(starts, ({ parentSpanId }) => parentSpanId)

  const startTime = starts[0]?.at ?? 0
  const buildRows = (parentId: string | undefined, indent: string): string[][] =>
    (children.get(parentId) ?? []).flatMap(({ spanId, name, at }) => {
      const end = ends.get(spanId)
      const row = [
        indent + toSingleLine(name, 48),
        end?.status.code ?? 'open',
        formatSeconds(at - startTime),
        end ? formatSeconds(end.at - at) : '',
      ]
      return [row, ...buildRows(spanId, `${indent}  `)]
    })
  return formatTable([['SPAN', 'STATUS', 'START', 'DURATION'], ...buildRows(undefined, '')])
}
