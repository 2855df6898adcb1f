import { escapeMarkdownLine } from '../../common/util/text.ts'
import type { GateResult } from '../gate.ts'
import type { EvalReport } from '../report.ts'
import {
  buildStatisticsRows,
  formatFinding,
  formatSampleName,
  formatSpending,
  hasFailed,
  STATISTICS_HEADING,
  toPrintable,
} from './format.ts'

/** Maximum number of failure rows, because pull request comments and CI job summaries have size limits. */
const MAX_FAILURES = 100

export function renderMarkdownReport(report: EvalReport, gate?: GateResult): string {
  const { set, totals } = report
  const summaryRows = [
    ['Evaluation', report.evalRunId],
    ['Started', report.startedAt],
    ['Samples', String(totals.samples)],
    ['Target errors', String(totals.targetErrors)],
    ['Spent by the target', formatSpending(totals.targets)],
    ['Spent by judges', formatSpending(totals.judges)],
    ...Object.entries(report.metadata).map(([key, value]) => [key, String(value)]),
  ]
  const sections = [
    `# ${escapeText(set.name)}, version ${escapeText(set.version)}`,
    report.aborted && '**The evaluation was stopped before its end.**',
    gate && renderGateSection(gate),
    `## Scores\n\n${renderTable(STATISTICS_HEADING, buildStatisticsRows(report))}`,
    renderFailureSection(report),
    `## Totals\n\n${renderTable(['Item', 'Value'], summaryRows)}`,
  ]
  return `${sections.filter(Boolean).join('\n\n')}\n`
}

function renderGateSection({ pass, failures, warnings }: GateResult): string {
  const items = [
    ...failures.map(({ message }) => `- Failure: ${escapeText(message)}`),
    ...warnings.map((warning) => `- Warning: ${escapeText(warning)}`),
  ]
  return `## The gate ${pass ? 'passed' : 'failed'}\n\n${items.join('\n')}`.trimEnd()
}

function renderFailureSection({ records }: EvalReport): string {
  const failed = records.filter(hasFailed)
  if (failed.length === 0) return ''
  const rows = failed
    .slice(0, MAX_FAILURES)
    .map((record) => [formatSampleName(record), record.scorer.name, formatFinding(record), record.run?.runId ?? ''])
  const overflowNote = failed.length > rows.length ? `\n\nThe JSON report has ${failed.length - rows.length} more.` : ''
  return `## Failures\n\n${renderTable(['Case', 'Scorer', 'Finding', 'Run'], rows)}${overflowNote}`
}

function renderTable(heading: string[], rows: string[][]): string {
  const lines = [heading, heading.map(() => '---'), ...rows.map((row) => row.map(escapeText))]
  return lines.map((cells) => `| ${cells.join(' | ')} |`).join('\n')
}

/** Escapes `given` for Markdown, and also for GitHub's autolinks, @-mentions and `$` math expressions. */
function escapeText(text: string): string {
  return toPrintable(escapeMarkdownLine(text, 400)).replace(/[$@]|:(?=\/\/)|(?<=www)\./gi, '\\$&')
}
