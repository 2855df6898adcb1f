import { FermataError, toErrorInfo } from '../common/util/errors.ts'
import { isRecord } from '../common/util/fields.ts'
import { hashJson } from '../common/util/hash.ts'
import { redact } from '../common/util/redact.ts'
import { truncate } from '../common/util/text.ts'
import { buildSpans } from '../history/views/spans/run-spans.ts'
import { runWithTimeout } from '../platform/timeouts.ts'
import type { EvalCase, EvalMetadata } from './eval-set.ts'
import { JudgeClient } from './judge-client.ts'
import { type EvalRecord, isConclusive } from './record.ts'
import type { AgentRunner } from './runner.ts'
import { checkInput } from './schemas.ts'
import {
  type Judge,
  notApplicableSchema,
  type Score,
  type Scorer,
  type ScorerContext,
  type ScorerResult,
  scoreSchema,
  TARGET_SCORER_NAME,
} from './scorer.ts'
import type { EvalStore } from './stores/store.ts'
import type { Subject } from './subject.ts'
import { toText } from './targets.ts'

export const PAYLOAD_MODES = ['none', 'redacted', 'full'] as const

export interface Evaluation {
  evalRunId: string
  scorers: readonly Scorer[]
  fermata?: AgentRunner<Judge>
  store?: EvalStore
  metadata?: EvalMetadata
  storePayloads?: (typeof PAYLOAD_MODES)[number]
  redoEffects?: boolean
  signal: AbortSignal
}

export interface Sample {
  evalCase: EvalCase
  repeat: number
  /** The target's version or the scored run's id. Record ids include it, so scores are not reused across origins. */
  origin?: string
  getSubject(): Promise<Subject>
}

const MAX_TEXT_CHARS = 8192

/** Computes and stores the missing scores of `sample`, and returns all its records. Throws on abort or store error. */
export async function scoreSample(evaluation: Evaluation, sample: Sample): Promise<EvalRecord[]> {
  const { evalRunId, scorers, store, signal } = evaluation
  const recorder = new SampleRecorder(evaluation, sample)
  const targetId = recorder.getId({ name: TARGET_SCORER_NAME })
  const ids = scorers.map((scorer) => recorder.getId(scorer))
  const stored = (await store?.query({ evalRunId, ids: [...ids, targetId] })) ?? []
  const reusedRecords = ids.map((id) => stored.find((record) => record.id === id && isConclusive(record)))
  if (reusedRecords.every((record) => record !== undefined)) return reusedRecords

  signal.throwIfAborted()
  // An abort does not cancel the target. A resumed evaluation joins the run that continues.
  const subject = await runWithTimeout(() => sample.getSubject(), { signal }).catch(
    (error): Subject => ({ output: undefined, error: error ?? new Error('The target threw nothing.') }),
  )
  if (subject.error) {
    const error = recorder.getError(subject.error, 'TARGET_FAILED')
    return [await recorder.save({ name: TARGET_SCORER_NAME }, subject, { status: 'target_error', error })]
  }
  if (stored.some(({ id }) => id === targetId)) await store?.delete({ evalRunId, ids: [targetId] })

  const records: EvalRecord[] = []
  for (const [index, scorer] of scorers.entries())
    records.push(reusedRecords[index] ?? (await recorder.score(scorer, subject)))
  return records
}

/** Builds and stores the records of one sample. */
class SampleRecorder {
  private readonly evaluation: Evaluation
  private readonly sample: Omit<Sample, 'subject'>
  private readonly key: string
  private startedAt = performance.now()

  constructor(evaluation: Evaluation, sample: Omit<Sample, 'subject'>) {
    this.evaluation = evaluation
    this.sample = sample
    this.key = hashJson([evaluation.evalRunId, sample.evalCase, sample.repeat, sample.origin])
  }

  getId({ name, version }: EvalRecord['scorer']): string {
    return hashJson([this.key, name, version]).slice(0, 32)
  }

