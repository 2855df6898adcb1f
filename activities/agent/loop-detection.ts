import stableStringify from 'fast-json-stable-stringify'
import { getText, type ReplyBlock } from '../../common/conversation/messages.ts'
import type { ActivityExit } from '../../common/protocol/agent-activity.ts'
import { createErrorInfo } from '../../common/util/errors.ts'
import type { Loop, LoopDetection } from '../callbacks/callback-types.ts'
import { invokeHook } from '../callbacks/invoke-callback.ts'
import type { AgentActivityContext } from './activity-context.ts'

const SIGNATURES: Record<Loop['kind'], (content: ReplyBlock[]) => string> = {
  tool_repetition: (content) =>
    content
      .flatMap((block) => (block.type === 'tool_use' ? stableStringify([block.name, block.input]) : []))
      .sort()
      .join(),
  text_repetition: (content) => getText(content).replace(/\s+/g, ' ').trim(),
}

function findLoop(
  replies: { content: ReplyBlock[] }[],
  { maxRepetitions = 3, loopDetectionWindow = 4 }: LoopDetection,
): Loop | undefined {
  const recent = replies.slice(-Math.max(loopDetectionWindow, maxRepetitions))
  for (const kind of ['tool_repetition', 'text_repetition'] as const) {
    const signatures = recent.map(({ content }) => SIGNATURES[kind](content))
    const latest = signatures.at(-1)
    const repetitions = signatures.length - 1 - signatures.findLastIndex((signature) => signature !== latest)
    if (latest && repetitions >= maxRepetitions) return { kind, repetitions }
  }
  return undefined
}

/** Checks the latest reply before its calls run. The decision is recorded as a step, so `onLoopDetected` runs once. */
export async function checkForLoop({
  agent: { loopDetection },
  transcript,
  steps,
  input,
  team,
}: AgentActivityContext): Promise<ActivityExit | undefined> {
  const { replies, loops, turns } = transcript
  const loop = loopDetection && !loops.has(turns) && findLoop(replies, loopDetection)
  if (!loop) return undefined

  const { onLoopDetected: handler = 'warn' } = loopDetection
  const defaultAction = handler === 'warn' && !loops.has(turns - 1) ? 'inject' : 'terminate'
  const action =
    typeof handler === 'function' ? await invokeHook(team, 'onLoopDetected', () => handler(loop)) : defaultAction
  const description = `${loop.kind === 'tool_repetition' ? 'made the same tool calls' : 'said the same thing'} ${loop.repetitions} turns in a row`
  steps.add({
    type: 'loop',
    nudge: action === 'inject' ? `You have ${description}. Try something else, or give your answer.` : undefined,
  })
  if (action === 'inject' || action === 'continue') return undefined
  return {
    type: 'failed',
    error: createErrorInfo('LOOP_DETECTED', `"${input.agent}" ${description}, and was stopped.`, { kind: 'framework' }),
  }
}
