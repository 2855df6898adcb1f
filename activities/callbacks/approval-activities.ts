import { type KeyObject, verify } from 'node:crypto'
import { applyRevision } from '../../common/policy/plan-patch.ts'
import type {
  DecisionCheckRequest,
  DecisionCheckResult,
  GateCallbackResult,
  GateInput,
  NotificationResult,
} from '../../common/protocol/activities.ts'
import type { NotRegistered } from '../../common/protocol/agent-activity.ts'
import { type Decision, getEditedArguments, serializeForSigning } from '../../common/protocol/approvals.ts'
import type { Execution, RunHistoryReader } from '../../common/protocol/history-reader.ts'
import { buildGraph } from '../../common/tasks/graph.ts'
import type { Task } from '../../common/tasks/task-spec.ts'
import { truncate } from '../../common/util/text.ts'
import { getEditError } from '../agent/tool-calls/check-edit.ts'
import { createMissingTool } from '../agent/tool-calls/prepare-call.ts'
import { findAgent, type Team } from '../team.ts'
import { defineLazyProperty, invokeGate, tryCallback } from './invoke-callback.ts'

export interface RunContext {
  team: Team
  execution: Execution
  history: RunHistoryReader
}

export const createNotRegistered = ({ name }: Team, description: string): NotRegistered => ({
  type: 'missing',
  what: `the ${description} of team "${name}"`,
})

export async function runGate(
  { team, execution, history }: RunContext,
  input: GateInput,
): Promise<GateCallbackResult | NotRegistered> {
  const { onPlanReady, onApproval, onTaskDispatch } = team
  const runId = execution.workflowId
  const runCallback = async (gate: () => unknown): Promise<GateCallbackResult> => ({
    type: 'verdict',
    ...(await invokeGate(team, gate)),
  })
  switch (input.scope) {
    case 'plan':
      return onPlanReady
        ? runCallback(() => onPlanReady(input.tasks, { runId, planOnly: input.planOnly === true }))
        : createNotRegistered(team, 'onPlanReady gate')
    case 'plan_patch': {
      const { revision } = input
      if (team.onPlanPatch) return runCallback(() => team.onPlanPatch?.(revision, { runId }))
      if (!onPlanReady || (await history.readManifest(execution)).recovery?.hasGate)
        return createNotRegistered(team, 'onPlanPatch gate')
      // A patch must not bypass `onPlanReady`, so that gate receives the plan with the patch applied.
      const tasks = (await history.readPlan(execution)).tasks().map(({ status: _, ...task }) => task)
      const revised = applyRevision(buildGraph(tasks), revision).filter(({ id }) => !revision.superseded.includes(id))
      return runCallback(() => onPlanReady(revised, { runId, planOnly: false }))
    }
    case 'task_round':
      return onApproval
        ? runCallback(() => onApproval(input.completed, input.next, { runId }))
        : createNotRegistered(team, 'onApproval gate')
    case 'task_dispatch': {
      if (!onTaskDispatch) return createNotRegistered(team, 'onTaskDispatch gate')
      const plan = await history.readPlan(execution)
      const listCompleted = (): Task[] =>
        plan.tasks().flatMap(({ status, ...task }) => (status === 'completed' ? task : []))
      return runCallback(() =>
        onTaskDispatch(defineLazyProperty({ task: input.task, runId }, 'completed', listCompleted)),
      )
    }
  }
}

export async function checkDecision(
  { team, execution, history }: RunContext,
  checkRequest: DecisionCheckRequest,
): Promise<DecisionCheckResult | NotRegistered> {
  const { request, decision, mayBeLate, sentTo = execution.runId } = checkRequest
  const reject = (errorMessage: string): DecisionCheckResult => ({ type: 'checked', fault: errorMessage })
  if (request.reviewers) {
    const isWeaker = request.reviewers === 'signed' && team.manifest.policy?.reviewers !== 'signed'
    if (!team.reviewers || isWeaker)
      return createNotRegistered(team, `approvalPolicy with ${request.reviewers} reviewers`)
    const errorMessage = getReviewerError(team.reviewers, decision)
    if (errorMessage) return reject(errorMessage)
  }
  if (mayBeLate) {
    const sentAt = await history.getSignalTime({ ...execution, runId: sentTo }, decision)
    if (sentAt >= Date.parse(request.expiresAt ?? '')) return reject('It came after the request expired.')
  }
  if (!decision.edit || !getEditedArguments(decision.edit)) return { type: 'checked' }

  const { agentName: agent = '', toolName = '' } = request
  const tool = findAgent(team, agent)?.tools.get(toolName)
  if (!tool) return createMissingTool({ team: team.name, agent }, toolName)
  const errorMessage = await getEditError(tool, decision.edit)
  return errorMessage ? reject(errorMessage) : { type: 'checked' }
}

function getReviewerError(reviewers: Map<string, KeyObject | undefined>, decision: Decision): string | undefined {
  const { reviewer, signature = '' } = decision
  if (!reviewers.has(reviewer.id))
    return `"${reviewer.id}" is not one of the team's reviewers. Decide under a listed id.`
  const key = reviewers.get(reviewer.id)
  const isValidSignature =
    !key || verify(null, Buffer.from(serializeForSigning(decision)), key, Buffer.from(signature, 'base64'))
  if (isValidSignature) return undefined
  const found = signature ? 'This one is by another key, or over other content.' : 'It has none.'
  return `The decision needs a signature by the private key of "${reviewer.id}". ${found}`
}

export async function notifyReviewers(
  { team, execution, history }: RunContext,
  requestId: string,
): Promise<NotificationResult | NotRegistered> {
  if (!team.onApprovalRequest) return createNotRegistered(team, 'onApprovalRequest hook')
  // If this read fails, the activity does, and the workflow retries it.
  const approval = await history.findPendingApproval(execution, requestId)
  const outcome = await tryCallback(team, () => approval && team.onApprovalRequest?.(structuredClone(approval)))
  return { type: 'notified', fault: outcome.type === 'returned' ? undefined : truncate(outcome.message, 500) }
}
