import pLimit from 'p-limit'
import type { Call } from '../../../common/conversation/transcript.ts'
import { type ActivityExit, YIELDED } from '../../../common/protocol/agent-activity.ts'
import { createErrorInfo } from '../../../common/util/errors.ts'
import type { AgentActivityContext } from '../activity-context.ts'
import { recordEffectTurn, shouldBurst } from './effect-bursts.ts'
import { executeTool } from './execute-tool.ts'
import type { ReadyCall } from './ready-call.ts'
import { buildResultStep, type ToolOutcome } from './tool-outcome.ts'

export const MAX_CONCURRENT_CALLS = 4

const IDEMPOTENT_UNKNOWN_NOTE =
  ' Its outcome is unknown. A call with the same arguments is safe, and is applied only once.'
const EARLIER_ATTEMPT_NOTE = ' An earlier attempt may have taken effect, so the outcome is unknown.'

/** Prevents an infinite restart loop when every activity sends its final heartbeat before it can record an intent. */
const PREPARATION_TOO_SLOW: ActivityExit = {
  type: 'failed',
  error: createErrorInfo(
    'CALL_PREPARATION_TOO_SLOW',
    "Preparing a tool call took most of the heartbeat timeout. Speed up the tool's inputSchema, or raise heartbeatTimeoutMs.",
    { kind: 'tool', retryable: true },
  ),
}

/** Runs the calls in `batch` concurrently. Returns an `ActivityExit` if the activity must end before all complete. */
export async function runBatch(
  activity: AgentActivityContext,
  batch: ReadyCall[],
  mustYield: boolean,
): Promise<ActivityExit | undefined> {
  const { agent, steps, yieldSignal, checkpointWriter } = activity
  const effects = batch.flatMap(({ tool, call }) => (tool.readOnly ? [] : call))
  if (effects.length > 0 && (mustYield || !(await recordIntents(activity, effects)))) {
    if (steps.isEmpty && !mustYield && !yieldSignal.aborted) return PREPARATION_TOO_SLOW
    return shouldBurst(agent) ? { type: 'paused', burst: true } : YIELDED
  }
  if (batch.length > 0) checkpointWriter.startTicking()
  const limit = pLimit(MAX_CONCURRENT_CALLS)
  const exits = await Promise.all(batch.map((ready) => limit(() => runCall(activity, ready))))
  return exits.find((exit) => exit?.type === 'failed') ?? exits.find(Boolean)
}

async function runCall(activity: AgentActivityContext, ready: ReadyCall): Promise<ActivityExit | undefined> {
  const { agent, transcript, steps, checkpointWriter, cancellation } = activity
  const { tool, call } = ready
  if (tool.readOnly && activity.yieldSignal.aborted) return YIELDED

  const effects = tool.readOnly ? 0 : 1
  cancellation.activeEffectCount += effects
  const end = await executeTool(activity, ready)
  cancellation.activeEffectCount -= effects
  if (end.type === 'interrupted') return YIELDED
  if (end.type === 'unavailable') {
    if (!tool.readOnly) steps.add({ type: 'withdrawn', call: call.index })
    return { type: 'failed', error: end.error.info }
  }

  const { outcome } = end
  // A failed retry does not show whether the previous attempt took effect.
  const hasUnknownAttempt = (call.startCount > 1 || call.missingCheckpoint !== undefined) && !call.reconciledRequestId
  const isKnown = end.type === 'finished' && !(outcome.isError && hasUnknownAttempt)
  if (isKnown || tool.readOnly) addResult(activity, call, outcome)
  else if (tool.idempotent || end.type === 'finished') {
    const note = tool.idempotent ? IDEMPOTENT_UNKNOWN_NOTE : EARLIER_ATTEMPT_NOTE
    addResult(activity, call, { ...outcome, output: outcome.output + note, isOutcomeUnknown: true })
  }
  // Any other side effect keeps its intent and gets no result, which marks its outcome as unknown.
  if (tool.readOnly) return undefined

  recordEffectTurn(agent, (transcript.replies.at(-1)?.durationMs ?? 0) + (outcome.durationMs ?? 0))
  if (checkpointWriter.isInBurst) checkpointWriter.scheduleWrite()
  else void checkpointWriter.writeCheckpoint()
  return undefined
}

/**
 * A side effect starts only once the server has stored its intent, and no earlier heartbeat can overwrite it. Outside a
 * burst it must also belong to a reply that the workflow already has, so a missing checkpoint affects only known calls.
 */
async function recordIntents(
  { agent, input, steps, checkpointWriter, yieldSignal }: AgentActivityContext,
  calls: Call[],
): Promise<boolean> {
  const length = steps.transcript.length + calls.length
  if (yieldSignal.aborted || !checkpointWriter.canRecordIntent(length) || (steps.hasReply && !input.burst)) return false
  for (const { index } of calls) steps.add({ type: 'intent', call: index })
  const isSaved = await checkpointWriter.writeCheckpoint({ effectsMayFollow: input.burst && shouldBurst(agent) })
  if (isSaved && checkpointWriter.canRecordIntent(length) && !yieldSignal.aborted) return true
  for (const { index } of calls) steps.add({ type: 'withdrawn', call: index })
  return false
}

export function addResult({ agent, team, steps }: AgentActivityContext, call: Call, outcome: ToolOutcome): void {
  const toolName = call.use.name
  // The limit applies to tool output, and must not truncate a reviewer's reason.
  const maxChars = outcome.isRejected
    ? undefined
    : (agent.tools.get(toolName)?.maxOutputChars ?? agent.maxToolOutputChars)
  steps.add(buildResultStep(call.index, outcome, { toolName, maxChars, secrets: team.secrets }))
}
