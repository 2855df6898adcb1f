import { UNLIMITED } from '../../common/policy/budget.ts'
import { assertRunnable } from '../../common/policy/eligibility.ts'
import {
  applyRevision,
  buildRevision,
  isEmptyPatch,
  type PlanPatch,
  type RecordedRecovery,
  type Revision,
} from '../../common/policy/plan-patch.ts'
import type { CallbackResult, ReplanRequest } from '../../common/protocol/activities.ts'
import { hasRule } from '../../common/protocol/format.ts'
import type { PromptPart } from '../../common/protocol/output-refs.ts'
import type { RunSnapshot, TaskEnd } from '../../common/protocol/run-snapshot.ts'
import { COORDINATOR, getRoster, listAgentNames } from '../../common/protocol/team-manifest.ts'
import { buildGraph, type TaskNode } from '../../common/tasks/graph.ts'
import { resolveAssignees, type TaskStatus } from '../../common/tasks/task-spec.ts'
import { FermataError, getErrorMessage } from '../../common/util/errors.ts'
import { LIMITS } from '../../common/util/limits.ts'
import { toSingleLine } from '../../common/util/text.ts'
import { runConversation } from '../agent/conversation.ts'
import { buildCoordinatorSpec } from '../agent/conversation-specs.ts'
import { evaluatePatchGate } from '../approvals/gates.ts'
import { invokeCallback } from '../run/callbacks.ts'
import type { Run } from '../run/run.ts'
import type { ReplanningPhase, TaskExecution } from './task-execution.ts'

export type ReplannerSnapshot = Pick<RunSnapshot, 'revisions' | 'addedTasks' | 'tasksWithEffects'>

/** Outcomes are replanned one at a time, so that each sees the plan as the previous one left it. No agent has this name. */
const MUTEX_KEY = COORDINATOR
const MAX_PROMPT_TASKS = 200
const MAX_PROMPT_RESULT_CHARS = 20_000

/** Lets the team's replanner revise the plan after a task has ended, before the task's dependents start or fail. */
export class Replanner {
  private readonly run: Run
  private readonly onRevised: () => void
  private readonly takeoverIds: Set<string>
  private revisionCount: number
  private addedTaskCount: number

  constructor(run: Run, snapshot: ReplannerSnapshot, onRevised: () => void) {
    this.run = run
    this.onRevised = onRevised
    this.takeoverIds = new Set(snapshot.tasksWithEffects)
    this.revisionCount = snapshot.revisions
    this.addedTaskCount = snapshot.addedTasks
  }

  /** Whether the task takes over from one that failed after side effects. */
  isTakeover(taskId: string): boolean {
    return this.takeoverIds.has(taskId)
  }

  async handleTaskEnd(node: TaskNode, execution: TaskExecution, end: TaskEnd): Promise<void> {
    const { mutex } = this.run
    const { phase } = execution
    const replanning: ReplanningPhase =
      phase.type === 'replanning' ? phase : { type: 'replanning', previous: phase, end }
    execution.phase = replanning
    if (end.type === 'failed' && (execution.hasEffects || execution.isTakeover)) this.takeoverIds.add(node.id)
    if (this.shouldReplan(end)) {
      await mutex.acquire(MUTEX_KEY, node.id)
      await this.replan(node, replanning)
    }
    mutex.release(MUTEX_KEY, node.id)
  }

  toSnapshot(): ReplannerSnapshot {
    const tasksWithEffects = this.takeoverIds.size > 0 ? [...this.takeoverIds] : undefined
    return { revisions: this.revisionCount, addedTasks: this.addedTaskCount, tasksWithEffects }
  }

  private get recovery(): RecordedRecovery {
    return this.run.config.manifest.recovery as RecordedRecovery
  }

  private get isStrict(): boolean {
    return hasRule(this.run.config, 'strictPatches')
  }

  private shouldReplan(end: TaskEnd): boolean {
    const { config, control } = this.run
    if (control.isHalted || config.input.fixedPlan || config.directPrompt || config.routing?.source === 'declared')
      return false
    const isBelowLimit = this.revisionCount < this.recovery.maxPlanRevisions
    if (this.recovery.by === 'model') return end.type === 'failed' && isBelowLimit
    // At the limit the callback is still invoked, because a run that needs another patch is not complete.
    return this.isStrict || isBelowLimit
  }

