import { proxyLocalActivities } from '@temporalio/workflow'
import { assertRunnable } from '../../common/policy/eligibility.ts'
import type { Activities, DecisionCheckResult } from '../../common/protocol/activities.ts'
import { type ApprovalSummary, type Edit, getEditedArguments } from '../../common/protocol/approvals.ts'
import type { ReceivedDecision } from '../../common/protocol/run-snapshot.ts'
import { listAssignableAgents } from '../../common/protocol/team-manifest.ts'
import { allocateTaskIds, buildGraph } from '../../common/tasks/graph.ts'
import { checkTaskSpecs, resolveAssignees, type TaskSpec } from '../../common/tasks/task-spec.ts'
import { getErrorMessage } from '../../common/util/errors.ts'
import type { RunConfig } from '../run/run-config.ts'
import type { RunControl } from '../run/run-control.ts'

const { fermataCheckDecision } = proxyLocalActivities<Activities>({
  startToCloseTimeout: '30s',
  retry: { maximumAttempts: 10 },
  summary: 'Check a decision',
})

/** Returns why a decision does not count. Only a worker can check a reviewer, a tool's arguments or a signal's time. */
export function getDecisionError(
  { config, control }: { config: RunConfig; control: RunControl },
  request: ApprovalSummary,
  received: ReceivedDecision,
): Promise<string | undefined> | string | undefined {
  const { edit } = received.decision
  const editError = edit && getEditError(config, request, edit)
  if (editError || !(request.reviewers || getEditedArguments(edit) || received.mayBeLate)) return editError
  return control
    .invokeActivity<DecisionCheckResult>(`decision ${request.id}`, 0, () =>
      fermataCheckDecision({ team: config.input.team, request, ...received }),
    )
    .then(
      (result) => (result ? result.fault : 'The run has stopped.'),
      (error) => `It could not be checked, so send it again: ${getErrorMessage(error.cause ?? error)}`,
    )
}

function getEditError(config: RunConfig, { scope }: ApprovalSummary, edit: Edit): string | undefined {
  const keys = Object.keys(edit).join()
  if (scope === 'tool_call')
    return keys === 'input' || keys === 'rawInput' ? undefined : 'The edit of a tool call must be { input }.'
  if (scope !== 'plan' || config.directPrompt) return 'Only a tool call, or the plan of a graph, can be edited.'
  if (config.input.reused) return 'The plan of a fork cannot be edited. Reject it, and fork again with the edits.'
  if (keys !== 'tasks') return 'The edit of a plan must be { tasks }.'
  try {
    buildEditedPlan(config, edit)
    return undefined
  } catch (error) {
    return `The edited plan cannot run. ${getErrorMessage(error)}`
  }
}

export function buildEditedPlan(config: RunConfig, { tasks = [] }: Edit): TaskSpec[] {
  const specs = resolveAssignees(checkTaskSpecs(tasks), listAssignableAgents(config.manifest))
  // A task that the reviewer added has no id, and the default id of its index may belong to another task.
  const usedIds = specs.flatMap(({ id }) => id ?? [])
  const newIds = allocateTaskIds(usedIds, specs.length)
  const plan = specs.map((spec) => ({ ...spec, id: spec.id ?? newIds.shift() }))
  assertRunnable(buildGraph(plan), config.manifest, config.input.verifyJudges, config)
  return plan
}
