import type { ActivityExit, NotRegistered } from '../../common/protocol/agent-activity.ts'
import { hasRule } from '../../common/protocol/format.ts'
import {
  type Child,
  type ConversationEnd,
  type ConversationState,
  type Done,
  type Failed,
  HALTED,
  type Parent,
} from '../../common/protocol/run-snapshot.ts'
import type { Step } from '../../common/protocol/steps.ts'
import type { Run } from '../run/run.ts'
import { executeTeamCommands } from '../team/execute-commands.ts'
import { commitHandlerResults } from '../team/handler-results.ts'
import { runAgentActivity } from './agent-activity.ts'
import { buildChildSpec } from './conversation-specs.ts'
import type { ConversationSpec } from './conversation-store.ts'
import { consumeRetry } from './retry.ts'

type RegisteredExit = Exclude<ActivityExit, NotRegistered>

const RATE_LIMIT_WARNING_MS = 5000

/** Takes one agent from its prompt to its answer, in as many activities as that needs. The caller holds a permit. */
export async function runConversation(run: Run, spec: ConversationSpec): Promise<ConversationEnd> {
  const conversation = run.conversations.getOrCreate(spec)
  let end: ConversationEnd | undefined
  while (!end) end = await advanceConversation(run, conversation, spec)

  run.conversations.delete(spec.id)
  run.team.requeueUnseenMessages(conversation, spec)
  const hasLostSteps = conversation.doubt !== undefined && hasRule(run.config, 'distrustsMissingCheckpoint')
  if (hasLostSteps || conversation.hasChildEffects) conversation.hasEffects = true
  const execution = run.plan.findExecution(spec.task)
  if (execution && conversation.hasEffects) execution.hasEffects = true
  for (const id of conversation.held) run.approvals.withdraw(id)
  if (end.type === 'failed') run.events.record({ type: 'frame_failed', frame: spec.id, error: end.error })
  return end
}

/** Waits for whatever blocks `conversation`, then runs one agent activity. Returns its end, if it has reached one. */
async function advanceConversation(
  run: Run,
  conversation: ConversationState,
  spec: ConversationSpec,
): Promise<ConversationEnd | undefined> {
  const { control } = run
  if (conversation.children) await run.semaphore.releaseWhile(runChildren(run, conversation, spec))
  if (conversation.halted) return HALTED
  if (conversation.done) return conversation.done
  if (conversation.wakeAt !== undefined && !control.isCancelled)
    await control.backoffs.wait(conversation.wakeAt - Date.now())
  conversation.wakeAt = undefined
  if (conversation.blocked) {
    const verdicts = await run.approvals.waitForVerdicts(conversation.held)
    if (verdicts.length === 0) return HALTED
    for (const decision of verdicts) conversation.add.push({ type: 'decision', decision })
    conversation.blocked = false
  }
  while (control.isPaused && !control.isCancelled) await control.resumed.wait()
  if (control.isCancelled) return HALTED

  const exit = await control.retryUntilRegistered<RegisteredExit>(spec.id, () =>
    runAgentActivity(run, conversation, spec),
  )
  return exit ? handleActivityExit(run, conversation, spec, exit) : HALTED
}

