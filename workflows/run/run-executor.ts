import { proxyLocalActivities } from '@temporalio/workflow'
import { getBudgetLimit } from '../../common/policy/budget.ts'
import { assertStartable } from '../../common/policy/check-start.ts'
import type { Activities, ManifestResult } from '../../common/protocol/activities.ts'
import { checkRunInput } from '../../common/protocol/run-input.ts'
import type { RunSnapshot } from '../../common/protocol/run-snapshot.ts'
import type { TeamManifest } from '../../common/protocol/team-manifest.ts'
import type { RunEnd } from '../../common/protocol/workflow-events.ts'
import { FermataError } from '../../common/util/errors.ts'
import { runConversation } from '../agent/conversation.ts'
import { buildSynthesisSpec } from '../agent/conversation-specs.ts'
import { buildEditedPlan } from '../approvals/check-decision.ts'
import { evaluatePlanGate } from '../approvals/gates.ts'
import { runNotificationLoop } from '../approvals/notifications.ts'
import { Scheduler } from '../tasks/scheduler.ts'
import { BackgroundWork } from '../team/background-work.ts'
import { startObserver } from './observer.ts'
import { createPlan, loadTasks, replacePlan } from './planning.ts'
import type { Run } from './run.ts'

export interface WorkflowOutcome extends RunEnd {
  output?: string
}

type RunPhase =
  | { type: 'loading_memory' }
  /** Until the plan has passed its gate. */
  | { type: 'planning' }
  /** Includes the synthesis. */
  | { type: 'running_tasks' }
  /** Only the team's background work is left. */
  | { type: 'finishing'; wasPlanApproved: boolean }

// A local activity, because it only reads the worker's registry and a round trip would delay every run.
const { fermataSetup } = proxyLocalActivities<Activities>({ startToCloseTimeout: '10s', summary: 'Load the team' })

/** Takes a run through its phases: load the team, route, plan, run the tasks, synthesise. */
export class RunExecutor {
  /** An execution must not close before this settles, because the server drops a child that it has not started. */
  observerStart?: Promise<unknown>
  private readonly run: Run
  private readonly scheduler: Scheduler
  private phase: RunPhase

  constructor(run: Run, snapshot: RunSnapshot) {
    this.run = run
    this.scheduler = new Scheduler(run, snapshot)
    this.phase = restorePhase(snapshot)
  }

  async execute(): Promise<WorkflowOutcome> {
    const { config, control, semaphore, budget, plan } = this.run
    config.input = checkRunInput(config.input)
    config.loadedManifest ??= await loadManifest(this.run)
    if (!config.loadedManifest) return control.getRunEnd()
    const { input, manifest } = config
    if (manifest.isObserved) this.observerStart = startObserver(config)
    semaphore.limit = manifest.maxConcurrency
    control.limiter.maxHistoryEvents = manifest.maxHistoryEvents ?? Infinity
    budget.limit = getBudgetLimit(manifest, input)
    // `input.tasks` is checked as its graph is built. A later format's rules do not refuse a run that has begun.
    assertStartable({ ...input, tasks: undefined }, manifest, plan.table.statuses.length > 0 ? {} : config)

    // Background work and notifications end the run only by failing.
    return new Promise((resolve, reject) => {
      this.executePhases(new BackgroundWork(this.run, reject)).then(resolve, reject)
      if (manifest.hasNotifier) runNotificationLoop(this.run).catch(reject)
    })
  }

  toSnapshot(): RunSnapshot {
    const { run, phase } = this
    return {
      memoryLoaded: phase.type !== 'loading_memory' || undefined,
      planApproved: phase.type === 'finishing' ? phase.wasPlanApproved : phase.type === 'running_tasks',
      solved: phase.type === 'finishing' || undefined,
      ...run.config.toSnapshot(),
      ...run.events.toSnapshot(),
      ...run.control.toSnapshot(),
      ...run.mutex.toSnapshot(),
      ...run.approvals.toSnapshot(),
      ...run.budget.toSnapshot(),
      ...run.conversations.toSnapshot(),
      ...run.plan.toSnapshot(),
      ...run.team.toSnapshot(),
      ...this.scheduler.toSnapshot(),
    }
  }

  private async executePhases(background: BackgroundWork): Promise<WorkflowOutcome> {
    const { config, control, plan, team } = this.run
    team.storesResults = config.manifest.sharedMemory !== undefined
    plan.fansOut = config.manifest.hasChildren || config.manifest.recovery !== undefined
    const taskSpecs = plan.taskSpecs ?? config.input.tasks
    if (taskSpecs) loadTasks(this.run, taskSpecs)

    await background.start({ loadsMemory: this.phase.type === 'loading_memory' })
    if (this.phase.type === 'loading_memory') this.phase = { type: 'planning' }
    if (this.phase.type !== 'finishing') {
      plan.output = await this.planAndRunTasks(background)
      this.phase = { type: 'finishing', wasPlanApproved: this.phase.type === 'running_tasks' }
    }
    await background.waitUntilIdle()
    return { ...control.getRunEnd(), output: plan.output }
  }

  /** Returns the run's output, if it has one. */
  private async planAndRunTasks(background: BackgroundWork): Promise<string | undefined> {
    const { run } = this
    const { config, plan } = run
    if (plan.graph.length === 0) {
      const taskSpecs = await createPlan(run)
      if (!taskSpecs) return undefined
      replacePlan(run, taskSpecs)
    }
    if (this.phase.type === 'planning') {
      const gateResult = await evaluatePlanGate(run)
      if (gateResult) this.phase = { type: 'running_tasks' }
      if (gateResult?.edit) replacePlan(run, buildEditedPlan(config, gateResult.edit))
    }
    if (config.input.planOnly) return undefined

    await this.scheduler.runAllTasks()
    await background.waitUntilIdle()
    const { goal, synthesis } = config.input
    const hasSynthesis = goal && synthesis !== false && !config.directPrompt && config.routing?.source !== 'declared'
    return hasSynthesis ? runSynthesis(run, goal) : plan.output
  }
}

function restorePhase({ memoryLoaded, planApproved, solved }: RunSnapshot): RunPhase {
  if (solved) return { type: 'finishing', wasPlanApproved: planApproved }
  if (planApproved) return { type: 'running_tasks' }
  return { type: memoryLoaded ? 'planning' : 'loading_memory' }
}

async function loadManifest({ config, control }: Pick<Run, 'config' | 'control'>): Promise<TeamManifest | undefined> {
  const request = { team: config.input.team, needsPrices: config.input.maxCostBudget !== undefined }
  const result = await control.invokeActivity<ManifestResult>('manifest', 0, () => fermataSetup(request))
  if (result?.fault) throw new FermataError(result.fault.code, result.fault.message, result.fault)
  return result?.setup
}

async function runSynthesis(run: Run, goal: string): Promise<string | undefined> {
  const { control, conversations, plan } = run
  if (control.isHalted && !conversations.find('synthesis')) return undefined
  if (!plan.table.statuses.includes('completed')) return undefined
  const end = await runConversation(run, buildSynthesisSpec(run, goal))
  if (end.type === 'failed') control.recordFailure({ ...end.error, message: `Synthesis failed: ${end.error.message}` })
  return end.type === 'done' ? end.output : undefined
}
