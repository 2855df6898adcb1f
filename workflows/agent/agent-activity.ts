import {
  ActivityCancellationType,
  ActivityFailure,
  CancellationScope,
  isCancellation,
  scheduleActivity,
  TimeoutFailure,
  workflowInfo,
} from '@temporalio/workflow'
import { type Amount, UNLIMITED, ZERO_USAGE } from '../../common/policy/budget.ts'
import { AGENT_ACTIVITIES } from '../../common/protocol/activities.ts'
import {
  type ActivityExit,
  type AgentActivityInput,
  type AgentActivityResult,
  type Checkpoint,
  combineRecoveryEpochs,
  isAgentActivityResult,
  isCheckpoint,
  TAKEOVER_EPOCH,
  YIELDED,
} from '../../common/protocol/agent-activity.ts'
import { parseMissingKeyId } from '../../common/protocol/encryption.ts'
import { hasRule, type Versioned } from '../../common/protocol/format.ts'
import { isUndeclared } from '../../common/protocol/run-input.ts'
import type { ConversationState } from '../../common/protocol/run-snapshot.ts'
import { createErrorInfo } from '../../common/util/errors.ts'
import { toSingleLine } from '../../common/util/text.ts'
import { estimateCommandBytes, YEAR_MS } from '../concurrency/activity-limiter.ts'
import type { Run } from '../run/run.ts'
import type { RunConfig } from '../run/run-config.ts'
import type { BudgetManager } from './budget-manager.ts'
import type { ConversationSpec } from './conversation-store.ts'

/** Work that crashes this many workers in a row within one turn would crash the next as well. */
const MAX_WORKER_FAILURES = 10
/** The server writes the heartbeats of one run serially, so the timeout grows with the run's concurrency. */
const HEARTBEAT_MS_PER_ACTIVITY = 40

/**
 * Runs one agent activity and applies its checkpoint. This is the only recovery path: the conversation continues from
 * the steps that the activity returned or last checkpointed. If those are lost, its side effects become uncertain.
 */
export async function runAgentActivity(
  run: Run,
  conversation: ConversationState,
  spec: ConversationSpec,
): Promise<ActivityExit> {
  const { config, control, budget } = run
  run.team.deliverMessages(conversation, spec)
  const input = buildActivityInput(run, conversation, spec)
  if (spec.agent.backend !== 'code' && budget.hasLimit(spec.agent.maxTokenBudget)) {
    const reservation = await budget.reserve(conversation, input.width, spec.agent.maxTokenBudget)
    if ('error' in reservation) {
      if (reservation.endsRun) control.halt({ code: 'budget_exhausted', error: reservation.error })
      return { type: 'failed', error: reservation.error }
    }
    input.budget = reservation.allowance
  }

  let spent: Amount | undefined
  try {
    const result = await control.limiter.run(estimateCommandBytes(input), () =>
      scheduleAgentActivity(run, conversation, spec, input),
    )
    const wasScheduled = conversation.stretches > input.stretch
    if (wasScheduled && !isAgentActivityResult(result) && hasRule(config, 'distrustsMissingCheckpoint')) {
      spent = discardAttempt(config, conversation, input)
      return countWorkerFailure(conversation, 'something other than a worker completed the activity')
    }
    conversation.losses = 0
    spent = result?.progress ? applyCheckpoint(budget, conversation, result.progress) : undefined
    return result?.stop ?? YIELDED
  } catch (error) {
    // An activity that has started always returns a result, so this one was cancelled before it started.
    if (isCancellation(error)) return YIELDED
    if (!(error instanceof ActivityFailure)) throw error
    // A worker that could not decrypt the input has done nothing, so no side effect is uncertain.
    const keyId = parseMissingKeyId(error.cause?.message)
    if (keyId) return { type: 'missing', what: `the encryption key ${keyId}` }

    const { cause } = error
    const turnCountBefore = conversation.turns
    // Only a timeout delivers the last checkpoint.
    if (!(cause instanceof TimeoutFailure)) spent = discardAttempt(config, conversation, input)
    else if (isCheckpoint(cause.lastHeartbeatDetails))
      spent = applyCheckpoint(budget, conversation, cause.lastHeartbeatDetails)
    else recordMissingCheckpoint(config, conversation, input)
    return conversation.turns > turnCountBefore ? YIELDED : countWorkerFailure(conversation, cause?.message)
  } finally {
    if (input.budget) budget.commit(conversation, spent ?? ZERO_USAGE)
  }
}

async function scheduleAgentActivity(
  { config, control, conversations, team }: Run,
  conversation: ConversationState,
  spec: ConversationSpec,
  input: AgentActivityInput,
): Promise<AgentActivityResult | undefined> {
  // A pause or a message may have arrived while the activity waited for budget or for the limiter.
  if (control.isPaused || team.hasUserMessage(spec)) return undefined
  conversation.stretches++
  conversation.burst = undefined
  const scope = new CancellationScope()
  conversations.activityScopes.set(scope, spec)
  try {
    return await scope.run(() =>
      scheduleActivity<AgentActivityResult>(AGENT_ACTIVITIES[spec.role], [input], {
        startToCloseTimeout: YEAR_MS,
        heartbeatTimeout: Math.max(config.manifest.heartbeatTimeoutMs, input.width * HEARTBEAT_MS_PER_ACTIVITY),
        retry: { maximumAttempts: 1 },
        cancellationType: ActivityCancellationType.WAIT_CANCELLATION_COMPLETED,
        summary: formatActivitySummary(conversation, spec),
      }),
    )
  } finally {
    conversations.activityScopes.delete(scope)
  }
}