function handleActivityExit(
  run: Run,
  conversation: ConversationState,
  spec: ConversationSpec,
  exit: RegisteredExit,
): ConversationEnd | undefined {
  switch (exit.type) {
    case 'done': {
      if (run.team.hasUserMessage(spec)) return undefined
      const { handled, ...output } = exit
      if (!handled) return { ...output, answer: conversation.ref }
      const error = commitHandlerResults(run, conversation, spec, handled)
      if (error) return { type: 'failed', error }
      conversation.done = { ...output, answer: conversation.ref }
      run.mutex.release(spec.agent.name, spec.id)
      run.team.onBackgroundWork?.()
      return undefined
    }
    case 'acts':
      executeTeamCommands(run, conversation, spec, exit.acts)
      return undefined
    case 'held': {
      const requestIds = new Set(exit.requests.map((request) => request.id))
      for (const id of conversation.held) if (!requestIds.has(id)) run.approvals.withdraw(id)
      for (const request of exit.requests) run.approvals.open(request, { frame: spec.id })
      conversation.held = [...requestIds]
      conversation.blocked = true
      return undefined
    }
    case 'needs':
      conversation.need = exit.need
      return undefined
    case 'failed': {
      const { error, fallsBack } = exit
      if (error.code.startsWith('CONFIRMATION_')) run.control.halt({ code: 'rejected', error })
      if (fallsBack) conversation.fallback++
      const delayMs = fallsBack ? 0 : consumeRetry(conversation, error, spec.agent.maxModelAttempts, spec.retry)
      if (delayMs === undefined) return exit
      run.events.record({ type: 'retry', frame: spec.id, error, delayMs })
      startBackoff(conversation, spec, delayMs)
      return undefined
    }
    case 'paused': {
      const { burst, forMs = 0 } = exit
      conversation.burst = burst
      if (forMs > RATE_LIMIT_WARNING_MS) {
        const message = `${spec.id} waits ${forMs} ms, since its model's rate limit was reached.`
        run.events.record({ type: 'warning', message })
      }
      // Jitter keeps the calls that a rate limit delayed from all retrying at once.
      if (forMs) startBackoff(conversation, spec, Math.round(forMs * (1 + Math.random() / 4)))
      return undefined
    }
  }
}

/** A backoff never outlasts the agent's `timeoutMs`. The next activity then finds that no time is left. */
function startBackoff(conversation: ConversationState, { agent }: ConversationSpec, requestedMs: number): void {
  const delayMs = Math.min(requestedMs, (agent.timeoutMs ?? Infinity) - conversation.workedMs)
  if (delayMs <= 0) return
  conversation.wakeAt = Date.now() + delayMs
  conversation.workedMs += delayMs
}

async function runChildren(run: Run, parent: Parent, parentSpec: ConversationSpec): Promise<void> {
  await run.semaphore.runEach([...(parent.children ?? [])], (child) => runChild(run, parent, child, parentSpec))
}

/** Runs one child's conversation, and adds its answer to `parent` as a tool result. */
export async function runChild(run: Run, parent: Parent, child: Child, parentSpec?: ConversationSpec): Promise<void> {
  const spec = buildChildSpec(run.config, child, parentSpec)
  // A code agent handles one batch of messages at a time, so that it reads all of its earlier writes.
  if (spec.role === 'handler' && !run.conversations.find(spec.id)?.done) await run.mutex.acquire(child.agent, child.id)
  const conversation = run.conversations.getOrCreate(spec)
  conversation.isTakeover ??= child.isTakeover
  child.opening = undefined
  const end = await runConversation(run, spec)
  run.mutex.release(child.agent, child.id)

  const siblings = parent.children?.filter((each) => each !== child)
  parent.children = siblings?.length ? siblings : undefined
  if (child.call !== undefined && conversation.hasEffects) {
    parent.hasChildEffects = true
    if (end.type === 'failed') parent.isTakeover = true
  }
  if (end.type === 'halted') {
    parent.halted = true
  } else if (child.call !== undefined) {
    parent.add?.push(buildChildResult(child, child.call, conversation, end, parentSpec))
  } else if (end.type === 'failed') {
    const message = `"${child.agent}" failed: ${end.error.message}`
    run.team.recordUnhandledFailure(spec.task, { ...end.error, message })
  }
}

function buildChildResult(
  { address, startedAt = Date.now() }: Child,
  call: number,
  { hasEffects, hasRejection }: ConversationState,
  end: Done | Failed,
  parentSpec?: ConversationSpec,
): Step {
  const durationMs = Date.now() - startedAt
  const result = { type: 'result', call, startedAt, durationMs, isRejected: hasRejection } as const
  if (end.type === 'done')
    return { ...result, output: '', parts: [{ ...end.answer, max: parentSpec?.agent.maxToolOutputChars }] }
  const note = hasEffects ? ' It may have had side effects before it failed.' : ''
  return { ...result, output: `"${address}" failed: ${end.error.message}${note}`, isError: true }
}
