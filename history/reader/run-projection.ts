import { addUsage, type JsonObject, NO_USAGE, type TokenUsage } from '../../common/conversation/messages.ts'
import type { Revision } from '../../common/policy/plan-patch.ts'
import type { RoutingAssessment, RoutingDecision } from '../../common/policy/routing.ts'
import type { Checkpoint } from '../../common/protocol/agent-activity.ts'
import type { ApprovalSummary, Decision, Verdict } from '../../common/protocol/approvals.ts'
import { checkRunInput, getDirectPrompt, type RunInput } from '../../common/protocol/run-input.ts'
import type { RunLogEntry } from '../../common/protocol/run-log.ts'
import type { PackedStep } from '../../common/protocol/steps.ts'
import { type ConversationRole, findAgentManifest, type TeamManifest } from '../../common/protocol/team-manifest.ts'
import type { RunEnd } from '../../common/protocol/workflow-events.ts'
import { toTask } from '../../common/tasks/graph.ts'
import type { TaskSpec } from '../../common/tasks/task-spec.ts'
import type { ErrorInfo } from '../../common/util/errors.ts'
import type { DecisionRecord } from '../views/results.ts'
import type { LifecycleBody } from '../views/run-event.ts'
import type { CloseEvent } from './journal.ts'
import { toRunEnd } from './run-end.ts'
import { StepIndex } from './step-index.ts'
import { type TaskProjection, TaskProjections } from './task-projection.ts'
import { TeamLog } from './team-log.ts'

export type { TaskProjection }

export interface ConversationProjection {
  id: string
  role: ConversationRole
  agent: string
  /** The id of its task. Absent for the coordinator's conversations. */
  task?: string
  /** The id of the conversation whose tool call or message started this one. */
  parent?: string
  /** The end of this conversation does not complete or fail its task. */
  provisional?: true
  usage: TokenUsage
  cost?: number
  turns: number
  retries: number
  startedAt: number
  endedAt?: number
  done: boolean
  error?: ErrorInfo
  /** While its latest model call is being retried: the error, and the time of the next attempt. */
  retrying?: { error: ErrorInfo; at: number }
  /** The side effects that its running activity can start before the history records them. */
  runningEffectScope?: EffectScope
  /** The same as `inFlight`, for its lost activities. */
  lostEffectScope?: EffectScope
}

/** Outside a burst, an activity starts only the calls that were open when it began. Format 1 had no such limit. */
export type EffectScope = 'open calls' | 'any call'

export interface ApprovalProjection {
  request: ApprovalSummary
  requestedAt: number
  frame?: string
  content?: JsonObject
  /** Approvals that counted toward a quorum without reaching it. */
  votes: Decision[]
  verdict?: Verdict
}

/** A lifecycle event or, in a streaming run, the start or end of an agent activity. */
export type TimelineItem = { at: number } & (
  | LifecycleBody
  | { type: 'stretch_began'; frame: string; stretch: number }
  | { type: 'stretch_ended'; frame: string; steps: PackedStep[]; turns: number }
)

type EntryOf<Type> = Extract<RunLogEntry, { type: Type }>

/** The state reduced from a run's log entries. Results, status, events and approvals are derived from it. */
export class RunProjection {
  readonly runId: string
  readonly tasks = new TaskProjections()
  readonly team = new TeamLog()
  /** The ids of tasks that completed, although work that they triggered failed. */
  readonly taskIdsWithFailedHandlers = new Set<string>()
  readonly revisions: Revision[] = []
  readonly conversations = new Map<string, ConversationProjection>()
  readonly approvals = new Map<string, ApprovalProjection>()
  readonly pending = new Set<ApprovalProjection>()
  /** Every decision that counted, in order. */
  readonly decisions: DecisionRecord[] = []
  /** Why each decision that did not count was ignored, by its `decisionId`. */
  readonly ignored = new Map<string, string>()
  readonly entries: RunLogEntry[] = []
  readonly steps = new StepIndex()
  readonly timeline: TimelineItem[] = []
  /** Absent if the input failed validation. */
  input?: RunInput
  manifest?: TeamManifest
  routing?: RoutingDecision
  assessment?: RoutingAssessment
  formatVersion?: number
  /** A reset or a workflow retry has discarded part of the history. */
  hasDiscardedRecord = false
  paused = false
  traceId = ''
  startedAt = 0
  endedAt?: number
  attempt = 1
  suspended = false
  missing: string[] = []
  /** Set once the workflow has closed. */
  end?: RunEnd
  private recordedEnd?: RunEnd
  private now = 0

