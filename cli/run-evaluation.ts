import { mkdir, rm } from 'node:fs/promises'
import { join } from 'node:path'
import { createEvalRunId, type EvalOptions } from '../evaluation/evaluate.ts'
import { evaluateGate, type GateResult } from '../evaluation/gate.ts'
import { isConclusive } from '../evaluation/record.ts'
import type { EvalReport } from '../evaluation/report.ts'
import { REPORT_FILES, type ReportFormat, renderEvalReport } from '../evaluation/reports/render.ts'
import { checkInput, evalRunId as evalRunIdSchema } from '../evaluation/schemas.ts'
import { FileEvalStore } from '../evaluation/stores/file-store.ts'
import { writeFileAtomically } from '../platform/files.ts'
import type { FermataOptions } from '../worker/config/config.ts'
import { Fermata } from '../worker/fermata.ts'
import { createInterruptSignal, type StopSignal } from './action.ts'
import { applyFlags } from './connection.ts'
import { createFileError, createUsageError, EXIT, type ExitCode } from './errors.ts'
import { type EvalModule, type Gate, readOptionalGate } from './files/eval-files.ts'
import type { ServerFlags } from './flags.ts'
import { isTextOutput, printNotice, type Report, toJson } from './terminal/output.ts'
import { formatCount, formatPlain } from './terminal/text.ts'
import { formatFailures, formatSummary, formatVerdict } from './views/evaluation.ts'

export interface ScoringFlags extends ServerFlags {
  concurrency?: number
  report?: ReportFormat[]
  meta?: Record<string, string>
  out: string
  gate?: string
  baseline?: string
  evalId?: string
  redoEffects?: boolean
}

const OUTPUT_FILES = { ...REPORT_FILES, verdict: 'verdict.json' }
const PROGRESS_INTERVAL_MS = 5000

/** Calls `evaluate` with the scorers of `modules`, and with a `Fermata` for `orchestrator` that connects on first use. */
export async function runEvaluation(
  flags: ScoringFlags,
  modules: EvalModule[],
  orchestrator: FermataOptions,
  evaluate: (options: EvalOptions, fermata: Fermata) => Promise<EvalReport>,
): Promise<Report> {
  const { out, concurrency, redoEffects, meta: metadata } = flags
  const gate = await readOptionalGate(flags)
  const evalRunId = checkInput(evalRunIdSchema, flags.evalId ?? createEvalRunId(), '--eval-id')
  const runnerModule = modules.findLast(({ fermata }) => fermata)
  if (runnerModule && (flags.address ?? flags.namespace ?? flags.taskQueue ?? flags.dataDir)) {
    throw createUsageError(
      `${runnerModule.path} makes its own connection, which flags cannot change. Set TEMPORAL_ADDRESS instead.`,
    )
  }
  await mkdir(out, { recursive: true }).catch((error) => {
    throw createFileError('write', out, error)
  })

  const fermata = new Fermata(applyFlags(flags, orchestrator))
  const signal = createInterruptSignal()
  try {
    printNotice(`To resume this evaluation without paying again, add: --eval-id ${evalRunId}`)
    const scorers = modules.flatMap((module) => module.scorers)
    const options = {
      evalRunId,
      concurrency,
      redoEffects,
      metadata,
      signal,
      scorers,
      onSample: createProgressPrinter(),
    }
    const store = new FileEvalStore(out)
    const report = await evaluate({ ...options, store, fermata: runnerModule?.fermata ?? fermata }, fermata)
    return await finishEvaluation(report, flags, gate, signal.reason)
  } finally {
    await Promise.all([fermata, ...modules.map((module) => module.fermata)].map((runner) => runner?.close?.()))
  }
}

function createProgressPrinter(): EvalOptions['onSample'] {
  let printedAt = Date.now()
  return ({ done, total }) => {
    if (Date.now() - printedAt < PROGRESS_INTERVAL_MS) return
    printedAt = Date.now()
    printNotice(`${done} of ${formatCount(total, 'sample')} done.`)
  }
}

/** Evaluates `gate` against `report`, writes the report files under `out`, and returns the command's output. */
async function finishEvaluation(
  report: EvalReport,
  { out, report: formats = ['json'] }: ScoringFlags,
  gate?: Gate,
  stopSignal?: StopSignal,
): Promise<Report> {
  const verdict = gate && evaluateGate(report, gate.policy, gate.baseline)
  const contents = new Map<string, string>(formats.map((format) => [format, renderEvalReport(report, format, verdict)]))
  if (verdict) contents.set('verdict', toJson(verdict))
  const files = await writeReportFiles(join(out, report.evalRunId), contents)

  const { records, ...summary } = report
  const findings = [...formatFailures(records), ...(verdict ? formatVerdict(verdict) : [])]
  const resumeAdvice = `To resume, run the same command with --eval-id ${report.evalRunId}`
  const exitCode = getExitCode(report, verdict, stopSignal)
  return {
    json: { ...summary, verdict, files },
    lines: [
      ...formatSummary(report),
      '',
      ...findings,
      ...Object.values(files).map((path) => formatPlain(`Wrote ${path}`)),
    ],
    // Without text output, as in CI, repeat `findings` on stderr so that they appear in the log.
    advice: [...(isTextOutput() ? [] : findings), ...(exitCode > EXIT.failed ? [resumeAdvice] : [])],
    exitCode,
  }
}

function getExitCode({ aborted, records }: EvalReport, verdict?: GateResult, stopSignal?: StopSignal): ExitCode {
  if (aborted && stopSignal) return EXIT[stopSignal]
  if (records.some(({ run }) => run?.status === 'suspended')) return EXIT.suspended
  return verdict?.pass === false || !records.some(isConclusive) ? EXIT.failed : EXIT.ok
}

/** Also deletes report files that are not in `contents`: a stale one would contradict the others. */
async function writeReportFiles(directory: string, contents: Map<string, string>): Promise<Record<string, string>> {
  const paths: Record<string, string> = {}
  try {
    for (const [kind, name] of Object.entries(OUTPUT_FILES)) {
      const [path, text] = [join(directory, name), contents.get(kind)]
      await (text ? writeFileAtomically(path, text) : rm(path, { force: true }))
      if (text) paths[kind] = path
    }
  } catch (error) {
    throw createFileError('write', directory, error)
  }
  return paths
}
