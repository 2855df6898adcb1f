import type { Delivery, Scenario } from './scenario'
import type { ParsedRequest } from './scripted-model'

/**
 * Observations of one run from outside the engine. An entry is `late` if it came from a worker just resumed by SIGCONT.
 */
export interface Evidence {
  runId: string
  scenario: Scenario
  /** The run from which this one was forked. They share a scenario. */
  parent?: Evidence
  /** From the model server's log, in order. */
  requests: (ParsedRequest & { at: number; late: boolean })[]
  /** From the effect log that tools and handlers write. */
  effects: {
    tool: string
    id: string
    key: string
    edited?: boolean
    messageId?: string
    memory?: Record<string, unknown>
    at: number
    late: boolean
  }[]
  /** Recorded by the reviewer before it sends each decision. */
  decisions: {
    request: any
    decision: string
    reviewer: string
    edit?: object
    at: number
    outcome?: string
    answeredAt?: number
  }[]
  /** Sent from outside the run. Without `acceptedAt`, the request failed and may or may not have arrived. */
  sent: (Delivery & { acceptedAt?: number })[]
  /** `idleAt` is when the paused run was first observed with no work in progress. */
  pauses: { at: number; idleAt?: number; resumedAt?: number }[]
  /** When the model server last received a new turn. */
  lastProgressAt: number
  /** A reset intentionally discards paid work and decisions. Effects must still not repeat without approval. */
  wasReset: boolean
  /** The harness has terminated or cancelled the run, or has tried to. */
  wasStopped?: boolean
  /** When a heartbeat reached the server out of order. It can replace a newer checkpoint, which loses paid work. */
  staleHeartbeatTimes: number[]
  result?: any
  /** Set only for a run that is stuck. */
  status?: any
  exported?: unknown
  verification?: { failures: string[] }
  secret: string
}

/** A tool's id is in its arguments, and a handler's in its message. */
const getSubjectId = ({ input }) => input?.id ?? input?.payload?.id ?? input?.payload?.split(' ')[0]

export const listDecisions = ({ decisions }: Evidence, scope, id) =>
  decisions.filter(({ request }) => request.scope === scope && getSubjectId(request.content) === id)

/** Returns the ids of the requests in `notes` that had a quorum of distinct approvers at `time`. */
export function listApprovedRequests(notes: Evidence['decisions'], time = Infinity): string[] {
  const approvals = notes.filter(({ decision, at }) => decision === 'approve' && at <= time)
  const hasQuorum = ({ request }) =>
    new Set(approvals.filter((other) => other.request.id === request.id).map(({ reviewer }) => reviewer)).size >=
    (request.quorum ?? 1)
  return [...new Set(approvals.filter(hasQuorum).map(({ request }) => request.id))]
}

export const wasCallRejected = (evidence: Evidence, id) =>
  ['uncertain_effect', 'tool_call']
    .flatMap((scope) => listDecisions(evidence, scope, id))
    .some(({ decision }) => decision === 'reject')

export const getTaskResult = (result, title) =>
  result.taskResults.get(result.tasks.find((task) => task.title === title)?.id)
