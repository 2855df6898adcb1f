import { PLAN_VERSION, type PlanArtifact } from '../../common/protocol/plan-artifact.ts'
import { SHORT_CIRCUIT } from '../../common/protocol/run-input.ts'
import { TASK_FIELDS, type Task } from '../../common/tasks/task-spec.ts'
import { FermataError } from '../../common/util/errors.ts'
import type { TaskRecord, TeamRunResult } from '../../history/views/results.ts'

/** Returns the final plan of a run, including a `planOnly` run, as JSON that can be stored, edited and rerun. */
export function createPlanArtifact(result: Pick<TeamRunResult, 'goal' | 'tasks'>): PlanArtifact {
  if (!Array.isArray(result?.tasks) || result.tasks.length === 0)
    throw new FermataError('INVALID_PLAN', 'This result has no plan. Pass the result of a run that completed planning.')
  const { goal } = result
  const tasks = listActiveTasks(result.tasks).map((task) =>
    task.id === SHORT_CIRCUIT && !task.prompt ? { ...task, prompt: goal } : task,
  )
  return JSON.parse(JSON.stringify({ version: PLAN_VERSION, goal, tasks }))
}

/** Returns the task specs, excluding those that a plan revision replaced. */
export function listActiveTasks(records: TaskRecord[]): Task[] {
  const kept = records.filter((task) => !task.supersededByRevision)
  const needed = new Set(kept.flatMap((task) => task.dependsOn))
  return kept
    .filter((task) => !task.recoveredByRevision || needed.has(task.id))
    .map((task) => Object.fromEntries(Object.entries(task).filter(([key]) => key in TASK_FIELDS)) as Task)
}
