import { NO_USAGE } from '../common/conversation/messages.ts'
import { groupBy, groupByEach } from '../common/util/group-by.ts'
import { hashJson } from '../common/util/hash.ts'
import type { EvalMetadata, EvalSet } from './eval-set.ts'
import { addSpending, type EvalRecord, type Spending } from './record.ts'
import { TARGET_SCORER_NAME } from './scorer.ts'

export interface SetIdentity {
  name: string
  version: string
  /** Hash of the evaluated cases, so that a gate detects an edit or a tag filter that `version` does not reflect. */
  hash?: string
}

/** The metrics exclude errors and not-applicable samples. A metric is absent if no record contributes to it. */
export interface Statistics {
  scored: number
  errors: number
  /** Absent when it is zero. */
  notApplicable?: number
  avg?: number
  p50?: number
  p95?: number
  min?: number
  /** Fraction of the scores that define `pass` for which it is `true`. */
  passRate?: number
}

export interface Aggregate extends Statistics {
  scorer: EvalRecord['scorer']
  byTag: (Statistics & { tag: string })[]
}

export interface EvalReport {
  schemaVersion: 1
  evalRunId: string
  set: SetIdentity
  metadata: EvalMetadata
  startedAt: string
  durationMs: number
  /** Whether the evaluation was aborted before every sample was scored. */
  aborted: boolean
  totals: { samples: number; targetErrors: number; targets: Spending; judges: Spending }
  aggregates: Aggregate[]
  records: EvalRecord[]
}

interface ReportOptions {
  evalRunId?: string
  set?: SetIdentity
  /** The scorers to aggregate. Default: every scorer that appears in the records. */
  scorers?: readonly EvalRecord['scorer'][]
  metadata?: EvalMetadata
  startedAt?: Date
  aborted?: boolean
}

export const RECORDED_RUNS: SetIdentity = { name: 'recorded runs', version: '1' }

export function buildSetIdentity({ name, version, cases }: EvalSet): SetIdentity {
  const hashes = cases.map(({ id, input, expected, tags }) => hashJson([id, input, expected, tags?.toSorted()]))
  return { name, version, hash: hashJson(hashes.sort()) }
}

/** Aggregates `records`, such as the stored scores of production runs, into a report. */
export function buildEvalReport(records: EvalRecord[], options: ReportOptions = {}): EvalReport {
  const { set = RECORDED_RUNS, metadata = {}, startedAt = new Date(), aborted = false } = options
  const getScorerKey = ({ name, version }: EvalRecord['scorer']): string => JSON.stringify([name, version])
  const byScorer = groupByEach(records, ({ scorer }) =>
    scorer.name === TARGET_SCORER_NAME ? [] : [getScorerKey(scorer)],
  )
  const scorers = options.scorers ?? [...byScorer.values()].map(([first]) => first.scorer)
  return {
    schemaVersion: 1,
    evalRunId: options.evalRunId ?? records[0]?.evalRunId ?? 'none',
    set,
    metadata,
    startedAt: startedAt.toISOString(),
    durationMs: Date.now() - startedAt.getTime(),
    aborted,
    totals: buildTotals(records),
    aggregates: scorers.map((scorer) => buildAggregate(scorer, byScorer.get(getScorerKey(scorer)) ?? [])),
    records,
  }
}

function buildTotals(records: EvalRecord[]): EvalReport['totals'] {
  const attempted = records.filter(({ status }) => status !== 'skipped')
  const samples = groupBy(attempted, ({ evalRunId, caseId, repeat }) => `${evalRunId} ${repeat} ${caseId}`)
  const sumSpending = (spendings: Spending[]): Spending => spendings.reduce(addSpending, { tokens: NO_USAGE })
  return {
    samples: samples.size,
    targetErrors: records.filter(({ status }) => status === 'target_error').length,
    targets: sumSpending([...samples.values()].flatMap(([first]) => first.run ?? [])),
    judges: sumSpending(records.flatMap(({ judging }) => judging ?? [])),
  }
}

function buildAggregate({ name, version }: EvalRecord['scorer'], records: EvalRecord[]): Aggregate {
  const byTag = [...groupByEach(records, ({ tags }) => tags)].map(([tag, tagged]) => ({
    tag,
    ...buildStatistics(tagged),
  }))
  return {
    scorer: { name, version },
    ...buildStatistics(records),
    byTag: byTag.sort((a, b) => (a.tag < b.tag ? -1 : 1)),
  }
}

function buildStatistics(records: EvalRecord[]): Statistics {
  const scores = records.flatMap(({ score }) => score ?? []).sort((a, b) => a - b)
  const passes = records.flatMap(({ pass }) => pass ?? [])
  const countStatus = (expected: EvalRecord['status']): number =>
    records.filter(({ status }) => status === expected).length
  const notApplicable = countStatus('not_applicable')
  const counts = {
    scored: scores.length,
    errors: countStatus('scorer_error'),
    ...(notApplicable > 0 && { notApplicable }),
  }
  if (scores.length === 0) return counts
  const getPercentile = (percent: number): number | undefined => scores[Math.ceil((percent * scores.length) / 100) - 1]
  return {
    ...counts,
    avg: computeMean(scores),
    p50: getPercentile(50),
    p95: getPercentile(95),
    min: scores[0],
    ...(passes.length > 0 && { passRate: computeMean(passes.map(Number)) }),
  }
}

export function computeMean(numbers: number[]): number {
  return numbers.reduce((sum, value) => sum + value, 0) / numbers.length
}
