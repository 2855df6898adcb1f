import type { JSX } from 'preact'
import type { Draft, RunView } from '../../types.ts'
import { formatCompactNumber, formatCost, getTokenCount } from '../format.ts'
import { ExpandableList, Section } from '../parts.tsx'
import type { Focus } from './filters.tsx'
import { Approvals, DraftText, Notes } from './records.tsx'

interface Props {
  view: RunView
  drafts: Draft[]
  select: Focus['select']
}

const DRAFTS_SHOWN = 4

export function Overview({ view, drafts, select }: Props): JSX.Element {
  // Tasks that started and failed sort before those that failed because of a dependency.
  const failed = view.tasks.filter(({ error }) => error).sort((a, b) => Number(!a.startedAt) - Number(!b.startedAt))
  const latest = [...new Map(drafts.map((draft) => [draft.frame, draft])).values()].slice(0, DRAFTS_SHOWN)
  return (
    <>
      <header>
        <h2>Overview</h2>
        <p class="muted">Select a task to see what its agent did.</p>
      </header>
      {latest.length > 0 && (
        <Section title="Writing now">
          {latest.map((draft) => (
            <DraftText key={draft.frame} draft={draft} />
          ))}
        </Section>
      )}
      {view.answer && (
        <Section title="Answer">
          <div class="prose">{view.answer}</div>
        </Section>
      )}
      {failed.length > 0 && (
        <Section title="Failures">
          <ExpandableList
            of={failed}
            first={5}
            each={({ id, title, error }) => (
              <button key={id} type="button" class="record" onClick={() => select(id)}>
                <strong>{title}</strong>
                <span class="muted">{error}</span>
              </button>
            )}
          />
        </Section>
      )}
      <Approvals approvals={view.approvals} select={select} />
      <Notes notes={view.notes} select={select} />
      <Usage view={view} />
      {view.metadata.length > 0 && (
        <Section title="Metadata">
          <dl class="facts">
            {view.metadata.flatMap(([key, value]) => [<dt key={key}>{key}</dt>, <dd key={`${key}:`}>{value}</dd>])}
          </dl>
        </Section>
      )}
      {!view.hasContent && <p class="section muted">Prompts, answers and tools' data are left out of this page.</p>}
    </>
  )
}

function Usage({ view: { agents } }: { view: RunView }): JSX.Element | null {
  const ranked = agents.toSorted((a, b) => getTokenCount(b.usage) - getTokenCount(a.usage))
  const most = Math.max(1, ranked[0] ? getTokenCount(ranked[0].usage) : 0)
  if (ranked.length === 0) return null
  return (
    <Section title="Tokens and cost by agent">
      <ExpandableList
        of={ranked}
        each={({ name, usage, cost }) => (
          <div key={name} class="usage" title={`${usage.input_tokens} in, ${usage.output_tokens} out`}>
            <span>{name}</span>
            <span class="meter">
              <i style={{ width: `${(getTokenCount(usage) / most) * 100}%` }} />
            </span>
            <span class="muted">{formatCompactNumber(getTokenCount(usage))}</span>
            <span class="muted">{formatCost(cost)}</span>
          </div>
        )}
      />
    </Section>
  )
}