  private async replan(node: TaskNode, phase: ReplanningPhase): Promise<void> {
    const { approvals, control, events } = this.run
    if (!this.shouldReplan(phase.end)) return
    try {
      if (!phase.patch) {
        const result = await this.requestPatch(node, phase.end)
        if (result?.fault) throw new FermataError(result.fault.code, result.fault.message)
        phase.patch = result?.value
      }
      if (phase.patch && !isEmptyPatch(phase.patch)) await this.applyPatch(node, phase, phase.patch)
    } catch (error) {
      if (!(error instanceof FermataError)) throw error
      approvals.withdraw(`${node.id}.patch`)
      events.record({ type: 'patch_refused', trigger: node.id, why: getErrorMessage(error) })
      // A gate's rejection is a decision. Without a patch, a failed task's own error fails the run.
      if (this.isStrict && error.code !== 'APPROVAL_REJECTED' && (phase.patch || phase.end.type === 'done')) {
        const message = `Replanning after "${node.spec.title}" failed: ${error.message}`
        control.recordFailure({ ...error.info, message })
      }
    }
  }

  private async applyPatch(trigger: TaskNode, phase: ReplanningPhase, patch: PlanPatch): Promise<void> {
    const { events, plan } = this.run
    phase.reviewedRevision ??= this.resolvePatch(patch, trigger).revision
    const gateResult = await evaluatePatchGate(this.run, phase.reviewedRevision)
    if (!gateResult) return
    if (gateResult.rejection) throw new FermataError('APPROVAL_REJECTED', gateResult.rejection)
    // Other tasks have continued while a person decided.
    const { revision, graph } = this.resolvePatch(patch, trigger)
    if (JSON.stringify(revision) !== JSON.stringify(phase.reviewedRevision))
      throw new FermataError('INVALID_PLAN_PATCH', 'The run moved on while the patch was reviewed.')

    plan.table.setGraph(graph, revision.superseded)
    plan.taskSpecs = graph.map(({ spec }) => spec)
    this.revisionCount++
    this.addedTaskCount += revision.added.length
    const execution = plan.findExecution(trigger.id)
    if (execution && !this.isStrict && revision.added.length > 0) execution.recovered = true
    const recovered = this.isStrict ? this.recoverReplacedTasks(revision) : undefined
    events.record({ type: 'plan_revision', revision, recovered })
    this.onRevised()
  }

  /** Returns the ids of the replaced tasks whose failure has not yet failed the run, and now will not. */
  private recoverReplacedTasks({ added, trigger }: Revision): string[] {
    // A task may repeat the work of the failed one without naming it in `replaces`.
    const followsEffects = this.findTaskEnd(trigger)?.type === 'failed' && this.isTakeover(trigger)
    return added.flatMap(({ id, replaces = '' }) => {
      if (followsEffects || this.isTakeover(replaces)) this.takeoverIds.add(id)
      const replaced = this.run.plan.findExecution(replaces)
      if (!replaced || this.findTaskEnd(replaces)?.type !== 'failed') return []
      replaced.recovered = true
      return replaces
    })
  }

  /** Returns the revision that `patch` would make now, and the graph after it. */
  private resolvePatch(patch: PlanPatch, trigger: TaskNode): { revision: Revision; graph: TaskNode[] } {
    const { config, plan, team } = this.run
    const { graph } = plan
    this.assertWithinLimits(patch)
    const agentNames = listAgentNames(getRoster(config.manifest))
    const revision = buildRevision(patch, graph, trigger.id, (node) => this.getStatus(node))
    revision.added = resolveAssignees(revision.added, agentNames)
    // Otherwise a replanner could bypass the judges of a rejected answer by replacing its task.
    for (const task of this.isStrict ? revision.added : [])
      task.verify ??= task.replaces ? graph.find(({ id }) => id === task.replaces)?.spec.verify : undefined
    revision.retargeted = resolveAssignees(
      revision.retargeted.map((each) => ({ ...each, title: each.taskId })),
      agentNames,
    ).map(({ taskId, assignee }) => ({ taskId, assignee }))

    const revisedGraph = buildGraph(applyRevision(graph, revision))
    const unstarted = revisedGraph.filter((node) => ['pending', 'blocked', undefined].includes(this.getStatus(node)))
    assertRunnable(unstarted, config.manifest, config.input.verifyJudges, config)
    if (revisedGraph.some(({ spec }) => spec.memoryScope === 'all')) team.storesResults = true
    return { revision, graph: revisedGraph }
  }

