import type { ComponentChildren, JSX } from 'preact'
import { useState } from 'preact/hooks'
import { formatNumber } from './format.ts'

export type Tone = 'plain' | 'good' | 'busy' | 'warning' | 'bad'

const STATES: Record<string, [label: string, tone: Tone]> = {
  ok: ['Finished', 'good'],
  completed: ['Completed', 'good'],
  approved: ['Approved', 'good'],
  running: ['Running', 'busy'],
  in_progress: ['Running', 'busy'],
  suspended: ['Waiting', 'warning'],
  waiting: ['Waiting', 'warning'],
  paused: ['Paused', 'warning'],
  pending: ['Queued', 'plain'],
  blocked: ['Blocked', 'plain'],
  skipped: ['Skipped', 'plain'],
  withdrawn: ['Withdrawn', 'plain'],
  cancelled: ['Cancelled', 'plain'],
  error: ['Failed', 'bad'],
  failed: ['Failed', 'bad'],
  rejected: ['Rejected', 'bad'],
  expired: ['Expired', 'bad'],
  timeout: ['Timed out', 'bad'],
  budget_exhausted: ['Out of budget', 'bad'],
}

export const formatLabel = (state: string): string => STATES[state]?.[0] ?? state
export const getTone = (state: string): Tone => STATES[state]?.[1] ?? 'plain'

const ICONS = {
  good: 'M14 8A6 6 0 1 1 2 8a6 6 0 0 1 12 0M5.5 8.2l1.8 1.8 3.2-3.7',
  bad: 'M14 8A6 6 0 1 1 2 8a6 6 0 0 1 12 0M6 6l4 4m0-4-4 4',
  warning: 'M14 8A6 6 0 1 1 2 8a6 6 0 0 1 12 0M6.5 6v4m3-4v4',
  busy: 'M14 8a6 6 0 1 1-6-6',
  plain: 'M14 8A6 6 0 1 1 2 8a6 6 0 0 1 12 0',
  chevron: 'm6 4 4 4-4 4',
  close: 'm4 4 8 8m0-8-8 8',
  plus: 'M8 3v10M3 8h10',
  minus: 'M3 8h10',
  fit: 'M2.5 6V2.5H6m4 0h3.5V6m0 4v3.5H10m-4 0H2.5V10',
  link: 'M7 3H3v10h10V9M9.5 2.5h4v4m0-4L8 8',
  inbox: 'M2 9l2-6h8l2 6v4H2zm0 0h3.5l1 2h3l1-2H14',
  theme: 'M14 8A6 6 0 1 1 2 8a6 6 0 0 1 12 0M8 2v12m2-11.5v11M12 4v8',
  tool: 'm3 5 3 3-3 3m5 0h5',
  model: 'M8 2l1.5 4.5L14 8l-4.5 1.5L8 14 6.5 9.5 2 8l4.5-1.5z',
  text: 'M3 4h10M3 8h10M3 12h6',
}

export function Icon({ name }: { name: keyof typeof ICONS }): JSX.Element {
  return (
    <svg class={`icon icon-${name}`} viewBox="0 0 16 16" aria-hidden="true">
      <path d={ICONS[name]} />
    </svg>
  )
}

export function StateIcon({ state }: { state: string }): JSX.Element {
  return (
    <span class={`state ${getTone(state)}`} role="img" aria-label={formatLabel(state)} title={formatLabel(state)}>
      <Icon name={getTone(state)} />
    </span>
  )
}

export function Pill({ state }: { state: string }): JSX.Element {
  return (
    <span class={`pill ${getTone(state)}`}>
      <Icon name={getTone(state)} />
      {formatLabel(state)}
    </span>
  )
}

export function IconButton(props: { icon: keyof typeof ICONS; label: string; onClick(): void }): JSX.Element {
  return (
    <button type="button" class="ghost" aria-label={props.label} title={props.label} onClick={props.onClick}>
      <Icon name={props.icon} />
    </button>
  )
}

export function Brand(): JSX.Element {
  const { style } = document.documentElement
  const switchTheme = (): void => {
    const isDark = style.colorScheme ? style.colorScheme === 'dark' : matchMedia('(prefers-color-scheme: dark)').matches
    style.colorScheme = isDark ? 'light' : 'dark'
  }
  return (
    <div class="brand">
      <svg viewBox="0 0 16 16" aria-hidden="true">
        <path d="M0 12a8 8.5 0 0 1 16 0h-1.2a6.8 6.3 0 0 0-13.6 0z" />
        <circle cx="8" cy="10.5" r="1.7" />
      </svg>
      <strong>Fermata</strong>
      <IconButton icon="theme" label="Switch between light and dark" onClick={switchTheme} />
    </div>
  )
}

export function Section({ title, children }: { title: string; children: ComponentChildren }): JSX.Element {
  return (
    <section class="section">
      <h3>{title}</h3>
      {children}
    </section>
  )
}

export function Empty({ title, children }: { title: string; children?: ComponentChildren }): JSX.Element {
  return (
    <div class="empty">
      <strong>{title}</strong>
      {children && <p>{children}</p>}
    </div>
  )
}

/** Renders the `first` items of a list of any length, and more on request. */
export function ExpandableList<Item>(props: {
  of: Item[]
  first?: number
  each(item: Item): JSX.Element
}): JSX.Element {
  const [shown, setShown] = useState(props.first ?? 20)
  const rest = props.of.length - shown
  return (
    <>
      {props.of.slice(0, shown).map(props.each)}
      {rest > 0 && (
        <button type="button" class="more" onClick={() => setShown(shown + 200)}>
          Show more ({formatNumber(rest)} left)
        </button>
      )}
    </>
  )
}