  constructor(runId: string) {
    this.runId = runId
  }

  /** The prompt of a run that was sent directly to one agent. */
  get directPrompt(): RunInput['prompt'] {
    return this.input && getDirectPrompt(this.input, this.routing)
  }

  begin(input: unknown, traceId: string, at: number): void {
    this.traceId = traceId
    this.startedAt = this.now = at
    try {
      this.input = checkRunInput(input)
      if (this.input.tasks) this.setPlan(this.input.tasks)
    } catch {
      // The workflow ends with the same validation error, and reports it.
    }
  }

  apply(entry: RunLogEntry): void {
    this.now = entry.at
    this.entries.push(entry)
    this.steps.add(entry)
    switch (entry.type) {
      case 'plan':
        this.setPlan(entry.tasks)
        break
      case 'routed':
        this.routing = entry.decision
        this.assessment = entry.assessment
        this.emit({ type: 'routed', decision: entry.decision })
        break
      case 'plan_revision':
        this.applyRevision(entry)
        break
      case 'patch_refused':
        this.emit({ type: 'recovery_decision', task: entry.trigger, why: entry.why })
        break
      case 'verdict':
      case 'breaker':
        this.emit(entry)
        break
      case 'unheard_failure':
        if (entry.task) this.taskIdsWithFailedHandlers.add(entry.task)
        this.emit({ type: 'error', error: entry.error })
        break
      case 'task_settled':
        this.settleTask(entry)
        break
      case 'team':
        for (const change of entry.changes) this.emit(this.team.add(change, entry.task))
        break
      case 'paused':
      case 'unpaused':
        this.paused = entry.type === 'paused'
        this.emit({ type: this.paused ? 'paused' : 'resumed' })
        break
      case 'stretch_began':
        this.beginConversation(entry)
        Object.assign(this.conversations.get(entry.frame.id) ?? {}, {
          runningEffectScope: entry.formatVersion && !entry.burst ? 'open calls' : 'any call',
        })
        if (this.input?.stream)
          this.timeline.push({ type: entry.type, frame: entry.frame.id, stretch: entry.stretch, at: entry.at })
        break
      case 'stretch_ended':
        this.endActivity(entry)
        break
      case 'retry':
        this.recordRetry(entry)
        break
      case 'frame_failed':
        this.failConversation(entry)
        break
      case 'dependents_failed':
        for (const id of entry.tasks) this.failTask(id, entry.error)
        break
      case 'approval_pending':
        this.openApproval(entry)
        break
      case 'approval_vote':
      case 'approval_decided':
        this.countDecision(entry)
        break
      case 'approval_withdrawn':
        this.pending.delete(this.approvals.get(entry.requestId) as ApprovalProjection)
        this.emit({ type: 'approval_withdrawn', requestId: entry.requestId })
        break
      case 'warning':
        this.emit({ type: 'warning', message: entry.message })
        break
      case 'signal_ignored':
        if (entry.decisionId) this.ignored.set(entry.decisionId, entry.why)
        this.emit({ type: 'warning', message: `A signal was ignored. ${entry.why}` })
        break
      case 'status':
        this.setStatus(entry)
        break
      case 'resumed':
        this.attempt++
        break
      case 'end':
        this.recordedEnd = { code: entry.code, error: entry.error }
    }
  }

