import { assertRunnable } from '../../common/policy/eligibility.ts'
import { buildRoleTasks } from '../../common/policy/governance.ts'
import { selectSingleAgent } from '../../common/policy/routing.ts'
import { createReusedOutputRef } from '../../common/protocol/output-refs.ts'
import { formatSubject, SHORT_CIRCUIT } from '../../common/protocol/run-input.ts'
import { getRoster, listAssignableAgents } from '../../common/protocol/team-manifest.ts'
import { buildGraph, type TaskNode } from '../../common/tasks/graph.ts'
import { resolveAssignees, type TaskSpec } from '../../common/tasks/task-spec.ts'
import { type ErrorInfo, FermataError } from '../../common/util/errors.ts'
import { runConversation } from '../agent/conversation.ts'
import { buildPlannerSpec } from '../agent/conversation-specs.ts'
import { USER_SENDER } from '../team/team-state-manager.ts'
import { routeGoal } from './routing.ts'
import type { Run } from './run.ts'

/** Returns the tasks of a run that was given none, or `undefined` if the run halts first. */
export async function createPlan(run: Run): Promise<TaskSpec[] | undefined> {
  const { config } = run
  const { input, manifest } = config
  const { goal = '', agent, consensus: { coProposers = [], ...verify } = {} } = input
  const title = formatSubject(input, 80)
  if (agent) {
    const proposers = [agent, ...coProposers].map((name) => ({ title, assignee: name }))
    const [task] = resolveAssignees(proposers, listAssignableAgents(manifest))
    return [{ ...(task as TaskSpec), model: input.model, verify: input.consensus && verify }]
  }

  if (!config.routing) await routeGoal(run, goal)
  if (!config.routing) return undefined
  if (config.routing.source === 'declared') return buildRoleTasks(input, goal)
  if (config.routing.mode === 'single')
    return [{ id: SHORT_CIRCUIT, title, model: input.model, assignee: selectSingleAgent(getRoster(manifest), goal) }]
  const end = await runConversation(run, buildPlannerSpec(config, goal))
  if (end.type === 'failed') throw createPlanningError(end.error)
  return end.type === 'done' ? end.plan : undefined
}

/** Starts again from `taskSpecs`, which a planner wrote or a reviewer edited. */
export function replacePlan(run: Pick<Run, 'config' | 'events' | 'plan' | 'team'>, taskSpecs: TaskSpec[]): void {
  run.plan.taskSpecs = taskSpecs
  run.plan.table.statuses = []
  loadTasks(run, taskSpecs)
  run.events.record({ type: 'plan', tasks: taskSpecs })
}

/** Builds the graph of `taskSpecs`. Tasks keep the statuses that an earlier execution gave them. */
export function loadTasks({ config, plan, team }: Pick<Run, 'config' | 'plan' | 'team'>, taskSpecs: TaskSpec[]): void {
  const { input, manifest } = config
  const graph = buildGraph(resolveAssignees(taskSpecs, listAssignableAgents(manifest)))
  team.storesResults ||= taskSpecs.some((spec) => spec.memoryScope === 'all')
  plan.fansOut ||= taskSpecs.some((spec) => spec.verify)
  if (plan.table.statuses.length > 0) {
    plan.table.setGraph(graph)
    return
  }

  const isReused = ({ id }: TaskNode): boolean => Object.hasOwn(input.reused ?? {}, id)
  const tasksToRun = graph.filter((node) => !isReused(node))
  assertRunnable(tasksToRun, manifest, input.verifyJudges, config)
  plan.table.setPlan(graph, isReused)
  for (const { id, spec } of graph.filter(isReused)) {
    const outputRef = createReusedOutputRef(config, id)
    plan.outputRefs[id] = outputRef
    team.recordResult(id, spec.assignee ?? USER_SENDER, outputRef)
  }
}

function createPlanningError({ code, message, ...details }: ErrorInfo): FermataError {
  const planningCode = details.kind === 'provider' ? 'COORDINATOR_DECOMPOSITION_FAILED' : code
  return new FermataError(planningCode, `Planning failed: ${message}`, details)
}
