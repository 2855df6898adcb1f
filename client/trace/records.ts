import { redact } from '../../common/util/redact.ts'
import type { RunSource } from '../../history/views/run-source.ts'
import { buildSpans, flatMapInBatches, type TraceOptions } from '../../history/views/spans/run-spans.ts'
import type { Attributes, Span, SpanEvent } from '../../history/views/spans/span.ts'

interface RecordHead extends Pick<Span, 'traceId' | 'spanId'> {
  schemaVersion: 1
  /** Deterministic, so a store can use it to deduplicate records. */
  recordId: string
  /** 1-based, in chronological order. */
  sequence: number
  at: number
  runId: string
  resource: Attributes
}

type RecordBody =
  | ({ type: 'span_start' } & Pick<Span, 'parentSpanId' | 'kind' | 'name'>)
  | ({ type: 'span_event' } & SpanEvent)
  /** Contains the whole span, so a consumer may ignore `span_start` and `span_event`. */
  | ({ type: 'span_end' } & Span)

export type TraceRecord = RecordHead & RecordBody

export interface TraceSink {
  /** Receives the whole trace of an ended run. Retried if it throws or its worker crashes. */
  export(records: TraceRecord[], context: { signal: AbortSignal }): unknown
}

/** A span that has not ended has no end record. */
export async function buildTraceRecords(
  source: Pick<RunSource, 'projection' | 'payloadStore'>,
  options: TraceOptions & { resource?: Attributes } = {},
): Promise<TraceRecord[]> {
  const { runId } = source.projection
  const resource = redact(options.resource ?? {})
  const spans = await buildSpans(source, options)
  const buildRecord = ({ traceId, spanId }: Span, suffix: string, at: number, body: RecordBody): TraceRecord => {
    const recordId = `${traceId}-${spanId}-${suffix}`
    return { schemaVersion: 1, recordId, sequence: 0, at, runId, traceId, spanId, ...body, resource }
  }

  // The sort is stable, so within one millisecond a parent starts before its children and ends after them.
  const records = [
    ...(await flatMapInBatches(spans, (span) => {
      const { parentSpanId, kind, name } = span
      return buildRecord(span, 'start', span.startedAt, { type: 'span_start', parentSpanId, kind, name })
    })),
    ...spans.flatMap((span) =>
      span.events.map((event, index) =>
        buildRecord(span, `event-${index + 1}`, event.at, { type: 'span_event', ...event }),
      ),
    ),
    ...(await flatMapInBatches(spans.toReversed(), (span) =>
      span.endedAt === undefined ? [] : buildRecord(span, 'end', span.endedAt, { type: 'span_end', ...span }),
    )),
  ].sort((a, b) => a.at - b.at)
  for (const [index, record] of records.entries()) record.sequence = index + 1
  return records
}
