import type { JSX } from 'preact'
import { useEffect, useMemo, useState } from 'preact/hooks'
import { Filters, getMatches, NO_FILTER } from './filters.tsx'
import { GraphCard } from './graph-card.tsx'
import { Inspector, type RunPageProps } from './inspector.tsx'
import { Overview } from './overview.tsx'
import { Heading, Stats } from './summary.tsx'
import { Waterfall } from './waterfall.tsx'

export function RunPage({ view, loadEvidence, drafts = [], actions, banner, steer }: RunPageProps): JSX.Element {
  const [selected, select] = useState<string>()
  const [filter, setFilter] = useState(NO_FILTER)
  const matches = useMemo(() => getMatches(view, filter), [view, filter])
  const focus = useMemo(() => ({ selected, select, matches }), [selected, matches])
  useEffect(() => {
    document.title = `${view.title.slice(0, 60)} · Fermata`
  }, [view.title])

  return (
    <main class="run">
      <div class="run-main">
        <Heading view={view}>{actions}</Heading>
        {banner}
        <Stats view={view} />
        <GraphCard tasks={view.tasks} focus={focus}>
          <Filters view={view} filter={filter} onChange={setFilter} matches={matches} />
        </GraphCard>
        <Waterfall view={view} focus={focus} />
      </div>
      <aside class="run-side" aria-label="Details">
        {selected === undefined ? (
          <Overview view={view} drafts={drafts} select={select} />
        ) : (
          <Inspector key={selected} subject={selected} {...{ view, drafts, loadEvidence, select, steer }} />
        )}
      </aside>
    </main>
  )
}
