import type { JsonObject } from '../../common/conversation/messages.ts'
import type { Revision } from '../../common/policy/plan-patch.ts'
import type { GateCallbackResult, GateInput } from '../../common/protocol/activities.ts'
import { type ApprovalSummary, computeRequestHash, type Edit, formatBoundary } from '../../common/protocol/approvals.ts'
import { type TaskNode, toTask } from '../../common/tasks/graph.ts'
import type { Task } from '../../common/tasks/task-spec.ts'
import { createErrorInfo } from '../../common/util/errors.ts'
import { formatNames, toSingleLine } from '../../common/util/text.ts'
import { invokeCallback } from '../run/callbacks.ts'
import type { Run } from '../run/run.ts'
import type { RunConfig } from '../run/run-config.ts'

type GateContext = Pick<Run, 'config' | 'control' | 'approvals'>

interface Gate {
  id: string
  /** Completes "… was rejected". */
  subject: string
  /** The team or the run requires a person's approval, whatever the callback says. */
  isDeclared: boolean
  hasCallback: boolean
  input: GateInput
  summary: Pick<ApprovalSummary, 'preview' | 'taskId' | 'agentName'>
}

/** Without `rejection` the run may continue, with the reviewer's `edit` if there is one. */
type GateResult = { edit?: Edit; rejection?: string }

const ALLOW: GateCallbackResult = { type: 'verdict', action: 'allow' }

export async function evaluatePlanGate(run: GateContext & Pick<Run, 'plan'>): Promise<GateResult | undefined> {
  const { config, plan } = run
  if (!config.hasPlanGate) return {}
  const { team, planOnly, reused } = config.input
  return enforceGate(run, {
    id: 'plan',
    subject: 'The plan',
    isDeclared: config.declaresPlanGate,
    hasCallback: config.manifest.hasPlanGate,
    input: {
      team,
      scope: 'plan',
      tasks: plan.graph.map((node) => buildReviewedTask(config, node)),
      planOnly: planOnly || undefined,
      // A fork's reviewer must see which tasks will not run.
      reused: reused && Object.keys(reused),
    },
    summary: { preview: toSingleLine(`Run the plan: ${formatTitles(plan.graph)}`, 300) },
  })
}

export function evaluateRoundGate(
  run: GateContext,
  round: number,
  completed: TaskNode[],
  next: TaskNode[],
): Promise<GateResult | undefined> {
  const { team } = run.config.input
  return enforceGate(run, {
    id: `round-${round}`,
    subject: `Round ${round}`,
    isDeclared: false,
    hasCallback: true,
    input: { team, scope: 'task_round', completed: completed.map(toTask), next: next.map(toTask) },
    summary: { preview: toSingleLine(`Start round ${round}: ${formatTitles(next)}`, 300) },
  })
}

export function hasDispatchGate(config: RunConfig): boolean {
  return config.manifest.hasDispatchGate || declaresDispatchGate(config)
}

export function evaluateDispatchGate(
  run: GateContext,
  node: TaskNode,
  assignee: string,
  conversationId = node.id,
): Promise<GateResult | undefined> {
  const { config } = run
  return enforceGate(run, {
    id: `${conversationId}.dispatch`,
    subject: `Task "${node.spec.title}"`,
    isDeclared: declaresDispatchGate(config),
    hasCallback: config.manifest.hasDispatchGate,
    input: { team: config.input.team, scope: 'task_dispatch', task: { ...buildReviewedTask(config, node), assignee } },
    summary: { preview: toSingleLine(`Start "${node.spec.title}"`, 300), taskId: node.id, agentName: assignee },
  })
}

/** A rejected patch leaves the plan as it is, and does not halt the run. */
export function evaluatePatchGate(run: GateContext, revision: Revision): Promise<GateResult | undefined> {
  const { config } = run
  return evaluateGate(run, {
    id: `${revision.trigger}.patch`,
    subject: 'The patch',
    isDeclared: config.declaresPlanGate,
    hasCallback: config.manifest.recovery?.hasGate || config.manifest.hasPlanGate,
    input: { team: config.input.team, scope: 'plan_patch', revision },
    summary: { preview: toSingleLine(`Change the plan: ${revision.reason}`, 300), taskId: revision.trigger },
  })
}

/** `evaluateGate`, where a rejection halts the run. */
async function enforceGate(run: GateContext, gate: Gate): Promise<GateResult | undefined> {
  const result = await evaluateGate(run, gate)
  if (!result?.rejection) return result
  const error = createErrorInfo('APPROVAL_REJECTED', result.rejection, { kind: 'framework' })
  run.control.halt({ code: 'rejected', error })
  return undefined
}

/** Invokes the callback, then asks a person if the callback or a declaration requires one. Returns `undefined` on a halt. */
async function evaluateGate(run: GateContext, gate: Gate): Promise<GateResult | undefined> {
  const { config, control, approvals } = run
  const reject = (by: string, reason: string | undefined): GateResult => ({
    rejection: `${gate.subject} was rejected by ${by}${reason ? `: ${reason}` : '.'}`,
  })

  if (!approvals.hasRequest(gate.id)) {
    const options = { callerId: gate.id, summary: `Gate: ${gate.summary.preview}` }
    const result = gate.hasCallback ? await invokeCallback(run, 'fermataGate', gate.input, options) : ALLOW
    if (!result || control.isHalted) return undefined
    if (result.action === 'deny') return reject('its gate', result.reason)
    if (result.action === 'allow' && !gate.isDeclared) return {}

    const { team: _, scope, ...fields } = gate.input
    const content = fields as unknown as JsonObject
    const requestHash = computeRequestHash(scope, formatBoundary(config.runId, gate.id), content)
    approvals.open({ id: gate.id, scope, requestHash, reason: result.reason, ...gate.summary }, { content })
  }

  const [verdict] = await approvals.waitForVerdicts([gate.id])
  if (verdict?.decision === 'reject') return reject(verdict.reviewer.id, verdict.reason)
  return control.isHalted ? undefined : verdict
}

function declaresDispatchGate({ manifest, input }: RunConfig): boolean {
  return Boolean(manifest.approveTasks || input.requireApproval?.tasks)
}

/** A run that goes straight to one agent has one task, and its reviewer must see the whole prompt. */
function buildReviewedTask({ directPrompt }: RunConfig, node: TaskNode): Task {
  return {
    ...(Array.isArray(directPrompt) ? { messages: directPrompt } : { description: directPrompt }),
    ...toTask(node),
  }
}

function formatTitles(nodes: TaskNode[]): string {
  return formatNames(nodes.map((node) => node.spec.title))
}
