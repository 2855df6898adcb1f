import type { JSX } from 'preact'
import { useEffect, useState } from 'preact/hooks'
import { redact } from '../../../common/util/redact.ts'
import { formatNumber, formatRelativeTime } from '../format.ts'
import { Brand, Empty, Icon, StateIcon } from '../parts.tsx'
import { escapeForDisplay } from '../visible.tsx'
import type { HomeData } from './api.ts'
import { getJson, getRunPath, HttpError } from './api.ts'
import { Inbox } from './inbox.tsx'
import { LiveRun } from './live-run.tsx'
import { NewRun } from './new-run.tsx'
import { useRemote } from './use-remote.ts'

const POLL_MS = 2000

async function loadHome(): Promise<HomeData> {
  return Object.assign({}, ...(await Promise.all(['/session', '/runs', '/approvals'].map((path) => getJson(path)))))
}

function useRoute(): string {
  const [route, setRoute] = useState(location.hash.slice(1))
  useEffect(() => addEventListener('hashchange', () => setRoute(location.hash.slice(1))), [])
  return route
}

function parseRunId(route: string): string | undefined {
  try {
    return route.startsWith('/runs/') ? decodeURIComponent(route.slice('/runs/'.length)) : undefined
  } catch {
    return undefined
  }
}

export function App(): JSX.Element {
  const route = useRoute()
  const { value: home, error, refresh } = useRemote(loadHome, POLL_MS)
  if (error instanceof HttpError && error.status === 403) {
    return <Empty title="You do not have access">Sign in, or open the whole link that “fermata dev” printed.</Empty>
  }
  if (!home) return <Empty title={error?.message ?? 'Loading…'} />

  const runId = parseRunId(route)
  const canDecide = !!home.reviewer && home.permissions.includes('decide')
  const shared = { canDecide, canEdit: home.permissions.includes('edit'), onChange: refresh }
  const renderPage = (): JSX.Element => {
    if (runId !== undefined) return <LiveRun key={runId} runId={runId} {...shared} />
    return route === '/new' ? <NewRun teams={home.teams} onStart={refresh} /> : <Inbox home={home} {...shared} />
  }
  return (
    <div class="live">
      <nav class="sidebar">
        <Brand />
        <a class="nav-link" href="#/inbox" aria-current={runId === undefined && route !== '/new' && 'page'}>
          <Icon name="inbox" /> Inbox {home.total > 0 && <span class="badge">{formatNumber(home.total)}</span>}
        </a>
        {home.teams.length > 0 && (
          <a class="nav-link" href="#/new" aria-current={route === '/new' && 'page'}>
            <Icon name="plus" /> New run
          </a>
        )}
        <RunList runs={home.runs} current={runId} />
        {error && (
          <p class="callout bad" role="alert">
            {error.message} Trying again.
          </p>
        )}
        {canDecide && home.reviewer && (
          <p class="muted whoami">Deciding as {escapeForDisplay(home.reviewer.displayName ?? home.reviewer.id)}</p>
        )}
      </nav>
      {renderPage()}
    </div>
  )
}

function RunList({ runs, current }: { runs: HomeData['runs']; current?: string }): JSX.Element {
  return (
    <>
      <h3>Runs</h3>
      <div class="run-list">
        {runs.length === 0 && <p class="muted">None yet.</p>}
        {runs.map(({ runId, team = '', about = runId, state, pendingCount, startedAt }) => (
          <a
            key={runId}
            href={`#${getRunPath(runId)}`}
            aria-current={runId === current && 'page'}
            title={escapeForDisplay(runId)}
          >
            <StateIcon state={pendingCount > 0 ? 'waiting' : state} />
            <span>{escapeForDisplay(redact(about))}</span>
            <small class="muted">
              {escapeForDisplay(team)} · {formatRelativeTime(startedAt)}
            </small>
          </a>
        ))}
      </div>
    </>
  )
}
