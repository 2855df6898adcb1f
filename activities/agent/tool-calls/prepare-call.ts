import stableStringify from 'fast-json-stable-stringify'
import { type Call, getReviewerEdit } from '../../../common/conversation/transcript.ts'
import type { NotRegistered } from '../../../common/protocol/agent-activity.ts'
import type { ToolFlags } from '../../../common/protocol/call-records.ts'
import { isRecord } from '../../../common/util/fields.ts'
import { formatNames } from '../../../common/util/text.ts'
import type { Tool } from '../../tools/define-tool.ts'
import { validate } from '../../tools/schema.ts'
import type { AgentActivityContext } from '../activity-context.ts'
import { type AwaitingApproval, createErrorResult, getCallId, type ReadyCall, type ResolvedCall } from './ready-call.ts'
import { toJson } from './review.ts'
import { evaluateToolGates, getPendingOrRejectedCall } from './tool-gates.ts'
import { NOT_REPEATED_MESSAGE, resolveUncertainty } from './uncertainty.ts'

export type PreparedCall = ReadyCall | ResolvedCall | AwaitingApproval | NotRegistered

/** Checks a call's grant, its arguments, its gates and whether it may have run already, in that order. */
export async function prepareCall(activity: AgentActivityContext, call: Call): Promise<PreparedCall> {
  const { agent, recorded, input } = activity
  const { name, fault } = call.use
  if (!recorded.agent.tools.some((spec) => spec.name === name)) {
    const toolNames = formatNames(recorded.agent.tools.map((spec) => spec.name))
    return createErrorResult(
      call,
      `There is no tool named ${formatNames([name])}. ${toolNames ? `Your tools are ${toolNames}.` : 'You have no tools.'}`,
    )
  }
  if (fault) return createErrorResult(call, `The arguments could not be read: ${fault}`)
  const registered = agent.tools.get(name)
  if (!registered) return createMissingTool(input, name)
  const tool = applyRecordedFlags(activity, call, registered)

  const ready = getPendingOrRejectedCall(activity, call, tool) ?? (await parseArguments(activity, call, tool))
  const gated = ready.type === 'ready' ? await evaluateToolGates(activity, ready) : ready
  return gated.type === 'ready' ? resolveUncertainty(activity, gated) : gated
}

/** A deployment between a reply and its call can only make the tool's flags stricter for that call. */
function applyRecordedFlags({ transcript }: AgentActivityContext, call: Call, tool: Tool): Tool {
  const { marks = {} } = transcript.replies.at(-1) ?? {}
  const hadFlag = (mark: keyof ToolFlags): boolean => marks[mark]?.includes(tool.name) ?? false
  return {
    ...tool,
    consequential: tool.consequential || hadFlag('consequential'),
    requireApproval: tool.requireApproval || hadFlag('requireApproval'),
    idempotent: tool.idempotent && hadFlag('idempotent'),
    readOnly: tool.readOnly && call.startCount === 0,
  }
}

/** Validates the model's arguments, or a reviewer's edit of them. */
async function parseArguments(
  activity: AgentActivityContext,
  call: Call,
  tool: Tool,
): Promise<ReadyCall | ResolvedCall | NotRegistered> {
  const id = getCallId(activity, call)
  const edit = getReviewerEdit(call)
  const rawInput = edit ?? call.use.input
  const reviewedContent = edit
    ? undefined
    : call.approvalRequests.find((hold) => hold.step.request.id === id)?.step.content
  // Clone the input, so that a tool which mutates it cannot modify the transcript.
  let parsed = await validate(tool.inputSchema, structuredClone(rawInput))
  const matchesReviewed = (candidate: typeof parsed): boolean =>
    'value' in candidate &&
    stableStringify(JSON.parse(toJson(candidate.value))) === stableStringify(reviewedContent?.input)

  // A schema default may be nondeterministic, such as the date. Keep the value that the reviewer saw.
  for (const candidate of reviewedContent?.rawInput && isRecord(reviewedContent.input)
    ? [reviewedContent.input, { ...reviewedContent.input, ...rawInput }]
    : []) {
    if (matchesReviewed(parsed)) break
    const reparsed = await validate(tool.inputSchema, structuredClone(candidate))
    if (matchesReviewed(reparsed)) parsed = reparsed
  }
  const isCommitted = call.approvalRequests.length > 0 || call.startCount > 0
  const isUnusable = 'validationError' in parsed || (reviewedContent !== undefined && !matchesReviewed(parsed))
  if (isCommitted && isUnusable && hasSchemaChanged(activity, tool))
    return createMissingTool(
      activity.input,
      tool.name,
      ` with the inputSchema that call ${id} was made under (a deploy has changed it)`,
    )

  if ('value' in parsed) return { type: 'ready', call, id, tool, rawInput, input: parsed.value }
  const subject = edit ? 'A reviewer changed the arguments, and they are' : 'The arguments are'
  const answered = createErrorResult(
    call,
    `${call.startCount > 0 ? `${NOT_REPEATED_MESSAGE} ` : ''}${subject} not valid:\n${parsed.validationError}`,
  )
  if (isCommitted) answered.outcome.isRejected = true
  if (call.startCount > 0) answered.outcome.isOutcomeUnknown = true
  return answered
}

function hasSchemaChanged({ recorded }: AgentActivityContext, { name, spec }: Tool): boolean {
  const recordedSpec = recorded.agent.tools.find((each) => each.name === name)
  return stableStringify(recordedSpec?.inputSchema) !== stableStringify(spec.inputSchema)
}

export function createMissingTool(
  { team, agent }: { team: string; agent: string },
  name: string,
  detail = '',
): NotRegistered {
  return { type: 'missing', what: `the tool "${name}" for agent "${agent}" of team "${team}"${detail}` }
}
