import { CancellationScope, sleep } from '@temporalio/workflow'
import type { JsonObject } from '../../common/conversation/messages.ts'
import {
  type ApprovalSummary,
  checkDecision,
  type Decision,
  type RecordedPolicy,
  type Verdict,
} from '../../common/protocol/approvals.ts'
import type { OpenRequest, ReceivedDecision, RunSnapshot } from '../../common/protocol/run-snapshot.ts'
import type { WorkflowEvent } from '../../common/protocol/workflow-events.ts'
import { getErrorMessage } from '../../common/util/errors.ts'
import { hashJson } from '../../common/util/hash.ts'
import { toSingleLine, truncate } from '../../common/util/text.ts'
import { ConditionVariable } from '../concurrency/condition-variable.ts'
import type { Semaphore } from '../concurrency/semaphore.ts'
import type { EventLog } from '../run/event-log.ts'

type Snapshot = Pick<RunSnapshot, 'pending' | 'decided'>

export interface ApprovalsDependencies {
  events: Pick<EventLog, 'record'>
  semaphore: Pick<Semaphore, 'releaseWhile'>
  getPolicy(): RecordedPolicy | undefined
  /** Returns why a decision does not count, or `undefined` if it does. It is asynchronous only if it needs a worker. */
  getDecisionError(
    request: ApprovalSummary,
    received: ReceivedDecision,
  ): Promise<string | undefined> | string | undefined
}

const MAX_DISPLAY_TIMERS = 20
const MAX_QUEUED_DECISIONS = 100
const CENTURY_MS = 100 * 365 * 24 * 3_600_000

/** The only approval mechanism: requests of every scope are opened, decided and withdrawn here. */
export class Approvals {
  readonly pending: Map<string, OpenRequest>
  /** Woken whenever a request is opened. */
  readonly opened = new ConditionVariable()
  private readonly dependencies: ApprovalsDependencies
  private readonly verdicts: Map<string, Verdict>
  private readonly waiters = new Map<string, () => void>()
  private readonly timers = new Map<string, CancellationScope>()
  private isClosed: boolean

  constructor({ pending, decided, halt }: Snapshot & Pick<RunSnapshot, 'halt'>, dependencies: ApprovalsDependencies) {
    this.dependencies = dependencies
    this.pending = new Map(pending.map((open) => [open.request.id, open]))
    this.verdicts = new Map(decided.map((verdict) => [verdict.requestId, verdict]))
    this.isClosed = halt !== undefined
  }

  /** Restarts the timers and decision checks of the requests in the snapshot. */
  resumeRequests(): void {
    for (const open of this.pending.values()) {
      this.startTimer(open)
      if (open.queue.length > 0) void this.drainDecisions(open)
    }
  }

  hasRequest(id: string): boolean {
    return this.pending.has(id) || this.verdicts.has(id)
  }

  listRequests(limit: number): ApprovalSummary[] {
    return Array.from(this.pending.values().take(limit), (open) => open.request)
  }

  open(request: ApprovalSummary, source: { frame: string } | { content: JsonObject }): void {
    if (this.isClosed || this.hasRequest(request.id)) return
    const { expiresInMs, quorum, reviewers } = this.dependencies.getPolicy() ?? {}
    const expiresAt = expiresInMs === undefined ? undefined : new Date(Date.now() + expiresInMs).toISOString()
    const open: OpenRequest = { request: { ...request, quorum, reviewers, expiresAt }, votes: [], queue: [] }
    this.pending.set(request.id, open)
    this.startTimer(open)
    this.dependencies.events.record({ type: 'approval_pending', request: open.request, ...source })
    this.opened.wakeAll()
  }

  /** Decisions on one request are checked in order of arrival. One that does not count is recorded with the reason. */
  receiveDecision(decode: () => unknown): void {
    let decision: Decision | undefined
    try {
      decision = checkDecision(decode())
      const open = this.pending.get(decision.requestId)
      if (!open) throw new Error(`Request "${decision.requestId}" is not pending.`)
      if (open.request.requestHash !== decision.requestHash)
        throw new Error(`The hash is not that of "${decision.requestId}".`)
      if (open.queue.length >= MAX_QUEUED_DECISIONS)
        throw new Error(`${MAX_QUEUED_DECISIONS} decisions on this request are waiting to be checked.`)
      // With no worker running, a signal and the expiry arrive together, and only history has their order.
      if (open.queue.push({ decision, mayBeLate: hasExpired(open) }) === 1) void this.drainDecisions(open)
    } catch (error) {
      this.ignoreDecision(decision, getErrorMessage(error))
    }
  }

