import type { ConversationRef } from '../../common/protocol/output-refs.ts'
import type { RunSnapshot } from '../../common/protocol/run-snapshot.ts'
import type { TaskNode } from '../../common/tasks/graph.ts'
import type { Judgement } from '../../common/tasks/judging.ts'
import type { TaskSpec } from '../../common/tasks/task-spec.ts'
import { TaskTable } from '../../common/tasks/task-table.ts'
import type { RunConfig } from '../run/run-config.ts'
import { restoreTaskExecution, type TaskExecution, toTaskSnapshot } from './task-execution.ts'

type Snapshot = Pick<RunSnapshot, 'statuses' | 'work' | 'answers' | 'failures' | 'output' | 'verdict'>

/** The run's tasks: their graph and statuses, those in progress, and the results of those that have ended. */
export class Plan {
  readonly table: TaskTable
  /** The tasks in progress, by id. */
  readonly executions: Record<string, TaskExecution>
  /** The outputs of completed tasks, by id. */
  readonly outputRefs: Record<string, ConversationRef>
  /** One line for each task that failed by itself, for the synthesis. */
  readonly failureMessages: Record<string, string>
  /** The tasks that a planner wrote, or that a reviewer or a revision put in place of the caller's. */
  taskSpecs?: TaskSpec[]
  output?: string
  /** The verdict of a consensus run. */
  verdict?: Judgement['verdict']
  /** Judges or children may run beside the tasks, so the size of the graph does not bound the run's concurrency. */
  fansOut = false
  private readonly config: RunConfig

  constructor(snapshot: Snapshot, taskSpecs: TaskSpec[] | undefined, config: RunConfig) {
    this.table = new TaskTable(snapshot.statuses)
    this.executions = mapValues(snapshot.work, restoreTaskExecution)
    this.outputRefs = snapshot.answers
    this.failureMessages = snapshot.failures
    this.output = snapshot.output
    this.verdict = snapshot.verdict
    this.taskSpecs = taskSpecs
    this.config = config
  }

  get graph(): TaskNode[] {
    return this.table.graph
  }

  findExecution(taskId: string | undefined): TaskExecution | undefined {
    return taskId === undefined ? undefined : this.executions[taskId]
  }

  toSnapshot(): Snapshot {
    return {
      statuses: this.table.statuses,
      work: mapValues(this.executions, toTaskSnapshot),
      answers: this.selectReferencedOutputs(),
      failures: this.failureMessages,
      output: this.output,
      verdict: this.verdict,
    }
  }

  /** A synthesis or a revision may reference any output. Otherwise only unfinished dependents do. */
  private selectReferencedOutputs(): Snapshot['answers'] {
    const { config, outputRefs, table } = this
    if (config.input.goal || config.loadedManifest?.recovery) return outputRefs
    const isUnfinished = (node: TaskNode): boolean => !['completed', 'failed'].includes(table.getStatus(node) ?? '')
    const referenced = table.graph.filter((node) => node.dependents.some(isUnfinished))
    return Object.fromEntries(referenced.flatMap(({ id }) => (outputRefs[id] ? [[id, outputRefs[id]]] : [])))
  }
}

function mapValues<From, To>(record: Record<string, From>, convert: (value: From) => To): Record<string, To> {
  return Object.fromEntries(Object.entries(record).map(([key, value]) => [key, convert(value)]))
}
