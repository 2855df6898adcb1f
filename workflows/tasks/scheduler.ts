import { Heap } from 'heap-js'
import { computeRanks } from '../../common/policy/dispatch-order.ts'
import type { Done, RunSnapshot } from '../../common/protocol/run-snapshot.ts'
import { listDescendants, type TaskNode } from '../../common/tasks/graph.ts'
import type { TaskTable } from '../../common/tasks/task-table.ts'
import { createErrorInfo, type ErrorInfo } from '../../common/util/errors.ts'
import { toSingleLine } from '../../common/util/text.ts'
import { evaluateRoundGate } from '../approvals/gates.ts'
import type { Run } from '../run/run.ts'
import { AgentAssigner, type AgentAssignerSnapshot } from './agent-assigner.ts'
import { attemptTask } from './attempt.ts'
import { Replanner, type ReplannerSnapshot } from './replanner.ts'
import type { TaskExecution } from './task-execution.ts'

type Snapshot = Pick<RunSnapshot, 'rounds' | 'completedInRound'> & AgentAssignerSnapshot & ReplannerSnapshot

interface ReadyTask {
  node: TaskNode
  rank: number
  sequence: number
}

/** No task starts while this many are in progress, which bounds the approval requests in a snapshot. */
const MAX_OPEN_TASKS = 1000

/** Starts each task as soon as its dependencies are complete and a permit is free. */
export class Scheduler {
  private readonly run: Run
  private readonly table: TaskTable
  private readonly assigner: AgentAssigner
  private readonly replanner: Replanner
  private readonly readyQueue = new Heap<ReadyTask>((a, b) => b.rank - a.rank || a.sequence - b.sequence)
  /** Tasks that an earlier execution started, last first. */
  private resumedTasks: TaskNode[] = []
  private ranks: number[] = []
  private nextSequence = 0
  private openTaskCount = 0
  /** Under a round gate: the rounds that have passed it, the tasks completed since, and those that wait for it. */
  private roundCount: number
  private completedInRound: number[]
  private nextRound: TaskNode[] = []

  constructor(run: Run, snapshot: Snapshot) {
    this.run = run
    this.table = run.plan.table
    this.assigner = new AgentAssigner(run, snapshot)
    this.replanner = new Replanner(run, snapshot, () => this.rebuildReadyQueue())
    this.roundCount = snapshot.rounds
    this.completedInRound = snapshot.completedInRound
  }

  /** Resolves when no task is in progress and none can start. */
  async runAllTasks(): Promise<void> {
    const { run, table } = this
    this.resumedTasks = table.graph.filter((node) => table.getStatus(node) === 'in_progress').reverse()
    this.rebuildReadyQueue()
    await this.runReadyTasks()
    while (this.nextRound.length > 0 && !run.control.isHalted) {
      const next = this.nextRound.toSorted((a, b) => a.index - b.index)
      const completed = this.completedInRound.flatMap((index) => table.graph[index] ?? [])
      // The first round has no gate, and rounds are numbered from 1.
      if (!(await evaluateRoundGate(run, this.roundCount + 2, completed, next))) return
      this.roundCount++
      this.completedInRound = []
      this.nextRound = []
      for (const node of next) this.enqueue(node)
      await this.runReadyTasks()
    }
  }

  toSnapshot(): Snapshot {
    const { roundCount: rounds, completedInRound } = this
    return { rounds, completedInRound, ...this.assigner.toSnapshot(), ...this.replanner.toSnapshot() }
  }

  /** Derives the ready tasks from the statuses, when an execution starts and after a plan revision. */
  private rebuildReadyQueue(): void {
    const { table } = this
    this.ranks = computeRanks(table.graph, this.run.config.manifest.scheduling.strategy)
    this.readyQueue.clear()
    for (const node of table.graph) {
      if (table.getStatus(node) === 'pending') this.enqueue(node)
      else if (table.isReleasable(node)) this.unblock(node)
    }
  }

  private unblock(node: TaskNode): void {
    if (this.run.config.manifest.hasRoundGate) this.nextRound.push(node)
    else this.enqueue(node)
  }