  async score(scorer: Scorer, subject: Subject): Promise<EvalRecord> {
    if (subject.skipped) return this.save(scorer, subject, { status: 'skipped', reason: subject.skipped })
    const { evalRunId, fermata, redoEffects, signal } = this.evaluation
    const judging = new JudgeClient(fermata, scorer, { evalRunId, id: this.getId(scorer) }, redoEffects)
    const { output, result, source } = subject
    this.startedAt = performance.now()
    const outcome = await scoreWithTimeout(scorer, {
      evalCase: this.sample.evalCase,
      output,
      result,
      source,
      signal,
      metadata: this.getMetadata(subject),
      trace: async (options = { capture: true }) => (source ? buildSpans(source, options) : []),
      ask: (judge, prompt) => judging.ask(judge, prompt),
    }).then(
      (result) => {
        const reason = result.reason && this.formatForStorage(result.reason)
        if ('applicable' in result) return { status: 'not_applicable', reason } as const
        return { status: 'scored', ...this.redactValue(result), reason } as const
      },
      (error) => ({ status: 'scorer_error', error: this.getError(error, 'SCORER_FAILED') }) as const,
    )
    return this.save(scorer, subject, { ...outcome, judging: judging.usage })
  }

  async save(
    { name, version }: EvalRecord['scorer'],
    subject: Subject,
    outcome: Pick<EvalRecord, 'status' | 'error' | 'judging' | keyof Score>,
  ): Promise<EvalRecord> {
    const { evalRunId, store, signal } = this.evaluation
    // Do not record a failure that was caused by aborting the evaluation.
    signal.throwIfAborted()
    const { evalCase, repeat } = this.sample
    const { result } = subject
    const record: EvalRecord = {
      id: this.getId({ name, version }),
      evalRunId,
      caseId: evalCase.id,
      repeat,
      tags: [...new Set(evalCase.tags)],
      scorer: { name, version },
      ...outcome,
      run: result && {
        runId: result.identity.runId,
        status: result.status.code,
        tokens: result.totalTokenUsage,
        cost: result.totalCost,
      },
      metadata: this.redactValue(this.getMetadata(subject)),
      payload: this.getPayload(subject),
      createdAt: new Date().toISOString(),
      durationMs: Math.round(performance.now() - this.startedAt),
    }
    await store?.append([record])
    return record
  }

  getError(error: unknown, fallbackCode: string): EvalRecord['error'] {
    const { code, message } = toErrorInfo(error, fallbackCode, {})
    return { code, message: this.formatForStorage(message) }
  }

  private getMetadata({ metadata }: Subject): EvalMetadata {
    return { ...this.sample.evalCase.metadata, ...this.evaluation.metadata, ...metadata }
  }

  private getPayload({ output }: Subject): EvalRecord['payload'] {
    if ((this.evaluation.storePayloads ?? 'none') === 'none') return undefined
    const { input, expected } = this.sample.evalCase
    const payload = { input: this.formatForStorage(input), output: this.formatForStorage(output) }
    return expected === undefined ? payload : { ...payload, expected: this.formatForStorage(expected) }
  }

  private formatForStorage(value: unknown): string {
    return truncate(toText(this.redactValue(value)), MAX_TEXT_CHARS)
  }

  private redactValue<Value>(value: Value): Value {
    return this.evaluation.storePayloads === 'full' ? value : redact(value)
  }
}

async function scoreWithTimeout(scorer: Scorer, context: ScorerContext): Promise<ScorerResult> {
  const { name, timeoutMs } = scorer
  const score = await runWithTimeout((signal) => scorer.score({ ...context, signal }), {
    timeoutMs,
    signal: context.signal,
    createTimeoutError: () =>
      new FermataError('SCORER_TIMEOUT', `The scorer "${name}" exceeded its timeoutMs of ${timeoutMs}.`),
  })
  if (isRecord(score) && score.applicable === false)
    return checkInput(notApplicableSchema, score, `The result of "${name}"`)
  // Round-trip through JSON, so that a non-serializable score fails here and not when the report is written.
  return JSON.parse(JSON.stringify(checkInput(scoreSchema, score, `The score of "${name}"`)))
}