  close(closeEvent: CloseEvent): void {
    this.now = this.endedAt = closeEvent.at
    this.end = this.recordedEnd ?? toRunEnd(closeEvent)
    this.suspended = this.paused = false
    this.missing = []
    this.pending.clear()
    for (const task of this.tasks.values()) {
      if (this.input?.planOnly && this.end.code === 'ok') this.tasks.table.release(task.node)
      if (this.input?.planOnly ? this.end.code === 'ok' : ['completed', 'failed', 'skipped'].includes(task.status))
        continue
      this.tasks.table.skip(task.node)
      this.emit({ type: 'task_skipped', ...describeTask(task) })
    }
    this.emit({ type: 'run_end', status: this.end.code, error: this.end.error })
  }

  private setPlan(specs: TaskSpec[]): void {
    this.tasks.setPlan(specs, this.input?.reused)
    this.emit({ type: 'plan', tasks: this.tasks.graph.map(toTask) })
  }

  private applyRevision({ revision, recovered }: EntryOf<'plan_revision'>): void {
    const number = this.revisions.push(revision)
    this.tasks.applyRevision(revision, number, recovered ?? (revision.added.length > 0 ? [revision.trigger] : []))
    this.emit({ type: 'plan_revision', number, revision })
    for (const id of revision.superseded)
      this.emit({ type: 'task_skipped', ...describeTask(this.tasks.get(id) as TaskProjection) })
  }

  private beginConversation({
    frame: { id },
    role,
    agent,
    parent,
    provisional,
    at,
    ...entry
  }: EntryOf<'stretch_began'>): void {
    const known = this.conversations.get(id)
    // A completed conversation resumes when it receives a revision request or a message.
    if (known && !known.done) return
    const task = this.tasks.get(entry.task ?? id)
    const about = { agent, role, task: task?.node.id, parent }
    const conversation = known ?? { id, ...about, provisional, usage: NO_USAGE, turns: 0, retries: 0, startedAt: at }
    this.conversations.set(id, Object.assign(conversation, { done: false, endedAt: undefined }))
    if (task?.node.id === id && task.status !== 'in_progress') {
      this.tasks.table.start(task.node)
      this.emit({ type: 'task_start', agent, ...describeTask(task) })
    }
    const { model, maxTurns } = (this.manifest && findAgentManifest(this.manifest, role, agent)) ?? {}
    this.emit({ type: 'agent_start', ...about, frame: id, model, maxTurns })
  }

  private endActivity({ frame: id, progress, stop: exit, at }: EntryOf<'stretch_ended'>): void {
    const conversation = this.conversations.get(id)
    if (!conversation) return
    if (progress ? progress.effectsMayFollow : !exit && conversation.runningEffectScope === 'any call')
      conversation.lostEffectScope = 'any call'
    else if (!progress && !exit) conversation.lostEffectScope ??= 'open calls'
    conversation.runningEffectScope = undefined
    if (progress) this.applyCheckpoint(conversation, progress)
    if (this.input?.stream)
      this.timeline.push({
        type: 'stretch_ended',
        frame: id,
        steps: progress?.steps ?? [],
        turns: conversation.turns,
        at,
      })
    if (!exit)
      this.emit({
        type: 'warning',
        message: `A worker was lost during ${id}, which carries on from its last saved step.`,
      })
    if (exit?.type !== 'done') return

    conversation.done = true
    conversation.endedAt = at
    const { agent, role, parent, turns, cost } = conversation
    this.emit({ type: 'agent_complete', agent, role, task: conversation.task, frame: id, parent, turns, cost })
    const task = this.tasks.get(id)
    if (task && exit.cached) task.annotations.cached = true
    if (task && !conversation.provisional) this.completeTask(task)
  }

