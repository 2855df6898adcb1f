import { z } from 'zod'
import { formatNames } from '../common/util/text.ts'
import type { Aggregate, EvalReport, SetIdentity, Statistics } from './report.ts'
import { checkInput, fraction, gatePolicySchema } from './schemas.ts'

export type GatePolicy = z.input<typeof gatePolicySchema>
type Threshold = GatePolicy['thresholds'][number]

export interface GateFailure extends Partial<Pick<Threshold, 'scorer' | 'metric' | 'tag'>> {
  kind: 'threshold' | 'regression' | 'missing' | 'scorer_errors' | 'target_errors' | 'set_mismatch' | 'incomplete'
  message: string
  actual?: number
  limit?: number
}

export interface GateResult {
  pass: boolean
  failures: GateFailure[]
  warnings: string[]
}

/** The report fields that a gate reads. A baseline can therefore be stored without its `records`. */
export type ReportSummary = Pick<EvalReport, 'schemaVersion' | 'set' | 'aborted' | 'aggregates'> & {
  totals: Pick<EvalReport['totals'], 'samples' | 'targetErrors'>
}

type Findings = Omit<GateResult, 'pass'>

const count = z.int().min(0)
const statistics = z
  .object({ avg: fraction, p50: fraction, p95: fraction, min: fraction, passRate: fraction })
  .partial()
  .extend({ scored: count, errors: count, notApplicable: count.optional() })
const summarySchema = z.object({
  schemaVersion: z.literal(1),
  set: z.object({ name: z.string(), version: z.string(), hash: z.string().optional() }),
  aborted: z.boolean(),
  totals: z.object({ samples: count, targetErrors: count }),
  aggregates: z.array(
    statistics.extend({
      scorer: z.object({ name: z.string(), version: z.string().optional() }),
      byTag: z.array(statistics.extend({ tag: z.string() })),
    }),
  ),
})

/** Tolerance for floating-point error: the computed mean of ten scores of 0.8 is less than 0.8. */
const EPSILON = 1e-9

export function checkGatePolicy(policy: unknown): GatePolicy {
  return checkInput(gatePolicySchema, policy, 'The gate')
}

export function checkReport(report: unknown, subject = 'The report'): ReportSummary {
  return checkInput(summarySchema, report, subject)
}

/** Checks `report` against `policy`. A missing metric is a failure, so that a gate cannot pass without data. */
export function evaluateGate(report: ReportSummary, policy: GatePolicy, baseline?: ReportSummary): GateResult {
  checkReport(report)
  checkGatePolicy(policy)
  const { failures, warnings } = baseline
    ? compareWithBaseline(report, policy, checkReport(baseline, 'The baseline'))
    : { failures: [], warnings: policy.baseline ? ['No baseline was given, so regressions were not checked.'] : [] }
  const allFailures = [
    ...listHealthFailures(report, policy),
    ...policy.thresholds.flatMap((threshold) => listThresholdFailures(report, threshold)),
    ...failures,
  ]
  if (allFailures.length === 0 && report.aggregates.every(({ scored }) => scored === 0))
    allFailures.push({ kind: 'missing', message: 'The report has no scores, so the gate measured nothing.' })
  return { pass: allFailures.length === 0, failures: allFailures, warnings: [...new Set(warnings)] }
}

function listHealthFailures({ aborted, totals, aggregates }: ReportSummary, policy: GatePolicy): GateFailure[] {
  if (aborted) return [{ kind: 'incomplete', message: 'The evaluation was stopped before its end. Resume it.' }]
  if (totals.samples === 0) return [{ kind: 'incomplete', message: 'The report has no samples.' }]
  const { maxScorerErrorRate = 0.1, maxTargetErrorRate = 0 } = policy
  const checkErrorRate = (
    subject: string,
    errors: number,
    total: number,
    limit: number,
    fields: Omit<GateFailure, 'message'>,
  ) => {
    const message = `${subject} failed on ${errors} of ${total} samples, and the limit is a share of ${limit}.`
    return errors > 0 && errors / total > limit + EPSILON ? [{ ...fields, actual: errors / total, limit, message }] : []
  }
  return [
    ...checkErrorRate('The target', totals.targetErrors, totals.samples, maxTargetErrorRate, { kind: 'target_errors' }),
    ...aggregates.flatMap(({ scorer: { name }, errors, scored, notApplicable = 0 }) =>
      checkErrorRate(`The scorer "${name}"`, errors, errors + scored + notApplicable, maxScorerErrorRate, {
        kind: 'scorer_errors',
        scorer: name,
      }),
    ),
  ]
}

