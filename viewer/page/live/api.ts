import { createParser } from 'eventsource-parser'
import type { PendingApproval, Reviewer } from '../../../common/protocol/approvals.ts'
import type { RunEvent } from '../../../history/views/run-event.ts'
import type { Permission } from '../../../http/access.ts'

const BASE = location.pathname.replace(/\/$/, '')
const TOKEN_KEY = `fermata token ${BASE}`
const RECONNECT_MS = 1000

/** The type of `Value` after JSON serialization. */
export type Serialized<Value> = { [Key in keyof Value]: Value[Key] extends Date ? string : Value[Key] }

export class HttpError extends Error {
  readonly status: number

  constructor(status: number, message: string) {
    super(message)
    this.status = status
  }
}

/** Stores the token in `localStorage`, to send as a header. A cookie would also be sent to this host's other ports. */
export function captureToken(): void {
  const storeToken = (): void => {
    if (!location.hash.startsWith('#token=')) return
    localStorage.setItem(TOKEN_KEY, location.hash.slice('#token='.length))
    history.replaceState(null, '', location.pathname)
  }
  storeToken()
  addEventListener('hashchange', storeToken)
}

export function getRunPath(runId: string): string {
  return `/runs/${encodeURIComponent(runId)}`
}

async function sendRequest(path: string, init: RequestInit = {}): Promise<Response> {
  const token = localStorage.getItem(TOKEN_KEY)
  const headers = { 'content-type': 'application/json', ...(token && { authorization: `Bearer ${token}` }) }
  const response = await fetch(BASE + path, { ...init, headers }).catch(() => {
    throw new Error('The server does not respond.')
  })
  if (response.ok) return response
  const { error } = await response.json().catch(() => ({}))
  throw new HttpError(response.status, error?.message ?? `The server responded with status ${response.status}.`)
}

export async function getJson<Value>(path: string, parse: (json: string) => Value = JSON.parse): Promise<Value> {
  return parse(await (await sendRequest(path)).text())
}

export async function postJson<Value>(path: string, body: object = {}): Promise<Value> {
  return (await sendRequest(path, { method: 'POST', body: JSON.stringify(body) })).json()
}

/** Streams a run's events until it ends, reconnecting on failure. `EventSource` cannot send the token header. */
export async function streamEvents(
  runId: string,
  from: string,
  signal: AbortSignal,
  onEvent: (event: RunEvent) => void,
): Promise<void> {
  let after = from
  while (!signal.aborted) {
    const parser = createParser({
      onEvent({ id, data }) {
        if (id === undefined) return
        after = id
        onEvent(JSON.parse(data))
      },
    })
    try {
      const { status, body } = await sendRequest(`${getRunPath(runId)}/events?after=${encodeURIComponent(after)}`, {
        signal,
      })
      if (status === 204) return
      await body?.pipeThrough(new TextDecoderStream()).pipeTo(new WritableStream({ write: parser.feed }))
    } catch {
      // The view's own requests report an outage.
    }
    await new Promise((resolve) => setTimeout(resolve, RECONNECT_MS))
  }
}

export type Approval = Serialized<PendingApproval>

interface RunListItem {
  runId: string
  team?: string
  about?: string
  state: string
  pendingCount: number
  startedAt: string
}

export interface HomeData {
  reviewer?: Reviewer
  permissions: Permission[]
  teams: string[]
  runs: RunListItem[]
  approvals: Approval[]
  total: number
}
