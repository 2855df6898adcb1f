import { render } from 'preact'
import type { OfflineData } from '../types.ts'
import { formatDate } from './format.ts'
import { Brand } from './parts.tsx'
import { RunPage } from './run/run-page.tsx'
import { parseEscapedJson } from './visible.tsx'

const { view, evidence } = parseEscapedJson<OfflineData>(document.getElementById('data')?.textContent ?? '')
const loadEvidence = async (subject: string) => evidence[subject] ?? []

render(
  <div class="offline">
    <header class="top-bar">
      <Brand />
      <span class="muted">Saved {formatDate(view.asOf)}</span>
    </header>
    <RunPage view={view} loadEvidence={loadEvidence} />
  </div>,
  document.getElementById('page') as HTMLElement,
)
