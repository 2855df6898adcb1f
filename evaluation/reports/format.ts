import type { EvalRecord, Spending } from '../record.ts'
import type { EvalReport, Statistics } from '../report.ts'
import { METRICS } from '../schemas.ts'

export const STATISTICS_HEADING = ['Scorer', 'Tag', 'Scored', 'Errors', 'N/A', ...METRICS]

/** One row for each scorer, followed by one for each of its tags. */
export function buildStatisticsRows({ aggregates }: Pick<EvalReport, 'aggregates'>): string[][] {
  const formatCells = (statistics: Statistics): string[] => [
    String(statistics.scored),
    String(statistics.errors),
    String(statistics.notApplicable ?? 0),
    ...METRICS.map((metric) => statistics[metric]?.toFixed(3) ?? '-'),
  ]
  return aggregates.flatMap(({ scorer, byTag, ...overall }) => [
    [`${scorer.name} (${scorer.version})`, '', ...formatCells(overall)],
    ...byTag.map((tagged) => ['', tagged.tag, ...formatCells(tagged)]),
  ])
}

export function hasFailed({ pass, error }: EvalRecord): boolean {
  return pass === false || error !== undefined
}

export function formatSampleName({ caseId, repeat }: EvalRecord): string {
  return repeat === 1 ? caseId : `${caseId} (repeat ${repeat})`
}

export function formatFinding({ score, reason, error }: EvalRecord): string {
  if (error) return `${error.code}: ${error.message}`
  return [score !== undefined && `Scored ${Number(score.toFixed(3))}.`, reason].filter(Boolean).join(' ')
}

export function formatSpending({ tokens, cost }: Spending): string {
  const tokenText = `${tokens.input_tokens} tokens in, ${tokens.output_tokens} out`
  return cost === undefined ? tokenText : `${tokenText}, cost ${Number(cost.toPrecision(4))}`
}

/** Escapes characters that XML forbids, or that a terminal or a browser would interpret. */
export function toPrintable(text: string): string {
  return text.replace(/(?![\n\t])[\p{Cc}\p{Cs}\p{Bidi_Control}\ufffe\uffff]/gu, (unit) => {
    return `\\u${unit.charCodeAt(0).toString(16).padStart(4, '0')}`
  })
}