function listThresholdFailures(report: ReportSummary, threshold: Threshold): GateFailure[] {
  const { min = 0, max = 1, ...fields } = threshold
  const actual = getMetric(report, threshold)
  if (actual === undefined) {
    const names = formatNames(report.aggregates.map(({ scorer }) => scorer.name)) || 'none'
    const { notApplicable } = getStatistics(report, threshold) ?? {}
    const cause = notApplicable ? ` The scorer was not applicable to ${notApplicable} of the samples.` : ''
    const hint = findAggregate(report, threshold) ? cause : ` Its scorers are: ${names}.`
    return [{ kind: 'missing', ...fields, message: `The report has no ${formatMetricName(threshold)}.${hint}` }]
  }
  if (actual >= min - EPSILON && actual <= max + EPSILON) return []
  const [limit, comparison] = actual < min ? [min, 'below the minimum'] : [max, 'above the maximum']
  const message = `The ${formatMetricName(threshold)} is ${roundMetric(actual)}, ${comparison} of ${limit}.`
  return [{ kind: 'threshold', ...fields, actual, limit, message }]
}

function compareWithBaseline(report: ReportSummary, policy: GatePolicy, baseline: ReportSummary): Findings {
  const { maxRegression = 0, perScorer = {}, allowSetMismatch } = policy.baseline ?? {}
  if (baseline.aborted) {
    return { failures: [{ kind: 'incomplete', message: 'The baseline was stopped before its end.' }], warnings: [] }
  }
  const mismatch = describeSetMismatch(report.set, baseline.set)
  if (mismatch && !allowSetMismatch) {
    const message = `${mismatch} Make a new baseline, or set baseline.allowSetMismatch.`
    return { failures: [{ kind: 'set_mismatch', message }], warnings: [] }
  }

  const findings: Findings = { failures: [], warnings: mismatch ? [mismatch] : [] }
  const regressionLimits = new Map(Object.entries(perScorer))
  for (const threshold of policy.thresholds) {
    const { scorer, metric, tag } = threshold
    const [current, previous] = [report, baseline].map((summary) => getMetric(summary, threshold))
    const [version, baselineVersion] = [report, baseline].map(
      (summary) => findAggregate(summary, threshold)?.scorer.version,
    )
    const limit = regressionLimits.get(scorer) ?? maxRegression
    if (current === undefined) continue
    if (previous === undefined) {
      findings.warnings.push(`The baseline has no ${formatMetricName(threshold)}, so it was not compared.`)
    } else if (version !== baselineVersion) {
      findings.warnings.push(`"${scorer}" went from version ${baselineVersion} to ${version}, so it was not compared.`)
    } else if (previous - current > limit + EPSILON) {
      const message = `The ${formatMetricName(threshold)} fell from ${roundMetric(previous)} to ${roundMetric(current)}, by more than ${limit}.`
      findings.failures.push({ kind: 'regression', scorer, metric, tag, actual: previous - current, limit, message })
    }
  }
  return findings
}

function describeSetMismatch(set: SetIdentity, baselineSet: SetIdentity): string | undefined {
  const [current, previous] = [set, baselineSet].map(({ name, version }) => `"${name}" version ${version}`)
  if (current !== previous) return `The report is of ${current}, and the baseline of ${previous}.`
  return set.hash === baselineSet.hash ? undefined : `The report and the baseline hold different cases of ${current}.`
}

/** Returns the last aggregate of `threshold.scorer`. Stored records may span several versions of one scorer. */
function findAggregate({ aggregates }: ReportSummary, threshold: Threshold): Aggregate | undefined {
  return aggregates.findLast(({ scorer }) => scorer.name === threshold.scorer)
}

function getStatistics(report: ReportSummary, threshold: Threshold): Statistics | undefined {
  const aggregate = findAggregate(report, threshold)
  return threshold.tag === undefined ? aggregate : aggregate?.byTag.find(({ tag }) => tag === threshold.tag)
}

function getMetric(report: ReportSummary, threshold: Threshold): number | undefined {
  return getStatistics(report, threshold)?.[threshold.metric]
}

function formatMetricName({ scorer, metric, tag }: Threshold): string {
  return `${metric} of "${scorer}"${tag === undefined ? '' : ` on the tag "${tag}"`}`
}

function roundMetric(value: number): number {
  return Number(value.toFixed(6))
}
