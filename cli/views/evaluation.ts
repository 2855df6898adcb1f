import { toSingleLine } from '../../common/util/text.ts'
import type { GateResult } from '../../evaluation/gate.ts'
import type { EvalRecord } from '../../evaluation/record.ts'
import type { EvalReport } from '../../evaluation/report.ts'
import {
  buildStatisticsRows,
  formatFinding,
  formatSampleName,
  formatSpending,
  hasFailed,
  STATISTICS_HEADING,
} from '../../evaluation/reports/format.ts'
import { color, formatCount, formatMarked, formatSeconds, formatTable } from '../terminal/text.ts'

const MAX_LISTED_FAILURES = 10

export function formatSummary(report: EvalReport): string[] {
  const { set, totals, durationMs } = report
  const counts = `${formatCount(totals.samples, 'sample')}, ${formatCount(totals.targetErrors, 'target error')}`
  return [
    formatMarked(color.bold('Set'), `${set.name}, version ${set.version}: ${counts}, in ${formatSeconds(durationMs)}`),
    color.dim(`Target: ${formatSpending(totals.targets)}. Judges: ${formatSpending(totals.judges)}.`),
    '',
    ...formatTable([STATISTICS_HEADING, ...buildStatisticsRows(report)]),
  ]
}

export function formatFailures(records: EvalRecord[]): string[] {
  const failed = records.filter(hasFailed)
  const lines = failed.slice(0, MAX_LISTED_FAILURES).map((record) => {
    const finding = toSingleLine(formatFinding(record), 300)
    return formatMarked(color.red('✗'), `${formatSampleName(record)}, ${record.scorer.name}: ${finding}`)
  })
  return failed.length > lines.length ? [...lines, `The report has ${failed.length - lines.length} more.`] : lines
}

export function formatVerdict({ pass, failures, warnings }: GateResult): string[] {
  return [
    pass ? color.green('The gate passed.') : color.red('The gate failed.'),
    ...failures.map(({ message }) => formatMarked(color.red('✗'), message)),
    ...warnings.map((warning) => formatMarked(color.yellow('!'), warning)),
  ]
}
