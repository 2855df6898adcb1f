import { createHash } from 'node:crypto'
import { types } from 'node:util'
import type { ModelReply } from '../../common/conversation/messages.ts'
import { UNLIMITED } from '../../common/policy/budget.ts'
import { type ActivityExit, type AgentActivityInput, YIELDED } from '../../common/protocol/agent-activity.ts'
import { TOOL_FLAGS, type ToolFlags } from '../../common/protocol/call-records.ts'
import { RequestHasher } from '../../common/protocol/request-hash.ts'
import type { StepOf } from '../../common/protocol/steps.ts'
import { createErrorInfo, type ErrorInfo, FermataError, toErrorInfo } from '../../common/util/errors.ts'
import { DEFAULT_MODEL_CALL_TIMEOUT_MS, runWithTimeout } from '../../platform/timeouts.ts'
import type { ModelCallOptions, ModelRequest } from '../models/adapter.ts'
import type { Model } from '../models/model.ts'
import { computePrice } from '../models/pricing.ts'
import { selectModels } from '../models/routing.ts'
import type { Agent } from '../team.ts'
import type { AgentActivityContext } from './activity-context.ts'
import { checkReply } from './check-reply.ts'
import { measureMessages, measureText, type Size, sumSizes } from './context/sizes.ts'
import type { Price } from './usage-tracker.ts'

/** The output token limit under a budget, for agents that set no `maxTokens`. */
const DEFAULT_OUTPUT_CAP = 8192
/** Allows for the instructions that providers add to a request with tools. */
const TOOL_PREAMBLE_TOKENS = 700

const hasher = new RequestHasher(createHash)

export interface ModelCallRequest extends Omit<ModelRequest, 'model' | 'sampling'>, Pick<ModelCallOptions, 'onDelta'> {
  /** Returns a tighter upper bound on the input tokens than the byte size, if `model` has reported a count. */
  inputBound?(model: Model): number | undefined
}

export function measureFixedInput({
  system = '',
  tools,
  responseSchema,
}: Pick<ModelRequest, 'system' | 'tools' | 'responseSchema'>): Size {
  const extras = tools.length > 0 || responseSchema ? JSON.stringify([tools, responseSchema]) : ''
  return sumSizes([measureText(system + extras), { estimate: 0, bound: extras ? TOOL_PREAMBLE_TOKENS : 0 }])
}

/** The entry point for every model call: selects the model, reserves budget and checkpoints the preceding steps. */
export async function callModel(
  activity: AgentActivityContext,
  callRequest: ModelCallRequest,
  fixedModel?: Model,
): Promise<StepOf<'reply'> | ActivityExit> {
  const { agent, input, usageTracker, checkpointWriter, steps, rateLimiter } = activity
  const models = fixedModel ? [fixedModel] : listModels(agent, input)
  const model = models.find((each) => rateLimiter.getDelayMs(each) === 0)
  if (!model) return { type: 'paused', forMs: Math.min(...models.map((each) => rateLimiter.getDelayMs(each))) }
  const adapter = model.getAdapter(input.egressPolicy)
  const price = createPriceFunction(activity, model)

  const { inputBound, onDelta, ...parts } = callRequest
  const request: ModelRequest = { ...parts, model: model.name, sampling: agent.sampling }
  const fullCap = agent.sampling.maxTokens ?? DEFAULT_OUTPUT_CAP + (agent.sampling.thinking?.budgetTokens ?? 0)
  if (usageTracker.allowance) {
    const inputTokens =
      inputBound?.(model) ?? measureFixedInput(request).bound + measureMessages(request.messages).bound
    const cap = usageTracker.reserve(usageTracker.allowance, inputTokens, fullCap, price)
    if (typeof cap !== 'number') return { type: 'needs', need: cap }
    request.sampling = { ...agent.sampling, maxTokens: cap }
  }

  // All but the latest reply is checkpointed before a call, so a crash repeats at most that call and this one.
  // Under a budget the reservation is checkpointed first too, so that it is still charged after a crash.
  if (
    !(await (usageTracker.allowance
      ? checkpointWriter.writeCheckpoint()
      : checkpointWriter.flushUpTo(steps.lengthAtPreviousReply)))
  ) {
    usageTracker.release()
    return YIELDED
  }
  if (!steps.isEmpty && !usageTracker.allowance) checkpointWriter.scheduleWrite()
  checkpointWriter.startTicking()

  const requestHash = hasher.hashRequest(request)
  let reply: ModelReply
  const startedAt = Date.now()
  try {
    reply = checkReply(await callWithTimeout(activity, (signal) => adapter.chat(request, { signal, onDelta })), model)
  } catch (thrown) {
    const error = toErrorInfo(thrown, 'PROVIDER_ERROR', { kind: 'provider', retryable: !isBug(thrown) })
    if (mayBeBilled(error)) usageTracker.chargeReservation()
    else usageTracker.release()
    if (activity.yieldSignal.aborted) return YIELDED
    // The adapter has recorded the unsupported feature, so the next request differs and is not a retry.
    if (error.code === 'FEATURE_REFUSED') return callModel(activity, callRequest, fixedModel)
    rateLimiter.recordError(model, error)
    return { type: 'failed', error, ...(error.retryable && model !== models.at(-1) && { fallsBack: true }) }
  }

  usageTracker.record(reply.usage, price?.(reply.usage))
  if (reply.stop === 'max_tokens' && (request.sampling.maxTokens ?? fullCap) < fullCap) {
    const isCostLimited = input.budget !== undefined && input.budget.cost < UNLIMITED
    const message = `The budget left ${request.sampling.maxTokens} tokens for the reply, and it needed more. Raise the budget.`
    return {
      type: 'failed',
      error: createErrorInfo(isCostLimited ? 'COST_BUDGET_EXCEEDED' : 'TOKEN_BUDGET_EXCEEDED', message, {
        kind: 'budget',
      }),
    }
  }
  const call = { provider: model.provider, request: requestHash, startedAt, durationMs: Date.now() - startedAt }
  return {
    type: 'reply',
    turn: activity.transcript.turns + 1,
    model: model.name,
    ...reply,
    ...call,
    ...buildToolFlags(activity, reply),
  }
}

