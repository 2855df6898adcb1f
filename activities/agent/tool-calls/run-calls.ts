import type { Call } from '../../../common/conversation/transcript.ts'
import type { ActivityExit, TeamCommandCall } from '../../../common/protocol/agent-activity.ts'
import type { TeamCommand } from '../../../common/team/commands.ts'
import { maskStrings } from '../../../platform/secrets.ts'
import { isTeamTool, type Tool } from '../../tools/define-tool.ts'
import { type AgentActivityContext, shouldYield } from '../activity-context.ts'
import { type PreparedCall, prepareCall } from './prepare-call.ts'
import { type AwaitingApproval, createErrorResult, type ReadyCall, type ResolvedCall } from './ready-call.ts'
import { addResult, MAX_CONCURRENT_CALLS, runBatch } from './run-batch.ts'

const READ_ONLY_COMMANDS: TeamCommand['act'][] = ['read', 'summary', 'read_mail', 'list_items']
const AFTER_REJECTION =
  'This call did not run, because an earlier call of the same turn was rejected. Call it again if it is still needed.'

/** Runs the latest reply's open calls in batches, in the model's order. Returns undefined once each has a result. */
export async function runCalls(activity: AgentActivityContext): Promise<ActivityExit | undefined> {
  // Evaluated before the calls add steps, so that an activity which starts with open calls always runs some.
  let mustYield = shouldYield(activity)
  for (let open = activity.transcript.openCalls; open.length > 0; open = activity.transcript.openCalls) {
    const batch = selectBatch(activity, open)
    const ready: ReadyCall[] = []
    for (const call of batch) {
      const prepared = await prepareInOrder(activity, call)
      if (prepared.type === 'ready') ready.push(prepared)
      if (prepared.type !== 'held' && prepared.type !== 'missing') continue
      // Earlier ready calls run first. If there are none, request approval for this and all later calls together.
      if (ready.length > 0) break
      return prepared.type === 'held' ? raiseRequests(activity, prepared, open.slice(open.indexOf(call) + 1)) : prepared
    }
    const exit = await runReadyCalls(activity, ready, mustYield)
    if (exit) return exit
    mustYield ||= ready.length > 0 && shouldYield(activity)
  }
  return undefined
}

/** Returns the first open call, and the following calls that can run concurrently with it. */
function selectBatch({ agent }: AgentActivityContext, open: Call[]): Call[] {
  const tools = open.map(({ use }) => agent.tools.get(use.name))
  const isConcurrent = (tool: Tool | undefined): boolean => !tool || tool.readOnly === true || tool.parallel === true
  const end = tools.findIndex((tool) => !isConcurrent(tool))
  const concurrent = end < 0 ? open : open.slice(0, Math.max(1, end))
  // The intents of a batch are checkpointed together, so all of its side effects must be able to start at once.
  const hasEffects = concurrent.some((_, index) => tools[index]?.parallel)
  return hasEffects ? concurrent.slice(0, MAX_CONCURRENT_CALLS) : concurrent
}

/** Prepares a call, and records its result if it will not run. */
async function prepareInOrder(activity: AgentActivityContext, call: Call): Promise<PreparedCall> {
  const checked = await prepareCall(activity, call)
  const prepared = checked.type === 'ready' ? (skipAfterRejection(activity, checked) ?? checked) : checked
  if (prepared.type === 'resolved') addResult(activity, call, prepared.outcome)
  return prepared
}

/** A model writes later calls on the assumption that earlier ones ran, as with an email that announces a refund. */
function skipAfterRejection(
  { transcript }: AgentActivityContext,
  { call, tool, input }: ReadyCall,
): ResolvedCall | undefined {
  if (!transcript.turnCalls.some(({ index, result }) => index < call.index && result?.isRejected)) return undefined
  const isReadOnly = isTeamTool(tool) ? READ_ONLY_COMMANDS.includes(tool.toCommand(input).act) : tool.readOnly
  const isApproved = call.approvalRequests.some(({ verdict }) => verdict?.decision === 'approve')
  return isReadOnly || isApproved || call.startCount > 0 ? undefined : createErrorResult(call, AFTER_REJECTION)
}

async function raiseRequests(
  activity: AgentActivityContext,
  first: AwaitingApproval,
  later: Call[],
): Promise<ActivityExit> {
  const requests = [first.request]
  for (const call of later) {
    const prepared = await prepareInOrder(activity, call)
    if (prepared.type === 'held') requests.push(prepared.request)
  }
  return { type: 'held', requests }
}

/** The workflow owns team state, so a team tool call ends the activity. Other calls after it wait for its result. */
async function runReadyCalls(
  activity: AgentActivityContext,
  ready: ReadyCall[],
  mustYield: boolean,
): Promise<ActivityExit | undefined> {
  const firstCommandIndex = ready.findIndex(({ tool }) => isTeamTool(tool))
  if (firstCommandIndex !== 0)
    return runBatch(activity, firstCommandIndex < 0 ? ready : ready.slice(0, firstCommandIndex), mustYield)
  const commands: TeamCommandCall[] = []
  for (const { call, tool, input } of ready) {
    if (!isTeamTool(tool)) continue
    const command = maskStrings(tool.toCommand(input), activity.team.secrets)
    // Child agents run concurrently. Any other call waits for them, because one of their calls may be rejected.
    if (command.act !== 'spawn' && commands.at(-1)?.act.act === 'spawn') break
    commands.push({ call: call.index, id: `${call.turn}-${call.index + 1}`, act: command })
  }
  return { type: 'acts', acts: commands }
}