/** Advances `conversation` to `checkpoint`. Returns the amount that the activity spent. */
function applyCheckpoint(
  budget: BudgetManager,
  conversation: ConversationState,
  checkpoint: Checkpoint,
): Amount | undefined {
  conversation.ref = { ...conversation.ref, length: checkpoint.length, head: checkpoint.head }
  conversation.add = []
  conversation.need = undefined
  conversation.workedMs += checkpoint.ms
  conversation.hasEffects = checkpoint.hasEffects
  conversation.hasRejection = checkpoint.hasRejection
  if (checkpoint.effectsMayFollow) startRecoveryEpoch(conversation)
  budget.recordTokenUsage(checkpoint.usage)
  if (checkpoint.turns > conversation.turns) {
    conversation.turns = checkpoint.turns
    conversation.failures = 0
    conversation.failingSince = undefined
    conversation.losses = 0
    conversation.unseen = undefined
  }
  return checkpoint.spent
}

/** Any side effect or model call of the activity may be unrecorded. Returns the amount to charge for it. */
function discardAttempt(
  format: Versioned,
  conversation: ConversationState,
  { budget }: AgentActivityInput,
): Amount | undefined {
  startRecoveryEpoch(conversation)
  if (!budget || !hasRule(format, 'chargesLimitsOnly')) return budget
  const isTokenLimited = budget.tokens + conversation.tokens < UNLIMITED
  return { tokens: isTokenLimited ? budget.tokens : 0, cost: budget.cost < UNLIMITED ? budget.cost : 0 }
}

/**
 * A timeout without a checkpoint usually means that the worker died first, but an operator can also clear the
 * checkpoint. Outside a burst, the activity can have started only the calls that were open when it began.
 */
function recordMissingCheckpoint(
  format: Versioned,
  conversation: ConversationState,
  { burst }: AgentActivityInput,
): void {
  if (!hasRule(format, 'distrustsMissingCheckpoint')) return
  if (burst) startRecoveryEpoch(conversation)
  else if (conversation.turns > 0)
    conversation.add.push({ type: 'missing_checkpoint', id: `lost${conversation.stretches}` })
}

/** Makes each later side effect of `conversation` uncertain, because history may lack an earlier start of it. */
function startRecoveryEpoch(conversation: ConversationState): void {
  conversation.doubt = `lost${conversation.stretches}`
}

function countWorkerFailure(conversation: ConversationState, cause: string | undefined): ActivityExit {
  if (++conversation.losses < MAX_WORKER_FAILURES) return YIELDED
  const message = `${MAX_WORKER_FAILURES} attempts in a row were lost within one turn (${cause}). Look for a tool that ends the worker's process or blocks its event loop.`
  return { type: 'failed', error: createErrorInfo('WORKER_LOST', message, { kind: 'framework' }) }
}

function buildActivityInput(
  { config, plan, team }: Run,
  conversation: ConversationState,
  spec: ConversationSpec,
): AgentActivityInput {
  const { agent, role, traits, final, task, parent, provisional, model, requiredProvider } = spec
  const { manifest, input } = config
  const isTakeover = conversation.isTakeover || plan.findExecution(task)?.isTakeover
  const recoveryEpoch = combineRecoveryEpochs(config.recoveryEpoch, conversation.doubt)
  const runsAlone = role === 'planner' || role === 'synthesis'
  return {
    formatVersion: config.formatVersion,
    team: input.team,
    agent: agent.name,
    role,
    phase: traits.phase,
    frame: conversation.ref,
    task: task === conversation.ref.id ? undefined : task,
    parent,
    provisional,
    judged: spec.judged,
    stretch: conversation.stretches,
    add: conversation.add,
    setup: manifest.hash,
    width: runsAlone ? 1 : Math.min(manifest.maxConcurrency, plan.fansOut ? Infinity : plan.graph.length || 1),
    execution: workflowInfo().originalExecutionRunId,
    doubt: combineRecoveryEpochs(recoveryEpoch, isTakeover ? TAKEOVER_EPOCH : undefined),
    burst: conversation.burst,
    approveTools: input.requireApproval?.tools,
    confirmation: getConfirmation(config),
    egressPolicy: input.egressPolicy,
    traits: manifest.hasRoutes ? traits : undefined,
    fallback: conversation.fallback || undefined,
    model,
    requiredProvider,
    hasJudges: role === 'planner' && input.verifyJudges?.length ? true : undefined,
    code: agent.backend === 'code' ? { version: team.state.version, retries: conversation.retries } : undefined,
    timeLeftMs: role === 'handler' ? undefined : agent.timeoutMs && agent.timeoutMs - conversation.workedMs,
    stream: input.stream || undefined,
    final,
  }
}

function getConfirmation({ manifest, input, routing, hasPlanGate }: RunConfig): AgentActivityInput['confirmation'] {
  if (!manifest.confirmConsequential || !isUndeclared(input, routing)) return undefined
  return hasPlanGate ? 'by plan' : 'needed'
}

/** Temporal refuses a summary over 400 bytes, and each character here can take 3. */
function formatActivitySummary(conversation: ConversationState, { agent, title }: ConversationSpec): string {
  const lastStep = conversation.add.at(-1)
  const decision = lastStep?.type === 'decision' ? lastStep.decision.decision : undefined
  const note = decision ? ` (after ${decision === 'approve' ? 'approval' : 'rejection'})` : ''
  return `${toSingleLine(agent.name, 30)}: ${toSingleLine(title, 85)}${note}`
}
