import type { JSX } from 'preact'
import { useEffect, useState } from 'preact/hooks'
import { redact } from '../../../common/util/redact.ts'
import { formatCount, formatNumber } from '../format.ts'
import { Empty } from '../parts.tsx'
import { escapeForDisplay } from '../visible.tsx'
import type { Approval, HomeData } from './api.ts'
import { getRunPath } from './api.ts'
import { ApprovalCard, getKey } from './approval-card.tsx'

/** Keeps each rendered card at its index, so that a layout shift cannot redirect a click to another request. */
export function useStableOrder(pending: Approval[]): { approval: Approval; isPending: boolean }[] {
  const [seen] = useState(() => new Map<string, Approval>())
  for (const approval of pending) seen.set(getKey(approval), approval)
  const open = new Set(pending.map(getKey))
  return [...seen].map(([key, approval]) => ({ approval, isPending: open.has(key) }))
}

interface Props {
  home: HomeData
  canDecide: boolean
  canEdit: boolean
  onChange(): void
}

export function Inbox({ home, ...cardProps }: Props): JSX.Element {
  const { approvals, total, runs } = home
  const cards = useStableOrder(approvals)
  useEffect(() => {
    document.title = `${total > 0 ? `(${total}) ` : ''}Inbox · Fermata`
  }, [total])
  return (
    <main class="sheet">
      <div>
        <h1>Inbox</h1>
        <p class="muted">
          {total === 0 ? 'Nothing waits for a decision.' : `${formatCount(total, 'request')} to decide.`}
          {total > approvals.length && ` The first ${formatNumber(approvals.length)} are shown.`}
        </p>
        {cards.length === 0 && (
          <div class="card">
            <Empty title="All clear">When a run holds for approval, its request appears here.</Empty>
          </div>
        )}
        {cards.map(({ approval, isPending }) => (
          <ApprovalCard key={getKey(approval)} {...{ approval, isPending }} {...cardProps}>
            <a href={`#${getRunPath(approval.runId)}`}>
              {escapeForDisplay(redact(runs.find(({ runId }) => runId === approval.runId)?.about ?? approval.runId))}
            </a>
          </ApprovalCard>
        ))}
      </div>
    </main>
  )
}