  private assertWithinLimits({ addTasks = [] }: PlanPatch): void {
    const { maxPlanRevisions, maxAddedTasks } = this.recovery
    if (this.revisionCount >= maxPlanRevisions) {
      const message = `The plan has had its maxPlanRevisions of ${maxPlanRevisions}. Raise it.`
      throw new FermataError('INVALID_PLAN_PATCH', message)
    }
    const remaining = Math.min(maxAddedTasks - this.addedTaskCount, LIMITS.tasks - this.run.plan.graph.length)
    if (addTasks.length > remaining) {
      const message = `It adds ${addTasks.length} tasks, and maxAddedTasks leaves ${remaining}.`
      throw new FermataError('INVALID_PLAN_PATCH', message)
    }
  }

  private findTaskEnd(taskId: string): TaskEnd | undefined {
    const phase = this.run.plan.findExecution(taskId)?.phase
    return phase?.type === 'replanning' ? phase.end : undefined
  }

  /** A task that has ended and waits for the replanner counts as ended. */
  private getStatus(node: TaskNode): TaskStatus | undefined {
    const end = this.findTaskEnd(node.id)
    if (!end) return this.run.plan.table.getStatus(node)
    return end.type === 'done' ? 'completed' : 'failed'
  }

  private async requestPatch(node: TaskNode, end: TaskEnd): Promise<CallbackResult<PlanPatch> | undefined> {
    const { run } = this
    if (this.recovery.by === 'callback') {
      const options = { callerId: `replanner of ${node.id}`, summary: `Reconsider the plan after "${node.spec.title}"` }
      return invokeCallback(run, 'fermataReplan', this.buildReplanRequest(node, end), options)
    }
    const spec = buildCoordinatorSpec(run.config, 'replanner', () => this.buildPrompt(node, end))
    const result = await runConversation(run, { ...spec, id: `${node.id}:replanner` })
    if (result.type === 'halted') return undefined
    return result.type === 'done' ? { type: 'called', value: result.patch } : { type: 'called', fault: result.error }
  }

  private buildReplanRequest({ id }: TaskNode, end: TaskEnd): ReplanRequest {
    const { config, budget } = this.run
    const isRejected = end.type === 'failed' && end.error.code === 'VERIFICATION_REJECTED'
    const [tokenBudgetRemaining, costBudgetRemaining] = (['tokens', 'cost'] as const).map((unit) =>
      budget.limit[unit] < UNLIMITED ? Math.max(0, budget.limit[unit] - budget.spent[unit]) : undefined,
    )
    return {
      team: config.input.team,
      task: id,
      kind: end.type === 'done' ? 'success' : isRejected ? 'verification_rejected' : 'failure',
      verification: end.verification,
      planRevision: this.revisionCount,
      tokenBudgetRemaining,
      costBudgetRemaining,
    }
  }

  private buildPrompt(trigger: TaskNode, end: TaskEnd): PromptPart[] {
    const { goal } = this.run.config.input
    const { graph } = this.run.plan
    const tasks = graph.length > MAX_PROMPT_TASKS ? graph.filter((node) => this.getStatus(node) !== 'completed') : graph
    const lines = tasks.slice(0, MAX_PROMPT_TASKS).map((node) => {
      const { title, description = '', assignee } = node.spec
      const dependsOn = node.dependencies.slice(0, 20).map(({ id }) => id)
      const about = toSingleLine(description, 200)
      return JSON.stringify({ id: node.id, title, about, assignee, dependsOn, status: this.getStatus(node) })
    })
    return [
      goal ? `# Goal\n\n${goal}\n\n` : '',
      `# The plan\n\n${lines.join('\n')}\n\nYou may add ${this.recovery.maxAddedTasks - this.addedTaskCount} more tasks.`,
      `\n\n# ${trigger.id} has ${end.type === 'done' ? 'completed' : 'failed'}\n\n`,
      end.type === 'done' ? { ...end.answer, max: MAX_PROMPT_RESULT_CHARS } : end.error.message,
    ]
  }
}
