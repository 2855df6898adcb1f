import type { JSX } from 'preact'
import { useEffect, useMemo, useState } from 'preact/hooks'
import type { RunView, SpanView } from '../../types.ts'
import { formatCompactNumber, formatCount, formatDuration } from '../format.ts'
import { Empty, Icon } from '../parts.tsx'
import { useSize } from '../use-size.ts'
import type { Focus } from './filters.tsx'
import { buildTimeScale, type Interval, type TimeScale } from './time-scale.ts'

const ROW = 28
const OVERSCAN = 10
/** With at most this many spans, all rows are initially expanded. */
const UNFOLDED_SPANS = 14
const MAX_MARKS = 60
const WORK = ['llm', 'tool']
const LEGEND = { llm: 'Model', tool: 'Tool', approval: 'Approval' }

interface Row {
  span: SpanView
  key: string
  /** The index range of the descendants of `span`. */
  inside: Interval
  isOpen: boolean
}

function buildRows(
  spans: SpanView[],
  isOpen: (key: string, span: SpanView) => boolean,
  matches: Focus['matches'],
): Row[] {
  const rows: Row[] = []
  for (let index = 0; index < spans.length;) {
    const span = spans[index] as SpanView
    let after = index + 1
    while ((spans[after]?.depth ?? -1) > span.depth) after++
    const key = `${span.subject}/${span.kind}/${span.start}/${span.name}`
    const row: Row = { span, key, inside: [index + 1, after], isOpen: isOpen(key, span) }
    const passes = matches?.has(span.subject ?? '') ?? true
    if (passes) rows.push(row)
    index = row.isOpen || !passes ? index + 1 : after
  }
  return rows
}

function buildActiveIntervals({ spans, state, asOf }: RunView): Interval[] {
  const calls = spans.filter(({ kind }) => WORK.includes(kind)).map(({ start, end = asOf }): Interval => [start, end])
  // A model call in flight has no span yet.
  const latest = spans.reduce((at, { start, end = start }) => Math.max(at, end), 0)
  return state === 'running' ? [...calls, [latest, asOf]] : calls
}

/** A virtualized list: only the visible rows are rendered. */
export function Waterfall({ view, focus }: { view: RunView; focus: Focus }): JSX.Element {
  const { spans, startedAt, endedAt = view.asOf } = view
  const [box, { height }] = useSize<HTMLDivElement>()
  const [scrollTop, setScrollTop] = useState(0)
  const [folds, setFolds] = useState(new Map<string, boolean>())
  const rows = useMemo(() => {
    const isOpen = (key: string, { subject }: SpanView): boolean =>
      folds.get(key) ?? (spans.length <= UNFOLDED_SPANS || (subject !== undefined && subject === focus.selected))
    return buildRows(spans, isOpen, focus.matches)
  }, [spans, folds, focus])
  const scale = useMemo(() => buildTimeScale([startedAt, endedAt], buildActiveIntervals(view)), [view])
  const isFiltered = focus.matches !== undefined
  useEffect(() => {
    const top = rows.findIndex(({ span }) => focus.selected && span.subject === focus.selected) * ROW
    const isShown = rows
      .slice(scrollTop / ROW, (scrollTop + height) / ROW)
      .some(({ span }) => span.subject === focus.selected)
    if (top >= 0 && !isShown) box.current?.scrollTo(0, top - ROW)
  }, [focus.selected, isFiltered])

  const first = Math.max(0, Math.min(Math.floor(scrollTop / ROW), rows.length - Math.ceil(height / ROW)) - OVERSCAN)
  return (
    <section class="card waterfall">
      <header>
        <h2>Timeline</h2>
        <span class="muted">{formatCount(spans.length, 'span')}</span>
        <span class="legend muted">
          {Object.entries(LEGEND).map(([kind, name]) => (
            <span key={kind}>
              <i class={`bar kind-${kind}`} /> {name}
            </span>
          ))}
        </span>
      </header>
      <Axis scale={scale} startedAt={startedAt} />
      <div class="rows" ref={box} onScroll={(event) => setScrollTop(event.currentTarget.scrollTop)}>
        {rows.length === 0 && (
          <Empty title={focus.matches ? 'No task that has started matches' : 'Nothing has started'} />
        )}
        <div style={{ height: `${rows.length * ROW}px`, paddingTop: `${first * ROW}px` }}>
          {rows.slice(first, first + Math.ceil(height / ROW) + 2 * OVERSCAN).map((row) => (
            <SpanRow
              key={row.inside[0]}
              {...{ row, spans, scale, focus }}
              onFold={() => setFolds(new Map(folds).set(row.key, !row.isOpen))}
            />
          ))}
        </div>
      </div>
    </section>
  )
}

function getPosition(scale: TimeScale, start: number, end = Infinity): { left: string; width: string } {
  return { left: `${scale.at(start) * 100}%`, width: `${(scale.at(end) - scale.at(start)) * 100}%` }
}

function Axis({ scale, startedAt }: { scale: TimeScale; startedAt: number }): JSX.Element {
  const isClear = (tick: number): boolean =>
    scale.breaks.every(([from, to]) => tick < scale.at(from) - 0.2 || tick > scale.at(to) + 0.1)
  return (
    <div class="row axis muted">
      <span />
      <div class="track">
        {[0, 0.25, 0.5, 0.75].filter(isClear).map((tick) => (
          <span key={tick} class="tick" style={{ left: `${tick * 100}%` }}>
            {formatDuration(scale.timeAt(tick) - startedAt)}
          </span>
        ))}
        {scale.breaks.map(([from, to]) => (
          <span key={from} class="break" style={getPosition(scale, from, to)} title="This wait is drawn shorter">
            <span>+{formatDuration(to - from)}</span>
          </span>
        ))}
      </div>
      <span>Time</span>
      <span>Tokens</span>
    </div>
  )
}

interface RowProps {
  row: Row
  spans: SpanView[]
  scale: TimeScale
  focus: Focus
  onFold(): void
}

function SpanRow({ row: { span, inside, isOpen }, spans, scale, focus, onFold }: RowProps): JSX.Element {
  const { name, depth, start, end, tokens, subject } = span
  const marks = spans.slice(inside[0], Math.min(inside[1], inside[0] + MAX_MARKS)).filter(({ kind }) => kind in LEGEND)
  const renderBar = (each: SpanView): JSX.Element => (
    <i
      class={`bar kind-${each.kind} ${each.failed ? 'failed' : ''}`}
      style={getPosition(scale, each.start, each.end)}
    />
  )
  return (
    <div class={`row ${subject !== undefined && subject === focus.selected ? 'selected' : ''}`}>
      <span class={`name ${span.failed ? 'failed' : ''}`} style={{ paddingLeft: `${depth * 14}px` }}>
        {inside[1] > inside[0] && (
          <button type="button" class="fold" aria-label={`Spans of ${name}`} aria-expanded={isOpen} onClick={onFold}>
            <Icon name="chevron" />
          </button>
        )}
        <button type="button" class={`pick depth-${depth}`} title={name} onClick={() => focus.select(subject)}>
          {name}
        </button>
      </span>
      <div class="track">
        {renderBar(span)}
        {!isOpen && marks.map(renderBar)}
      </div>
      <span class="muted">{end === undefined ? '…' : formatDuration(end - start)}</span>
      <span class="muted">{tokens ? formatCompactNumber(tokens) : ''}</span>
    </div>
  )
}
