import { hash } from 'node:crypto'
import type { StatusCode } from '../../../common/protocol/workflow-events.ts'
import type { Metadata } from '../../../common/tasks/metadata.ts'
import type { ErrorInfo } from '../../../common/util/errors.ts'
import { redact } from '../../../common/util/redact.ts'
import { truncate } from '../../../common/util/text.ts'
import type { RunProjection } from '../../reader/run-projection.ts'

export type SpanKind = 'run' | 'routing' | 'plan' | 'task' | 'agent' | 'consensus' | 'llm' | 'tool' | 'approval'
export type Attributes = Metadata

export interface SpanStatus {
  /** A span that has not ended is `running` or `suspended`. */
  code: StatusCode | 'running'
  message?: string
}

/** A link to another span of the same trace. */
export interface SpanLink {
  type: 'depends_on' | 'delegated_from' | 'consumed'
  spanId: string
}

export interface SpanEvent {
  name: string
  at: number
  attributes: Attributes
}

/** Times are milliseconds since the Unix epoch. */
export interface Span {
  traceId: string
  spanId: string
  parentSpanId?: string
  kind: SpanKind
  name: string
  startedAt: number
  endedAt?: number
  status: SpanStatus
  attributes: Attributes
  links: SpanLink[]
  events: SpanEvent[]
}

export type LooseAttributes = Record<string, Attributes[string] | undefined>

export interface SpanOptions extends Pick<Span, 'kind' | 'name' | 'parentSpanId' | 'startedAt' | 'endedAt'> {
  /** Unique among the run's spans of the same `kind`. */
  key: string
  code: SpanStatus['code']
  error?: ErrorInfo
  attributes: LooseAttributes
  /** Attributes that the `capture` option allows. They are already redacted. */
  content?: LooseAttributes
  links?: SpanLink[]
}

const MAX_MESSAGE_CHARS = 1000

/** Deterministic, so equal in every process. A conversation's `kind` depends on its role, but its span id does not. */
export function getSpanId({ traceId }: Pick<RunProjection, 'traceId'>, kind: SpanKind, key: string): string {
  const family = kind === 'routing' || kind === 'plan' || kind === 'consensus' ? 'agent' : kind
  return hash('sha256', `${traceId} ${family} ${key}`).slice(0, 16)
}

export function getRootSpanId(projection: Pick<RunProjection, 'traceId'>): string {
  return getSpanId(projection, 'run', '')
}

/** Every span is created here, so that none bypasses redaction. */
export function createSpan(projection: RunProjection, options: SpanOptions): Span {
  const { kind, key, name, parentSpanId, startedAt, endedAt, code, error, links = [] } = options
  const attributes = error
    ? { ...options.attributes, 'error.type': error.code, 'fermata.error.kind': error.kind }
    : options.attributes
  return {
    traceId: projection.traceId,
    spanId: getSpanId(projection, kind, key),
    ...(parentSpanId && { parentSpanId }),
    kind,
    name: redact(name),
    startedAt,
    // Calls are timed by the worker's clock, and everything else by the server's.
    ...(endedAt !== undefined && { endedAt: Math.max(startedAt, endedAt) }),
    status: error ? { code, message: redactMessage(error.message) } : { code },
    attributes: buildAttributes(attributes, options.content),
    links,
    events: [],
  }
}

export function createSpanEvent(name: string, at: number, attributes: LooseAttributes = {}): SpanEvent {
  return { name, at, attributes: buildAttributes(attributes) }
}

export function redactMessage(message: string): string {
  return truncate(redact(message), MAX_MESSAGE_CHARS)
}

/** Returns the status of a span with no recorded end: it is open until the run ends. */
export function getUnfinishedStatus({ end, endedAt, suspended }: RunProjection): Pick<SpanOptions, 'code' | 'endedAt'> {
  if (!end) return { code: suspended ? 'suspended' : 'running' }
  return { code: end.code === 'cancelled' ? 'cancelled' : 'skipped', endedAt }
}

/** Attribute names are defined by Fermata, so only the values are redacted. */
function buildAttributes(loose: LooseAttributes, redacted: LooseAttributes = {}): Attributes {
  const attributes: Attributes = {}
  for (const [name, value] of Object.entries(loose)) if (value !== undefined) attributes[name] = redact(value)
  for (const [name, value] of Object.entries(redacted)) if (value !== undefined) attributes[name] = value
  return attributes
}