  /**
   * Releases the caller's permit until one of `ids` is no longer pending. Returns the verdicts made by then, each only
   * once, and none if the requests were withdrawn.
   */
  async waitForVerdicts(ids: string[]): Promise<Verdict[]> {
    await this.dependencies.semaphore.releaseWhile(this.waitForAnySettled(ids))
    const verdicts = ids.flatMap((id) => this.verdicts.get(id) ?? [])
    for (const id of ids) this.verdicts.delete(id)
    return verdicts
  }

  withdraw(id: string): void {
    this.verdicts.delete(id)
    if (this.pending.has(id)) this.settle(id, { type: 'approval_withdrawn', requestId: id })
  }

  /** Withdraws every request, and opens no more. */
  close(): void {
    this.isClosed = true
    for (const id of this.pending.keys()) this.withdraw(id)
  }

  toSnapshot(): Snapshot {
    return { pending: [...this.pending.values()], decided: [...this.verdicts.values()] }
  }

  private async waitForAnySettled(ids: string[]): Promise<void> {
    if (!ids.every((id) => this.pending.has(id))) return
    await new Promise<void>((resolve) => {
      for (const id of ids) this.waiters.set(id, resolve)
    })
  }

  private async drainDecisions(open: OpenRequest): Promise<void> {
    const isPending = (): boolean => this.pending.has(open.request.id)
    for (let next = open.queue[0]; next; next = open.queue[0]) {
      const check = isPending() ? this.dependencies.getDecisionError(open.request, next) : undefined
      const error = check instanceof Promise ? await check : check
      open.queue.shift()
      if (isPending() && !error) this.countDecision(open, next.decision)
      else this.ignoreDecision(next.decision, error ?? `Request "${open.request.id}" is not pending.`)
    }
    this.expireIfDue(open)
  }

  /** One rejection settles a request. Approvals add up among distinct reviewers who approved the same edit. */
  private countDecision(open: OpenRequest, decision: Decision): void {
    const vote = { reviewer: decision.reviewer.id, edit: decision.edit && hashJson(decision.edit) }
    const matchingVotes = open.votes.filter(({ edit }) => edit === vote.edit)
    if (decision.decision === 'reject') {
      this.recordVerdict(decision)
    } else if (matchingVotes.some(({ reviewer }) => reviewer === vote.reviewer)) {
      this.ignoreDecision(decision, `"${vote.reviewer}" has approved this already.`)
    } else if (matchingVotes.length + 1 >= (open.request.quorum ?? 1)) {
      this.recordVerdict(decision)
    } else {
      open.votes.push(vote)
      this.dependencies.events.record({ type: 'approval_vote', decision })
    }
  }

  private expireIfDue(open: OpenRequest): void {
    const { id: requestId, requestHash } = open.request
    if (!this.pending.has(requestId) || open.queue.length > 0 || !hasExpired(open)) return
    this.recordVerdict({
      requestId,
      requestHash,
      decision: 'reject',
      reviewer: { id: 'fermata' },
      reason: 'The request expired.',
      expired: true,
    })
  }

  private recordVerdict(decision: Verdict): void {
    this.verdicts.set(decision.requestId, decision)
    this.settle(decision.requestId, { type: 'approval_decided', decision })
  }

  private ignoreDecision(decision: Decision | undefined, reason: string): void {
    const why = truncate(reason, 1000)
    this.dependencies.events.record({ type: 'signal_ignored', why, decisionId: decision?.decisionId })
  }

  /** The Web UI's timeline shows timers even with no worker, so the first few requests get one even if they never expire. */
  private startTimer(open: OpenRequest): void {
    const { id, agentName, preview, expiresAt } = open.request
    if (!expiresAt && this.timers.size >= MAX_DISPLAY_TIMERS) return
    const scope = new CancellationScope()
    const summary = toSingleLine(`Awaiting approval: ${agentName ? `${agentName}: ` : ''}${preview}`, 130)
    const delayMs = expiresAt ? Math.max(1, Date.parse(expiresAt) - Date.now()) : CENTURY_MS
    this.timers.set(id, scope)
    scope
      .run(() => sleep(delayMs, { summary }))
      .then(
        () => this.expireIfDue(open),
        () => undefined,
      )
  }

  private settle(id: string, event: WorkflowEvent): void {
    this.timers.get(id)?.cancel()
    this.timers.delete(id)
    this.pending.delete(id)
    this.dependencies.events.record(event)
    this.waiters.get(id)?.()
    this.waiters.delete(id)
  }
}

function hasExpired({ request: { expiresAt } }: OpenRequest): boolean {
  return expiresAt !== undefined && Date.now() >= Date.parse(expiresAt)
}
