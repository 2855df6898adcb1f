import { z } from 'zod'
import type { GateResult } from '../gate.ts'
import type { EvalReport } from '../report.ts'
import { checkInput } from '../schemas.ts'
import { renderJunitReport } from './junit.ts'
import { renderMarkdownReport } from './markdown.ts'

export const REPORT_FILES = { json: 'report.json', markdown: 'report.md', junit: 'report.junit.xml' } as const
export type ReportFormat = keyof typeof REPORT_FILES

/** `json` is the complete report. `markdown` and `junit` also include the result `gate`, if given. */
export function renderEvalReport(report: EvalReport, format: ReportFormat, gate?: GateResult): string {
  checkInput(z.enum(Object.keys(REPORT_FILES)), format, 'The format')
  if (format === 'junit') return renderJunitReport(report, gate)
  return format === 'markdown' ? renderMarkdownReport(report, gate) : `${JSON.stringify(report, undefined, 2)}\n`
}
