import type { Transcript } from '../../common/conversation/transcript.ts'
import { type ActivityExit, YIELDED } from '../../common/protocol/agent-activity.ts'
import type { AgentManifest } from '../../common/protocol/team-manifest.ts'
import { createErrorInfo } from '../../common/util/errors.ts'
import { type AgentActivityContext, shouldYield } from './activity-context.ts'
import { acceptAnswer, buildDoneExit } from './finalize-output.ts'
import { applyBeforeRun } from './hooks.ts'
import { checkForLoop } from './loop-detection.ts'
import { loadCachedResult } from './result-cache.ts'
import { runCalls } from './tool-calls/run-calls.ts'

export type NextAction =
  | { type: 'request_reply' }
  | { type: 'run_calls' }
  /** The latest reply has no tool calls, and is not validated as the answer yet. */
  | { type: 'accept_answer' }
  | { type: 'return_answer' }
  | { type: 'fail'; code: string; message: string }

/** Runs the agent loop from the transcript's current state, so crash recovery needs no separate code path. */
export async function runAgentLoop(activity: AgentActivityContext): Promise<ActivityExit> {
  await applyBeforeRun(activity)
  await loadCachedResult(activity)
  for (;;) {
    const exit = await executeAction(activity, getNextAction(activity.transcript, activity.recorded.agent))
    if (exit) return exit
  }
}

export function getNextAction(
  transcript: Transcript,
  { name, maxTurns }: Pick<AgentManifest, 'name' | 'maxTurns'>,
): NextAction {
  const { latestStepType, stop, turnCalls } = transcript
  if (latestStepType === 'answer') return { type: 'return_answer' }
  if (!stop) return { type: 'request_reply' }
  if (stop === 'refusal') return { type: 'fail', code: 'MODEL_REFUSED', message: 'The model refused to answer.' }
  if (turnCalls.length === 0) {
    if (stop === 'end') return { type: 'accept_answer' }
    const message = "The reply was truncated at the model's token limit. Raise the agent's maxTokens."
    return { type: 'fail', code: 'OUTPUT_TRUNCATED', message }
  }
  if (transcript.turns - transcript.turnsBefore < maxTurns) return { type: 'run_calls' }
  const message = `"${name}" still requested tools after ${maxTurns} turns. Raise its maxTurns.`
  return { type: 'fail', code: 'MAX_TURNS_EXCEEDED', message }
}

/** Returns the activity's exit, or `undefined` if the loop continues. */
async function executeAction(activity: AgentActivityContext, action: NextAction): Promise<ActivityExit | undefined> {
  switch (action.type) {
    case 'request_reply':
      return shouldYield(activity) ? YIELDED : activity.driver.runTurn(activity)
    case 'run_calls':
      return (await checkForLoop(activity)) ?? runCalls(activity)
    case 'accept_answer':
      return acceptAnswer(activity)
    case 'return_answer':
      return buildDoneExit(activity)
    case 'fail':
      return { type: 'failed', error: createErrorInfo(action.code, action.message, { kind: 'framework' }) }
  }
}