  private settleTask({ task: id, error, verification, degradedTo }: EntryOf<'task_settled'>): void {
    const task = this.tasks.get(id)
    if (!task) return
    task.frame = degradedTo ?? id
    Object.assign(task.annotations, verification && { verification }, degradedTo && { degraded: true })
    if (error) this.failTask(id, error)
    else this.completeTask(task)
  }

  private completeTask(task: TaskProjection): void {
    if (task.status === 'completed') return
    for (const dependent of this.tasks.table.complete(task.node)) this.tasks.table.release(dependent)
    this.emit({ type: 'task_complete', agent: this.conversations.get(task.frame)?.agent ?? '', ...describeTask(task) })
  }

  private applyCheckpoint(
    conversation: ConversationProjection,
    { usage, cost, turns, notices = [] }: Checkpoint,
  ): void {
    conversation.usage = addUsage(conversation.usage, usage)
    if (turns > conversation.turns) conversation.retrying = undefined
    conversation.turns = turns
    if (cost !== undefined) conversation.cost = (conversation.cost ?? 0) + cost
    const { task } = conversation
    for (const notice of notices) {
      this.emit(
        notice.type === 'loop' ? { type: 'loop_detected', agent: conversation.agent, task } : { ...notice, task },
      )
    }
  }

  private recordRetry({ frame: id, error, delayMs }: EntryOf<'retry'>): void {
    const conversation = this.conversations.get(id)
    if (!conversation) return
    conversation.retries++
    conversation.retrying = { error, at: this.now + delayMs }
    this.emit({ type: 'task_retry', agent: conversation.agent, task: conversation.task, error, delayMs })
  }

  private failConversation({ frame: id, error, at }: EntryOf<'frame_failed'>): void {
    const conversation = this.conversations.get(id)
    if (conversation) Object.assign(conversation, { error, endedAt: at, retrying: undefined })
    if (conversation && error.kind === 'budget')
      this.emit({ type: 'budget_exceeded', agent: conversation.agent, task: conversation.task })
    if (this.tasks.has(id) && !conversation?.provisional) this.failTask(id, error)
    else if (!conversation?.task) this.emit({ type: 'error', agent: conversation?.agent, error })
    else if (conversation.role !== 'task' || error.kind !== 'budget')
      this.emit({
        type: 'warning',
        task: conversation.task,
        message: `"${conversation.agent}" failed: ${error.message}`,
      })
  }

  private failTask(id: string, error: ErrorInfo): void {
    const task = this.tasks.get(id)
    if (task) {
      task.error = error
      this.tasks.table.fail(task.node)
    }
    this.emit({ type: 'error', agent: this.conversations.get(id)?.agent, error, ...(task && describeTask(task)) })
  }

  private openApproval({ request, frame, content, at }: EntryOf<'approval_pending'>): void {
    const approval = { request, frame, content, requestedAt: at, votes: [] }
    this.approvals.set(request.id, approval)
    this.pending.add(approval)
    this.emit({ type: 'approval_pending', request })
  }

  private countDecision({ type, decision, at }: EntryOf<'approval_vote' | 'approval_decided'>): void {
    const approval = this.approvals.get(decision.requestId)
    if (!approval) return
    if (type === 'approval_vote') approval.votes.push(decision)
    else approval.verdict = decision
    if (approval.verdict) this.pending.delete(approval)
    this.decisions.push({ ...decision, scope: approval.request.scope, decidedAt: new Date(at) })
    this.emit({ type, decision })
  }

  private setStatus({ status: { state, missing } }: EntryOf<'status'>): void {
    const suspended = state === 'suspended'
    if (suspended && !this.suspended) this.emit({ type: 'suspended', missing })
    this.suspended = suspended
    this.missing = missing
  }

  private emit(event: LifecycleBody | undefined): void {
    if (event) this.timeline.push({ ...event, at: this.now })
  }
}

function describeTask({ node }: TaskProjection): { task: string; title: string } {
  return { task: node.id, title: node.spec.title }
}
