import { randomBytes } from 'node:crypto'
import { createRequire } from 'node:module'
import { setImmediate as nextTurn } from 'node:timers/promises'
import type * as Otel from '@opentelemetry/api'
import { FermataError, getErrorMessage } from '../../common/util/errors.ts'
import type { Span, SpanStatus } from '../../history/views/spans/span.ts'
import type { TraceRecord, TraceSink } from './records.ts'

/** Structurally typed, so that these declarations compile without the optional `@opentelemetry/api` package. */
export interface OtelSinkOptions {
  /** Preferred over `tracer`, because the sink can flush it after each batch. The application must shut it down. */
  tracerProvider?: { getTracer(name: string): unknown; forceFlush?(): Promise<unknown> }
  tracer?: { startSpan(name: string): unknown }
}

type EndRecord = Extract<TraceRecord, { type: 'span_end' }>

/** The SDK's batch span processor drops spans when its queue of 2,048 is full. */
const SPANS_PER_FLUSH = 512
const ERRORS = new Set<SpanStatus['code']>(['error', 'timeout', 'budget_exhausted'])

let startingSpan: Span | undefined

/**
 * The `idGenerator` for a tracer provider, which is the only way to set span ids in the OpenTelemetry API. Returns
 * deterministic ids for a run's spans, and random ids for all other spans.
 */
export const otelIdGenerator = {
  generateTraceId: (): string => startingSpan?.traceId ?? randomBytes(16).toString('hex'),
  generateSpanId: (): string => startingSpan?.spanId ?? randomBytes(8).toString('hex'),
}

export function createOtelTraceSink(options: OtelSinkOptions): TraceSink {
  const { tracerProvider } = options ?? {}
  const tracer = (tracerProvider?.getTracer?.('fermata-agents') ?? options?.tracer) as Otel.Tracer | undefined
  if (typeof tracer?.startSpan !== 'function')
    throw new FermataError('INVALID_CONFIG', 'createOtelTraceSink needs { tracerProvider } or { tracer }.')
  const api = loadApi()

  return {
    async export(records, { signal }) {
      const ended = records.filter((record) => record.type === 'span_end')
      const getOtelSpan = createSpanStarter(api, tracer, ended)
      for (let from = 0; from < ended.length; from += SPANS_PER_FLUSH) {
        signal.throwIfAborted()
        for (const span of ended.slice(from, from + SPANS_PER_FLUSH)) endSpan(api, span, getOtelSpan)
        await tracerProvider?.forceFlush?.()
        await nextTurn()
      }
    },
  }
}

/** Returns a function that maps a span id to its OpenTelemetry span, started lazily after its parent. */
function createSpanStarter(
  api: typeof Otel,
  tracer: Otel.Tracer,
  ended: EndRecord[],
): (spanId: string | undefined) => Otel.Span | undefined {
  const records = new Map(ended.map((span) => [span.spanId, span]))
  const started = new Map<string, Otel.Span>()
  return function getOtelSpan(spanId = ''): Otel.Span | undefined {
    const span = records.get(spanId)
    if (!span || started.has(spanId)) return started.get(spanId)
    const parent = getOtelSpan(span.parentSpanId)
    const options: Otel.SpanOptions = {
      kind: span.kind === 'llm' ? api.SpanKind.CLIENT : api.SpanKind.INTERNAL,
      startTime: new Date(span.startedAt),
      attributes: {
        ...span.resource,
        ...span.attributes,
        'fermata.run.id': span.runId,
        'fermata.trace.id': span.traceId,
        'fermata.span.id': spanId,
        'fermata.span.kind': span.kind,
        'fermata.status': span.status.code,
      },
    }
    const context = parent ? api.trace.setSpan(api.ROOT_CONTEXT, parent) : api.ROOT_CONTEXT
    startingSpan = span
    try {
      started.set(spanId, tracer.startSpan(span.name, options, context))
    } finally {
      startingSpan = undefined
    }
    return started.get(spanId)
  }
}

function endSpan(api: typeof Otel, span: EndRecord, getOtelSpan: ReturnType<typeof createSpanStarter>): void {
  const otelSpan = getOtelSpan(span.spanId) as Otel.Span
  for (const { type, spanId } of span.links) {
    const context = getOtelSpan(spanId)?.spanContext()
    if (context) otelSpan.addLink({ context, attributes: { 'fermata.link.type': type } })
  }
  for (const { name, attributes, at } of span.events) otelSpan.addEvent(name, attributes, new Date(at))
  if (ERRORS.has(span.status.code)) otelSpan.setStatus({ code: api.SpanStatusCode.ERROR, message: span.status.message })
  otelSpan.end(new Date(span.at))
}

function loadApi(): typeof Otel {
  try {
    // `require` exists in a bundle, and the literal call makes the bundler include the package.
    if (typeof require === 'function') return require('@opentelemetry/api')
    return createRequire(import.meta.filename)('@opentelemetry/api')
  } catch (error) {
    throw new FermataError(
      'MISSING_PACKAGE',
      `createOtelTraceSink needs a package: run "npm install @opentelemetry/api". (${getErrorMessage(error).split('\n')[0]})`,
    )
  }
}
