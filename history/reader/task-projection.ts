import { applyRevision, type Revision } from '../../common/policy/plan-patch.ts'
import type { RunInput } from '../../common/protocol/run-input.ts'
import { buildGraph, type TaskNode } from '../../common/tasks/graph.ts'
import type { Judgement } from '../../common/tasks/judging.ts'
import type { TaskSpec, TaskStatus } from '../../common/tasks/task-spec.ts'
import { TaskTable } from '../../common/tasks/task-table.ts'
import type { ErrorInfo } from '../../common/util/errors.ts'

/** Annotations for a task whose result did not come from a normal execution. */
export interface TaskAnnotations {
  verification?: Judgement
  /** The task's agent failed, and its fallback agent produced the result. */
  degraded?: true
  /** The result is from the run that this one was forked from. */
  reused?: true
  cached?: true
  recoveredByRevision?: number
  supersededByRevision?: number
}

export interface TaskProjection {
  node: TaskNode
  readonly status: TaskStatus
  error?: ErrorInfo
  annotations: TaskAnnotations
  /** The id of the conversation that holds its result. */
  frame: string
}

/** A run's tasks by id, in the order of its plan. Their statuses are in the same `TaskTable` that the workflow uses. */
export class TaskProjections extends Map<string, TaskProjection> {
  readonly table = new TaskTable()

  get graph(): TaskNode[] {
    return this.table.graph
  }

  setPlan(specs: TaskSpec[], reused: RunInput['reused'] = {}): void {
    this.clear()
    this.table.setPlan(buildGraph(specs), ({ id }) => Object.hasOwn(reused, id))
    for (const node of this.graph) {
      const { annotations } = this.addTask(node)
      if (Object.hasOwn(reused, node.id)) annotations.reused = true
      if (annotations.reused && reused[node.id]?.degraded) annotations.degraded = true
    }
  }

  applyRevision(revision: Revision, revisionNumber: number, recoveredIds: string[]): void {
    this.table.setGraph(buildGraph(applyRevision(this.graph, revision)), revision.superseded)
    for (const node of this.graph) {
      Object.assign(this.get(node.id) ?? this.addTask(node), { node })
      if (this.table.isReleasable(node)) this.table.release(node)
    }
    for (const id of revision.superseded)
      Object.assign(this.get(id) ?? {}, { annotations: { supersededByRevision: revisionNumber } })
    for (const task of recoveredIds.map((id) => this.get(id)))
      if (task?.status === 'failed') task.annotations.recoveredByRevision = revisionNumber
  }

  private addTask(node: TaskNode): TaskProjection {
    const { table } = this
    const task = {
      node,
      get status(): TaskStatus {
        return table.getStatus(node) as TaskStatus
      },
      annotations: {},
      frame: node.id,
    }
    this.set(node.id, task)
    return task
  }
}