  private enqueue(node: TaskNode): void {
    this.table.release(node)
    this.run.events.isDirty = true
    this.readyQueue.push({ node, rank: this.ranks[node.index] ?? 0, sequence: this.nextSequence++ })
  }

  private runReadyTasks(): Promise<void> {
    return new Promise((resolve, reject) => {
      const { semaphore } = this.run
      let isStarting = false
      const startTasks = (): void => {
        // A task that waits for approval releases its permit at once. The loop below sees that without recursion.
        if (isStarting) return
        isStarting = true
        for (let node = this.peekNextTask(); node && semaphore.tryAcquire(); node = this.peekNextTask()) {
          if (!this.resumedTasks.pop()) this.readyQueue.pop()
          this.openTaskCount++
          this.runTask(node).catch(reject)
        }
        isStarting = false
        if (this.openTaskCount > 0 || this.peekNextTask()) return
        semaphore.onAvailable = undefined
        resolve()
      }
      semaphore.onAvailable = startTasks
      startTasks()
    })
  }

  private peekNextTask(): TaskNode | undefined {
    const canStart = !this.run.control.isHalted && this.openTaskCount < MAX_OPEN_TASKS
    return this.resumedTasks.at(-1) ?? (canStart ? this.readyQueue.peek()?.node : undefined)
  }

  private async runTask(node: TaskNode): Promise<void> {
    const { run, table, assigner, replanner } = this
    const { executions } = run.plan
    executions[node.id] ??= {
      index: node.index,
      agent: assigner.assignAgent(node),
      phase: { type: 'awaiting_dispatch' },
    }
    const execution = executions[node.id] as TaskExecution
    if (replanner.isTakeover(node.id)) execution.isTakeover = true
    table.start(node)
    run.events.isDirty = true

    const { phase } = execution
    const end = phase.type === 'replanning' ? phase.end : await attemptTask(run, node, execution, assigner)
    if (end.type !== 'halted' && run.config.manifest.recovery) await replanner.handleTaskEnd(node, execution, end)
    // A plan revision builds a new graph, so `node` may be stale.
    const currentNode = table.graph[node.index] as TaskNode
    if (end.type === 'halted') table.skip(currentNode)
    else if (end.type === 'failed') this.failTask(currentNode, end.error, execution)
    else this.completeTask(currentNode, end, execution)
    run.events.isDirty = true

    delete executions[node.id]
    assigner.releaseAgent(execution.agent, node.id)
    this.openTaskCount--
    run.semaphore.release()
  }

  private completeTask(node: TaskNode, { answer, output }: Done, { agent }: TaskExecution): void {
    const { config, plan, team } = this.run
    plan.outputRefs[node.id] = answer
    plan.output = output ?? plan.output
    team.recordResult(node.id, agent, answer)
    if (config.manifest.hasRoundGate) this.completedInRound.push(node.index)
    for (const dependent of this.table.complete(node)) this.unblock(dependent)
  }

  private failTask(node: TaskNode, error: ErrorInfo, { recovered }: TaskExecution): void {
    const { table } = this
    const { config, control, events, plan } = this.run
    const blockedDescendants = listDescendants([node], (dependent) => table.getStatus(dependent) === 'blocked')
    const message = config.input.prompt ? error.message : `Task "${node.spec.title}" failed: ${error.message}`
    if (!recovered || blockedDescendants.length > 0) control.recordFailure({ ...error, message })
    if (config.input.goal || config.manifest.recovery) plan.failureMessages[node.id] = toSingleLine(error.message, 300)

    for (const each of [node, ...blockedDescendants]) table.fail(each)
    if (blockedDescendants.length === 0) return
    const reason = `It did not run, because task "${node.spec.title}" failed.`
    events.record({
      type: 'dependents_failed',
      tasks: blockedDescendants.map(({ id }) => id),
      error: createErrorInfo('DEPENDENCY_FAILED', reason, { kind: 'framework' }),
    })
  }
}