/** Returns the models to try, in order: the one that `input` routes to, then its fallbacks. */
export function listModels({ model, routes, manifest }: Agent, input: AgentActivityInput): Model[] {
  if (!model) throw new FermataError('MISSING_MODEL', `"${manifest.name}" is a code agent, and has no model.`)
  return selectModels(model, routes, input)
}

export function buildToolFlags(
  { agent }: AgentActivityContext,
  { content }: Pick<ModelReply, 'content'>,
): { marks?: ToolFlags } {
  const calledToolNames = [...new Set(content.flatMap((block) => (block.type === 'tool_use' ? block.name : [])))]
  const marks: ToolFlags = {}
  for (const mark of TOOL_FLAGS) {
    const names = calledToolNames.filter((name) => agent.tools.get(name)?.[mark])
    if (names.length > 0) marks[mark] = names
  }
  return Object.keys(marks).length > 0 ? { marks } : {}
}

function createPriceFunction({ team, input }: AgentActivityContext, model: Model): Price | undefined {
  if (!team.estimateCost && (input.budget?.cost ?? UNLIMITED) === UNLIMITED) return undefined
  const call = {
    agentName: input.agent,
    phase: input.phase,
    taskId: input.task ?? (input.role === 'task' ? input.frame.id : undefined),
  }
  return (usage) => computePrice(team, model, usage, call)
}

/** A programming error in a custom adapter is not retryable. `fetch` also throws `TypeError`, but with a `cause`. */
function isBug(thrown: unknown): boolean {
  return types.isNativeError(thrown) && ['TypeError', 'ReferenceError'].includes(thrown.name) && !thrown.cause
}

/** An HTTP error status, a validation error and a failure to connect are not billed. */
function mayBeBilled({ httpStatus, kind, message }: ErrorInfo): boolean {
  return httpStatus === undefined && kind !== 'validation' && !/ECONNREFUSED|ENOTFOUND|EAI_AGAIN/.test(message)
}

/** Rejects when `yieldSignal` aborts or after `callTimeoutMs`, even if a custom adapter ignores its signal. */
function callWithTimeout<Result>(
  { agent: { callTimeoutMs = DEFAULT_MODEL_CALL_TIMEOUT_MS }, yieldSignal }: AgentActivityContext,
  call: (signal: AbortSignal) => Promise<Result>,
): Promise<Result> {
  const createTimeoutError = (): FermataError => {
    const message = `The model call exceeded the agent's callTimeoutMs of ${callTimeoutMs}. Raise it, or use a faster model.`
    return new FermataError('LLM_CALL_TIMEOUT', message, { kind: 'timeout', retryable: true })
  }
  return runWithTimeout(call, { timeoutMs: callTimeoutMs, createTimeoutError, signal: yieldSignal })
}
