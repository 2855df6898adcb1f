import { setTimeout as delay } from 'node:timers/promises'
import { z } from 'zod'
import type { Json } from '../../common/conversation/messages.ts'
import { checkPatch, type PlanPatch } from '../../common/policy/plan-patch.ts'
import type { RouterVerdict, TaskProfile } from '../../common/policy/routing.ts'
import type { CallbackResult, MemoryRequest, ReplanRequest, RouteRequest } from '../../common/protocol/activities.ts'
import type { NotRegistered } from '../../common/protocol/agent-activity.ts'
import type { TaskState } from '../../common/protocol/history-reader.ts'
import { getBackoffMs } from '../../common/util/async.ts'
import { createErrorInfo } from '../../common/util/errors.ts'
import { truncate } from '../../common/util/text.ts'
import { KeyedQueue } from '../../platform/concurrency.ts'
import { toJsonValue } from '../../platform/json-value.ts'
import { maskStrings } from '../../platform/secrets.ts'
import { profileSchema } from '../coordinator/coordinator-prompts.ts'
import type { Team } from '../team.ts'
import { createNotRegistered, type RunContext } from './approval-activities.ts'
import type { RoutingContext } from './callback-types.ts'
import { type CallbackOutcome, defineLazyProperty, tryCallback } from './invoke-callback.ts'

const STORE_ATTEMPTS = 4
const storeCallsByRun = new KeyedQueue()

export async function invokeRouter(
  { team }: RunContext,
  request: RouteRequest,
): Promise<CallbackResult<RouterVerdict> | NotRegistered> {
  const { router } = team.routing
  if (!router) return createNotRegistered(team, 'executionRouter')
  const verdictSchema = z.object({
    mode: z.enum(['single', 'team']),
    reasons: z.array(z.string().max(1000)).max(20),
    routerVersion: z.literal(router.version),
    confidence: z.number().min(0).max(1).optional(),
  })
  const result = await invokeRoutingCallback(team, request, verdictSchema, (context) => router.decide(context))
  return toRoutingResult(team, result, 'ROUTER_FAILED', 'executionRouter')
}

export async function invokeProfiler(
  { team }: RunContext,
  request: RouteRequest,
): Promise<CallbackResult<TaskProfile> | NotRegistered> {
  const { profiler } = team.routing
  if (!profiler) return createNotRegistered(team, 'executionRouting.profiler')
  const result = await invokeRoutingCallback(team, request, profileSchema, (context) => profiler.profile(context))
  return toRoutingResult(team, result, 'ROUTING_PROFILER_FAILED', 'The profiler')
}

export async function invokeReplanner(
  { team, execution, history }: RunContext,
  { team: _, task: id, ...details }: ReplanRequest,
): Promise<CallbackResult<PlanPatch> | NotRegistered> {
  const { replan } = team
  if (!replan) return createNotRegistered(team, 'replanner')
  const plan = await history.readPlan(execution)
  const outcome = {
    ...details,
    runId: execution.workflowId,
    task: structuredClone(plan.task(id) as TaskState),
    result: structuredClone(await plan.resultOf(id)),
  }
  const result = await tryCallback(team, async () => {
    const patch = await replan(defineLazyProperty(outcome, 'tasks', () => structuredClone(plan.tasks())))
    return patch ? checkPatch(maskStrings(toJsonValue(patch), team.secrets)) : undefined
  })
  return toCallbackResult(result, 'CALLBACK_FAILED', 'The replanner')
}

export async function accessMemoryStore(
  { team, execution }: RunContext,
  { writes }: MemoryRequest,
): Promise<CallbackResult<{ key: string; value: Json }[]> | NotRegistered> {
  const store = team.memoryStore
  if (!store) return createNotRegistered(team, 'sharedMemoryStore')
  const accessStore = async (): Promise<{ key: string; value: Json }[] | undefined> => {
    if (!writes) return (await store.list()).map(toMemoryEntry)
    await Promise.all(writes.map(({ key, value }) => (value === undefined ? store.delete(key) : store.set(key, value))))
  }
  const accessWithRetries = async (): Promise<CallbackResult<{ key: string; value: Json }[]>> => {
    for (let attempt = 1; ; attempt++) {
      const result = toCallbackResult(await tryCallback(team, accessStore), 'MEMORY_STORE_FAILED', 'sharedMemoryStore')
      if (!result.fault || attempt === STORE_ATTEMPTS) return result
      await delay(getBackoffMs(attempt, { initialMs: 50, factor: 3 }))
    }
  }
  // Serialize calls per run, so that a cancelled run's final write cannot precede a write that is still in progress.
  return storeCallsByRun.run(execution.workflowId, accessWithRetries)
}

/** Validates an entry, because the workflow relies on these types and a custom store may return any value. */
function toMemoryEntry({ key, value }: { key: unknown; value: unknown }): { key: string; value: Json } {
  if (typeof key !== 'string') throw new Error('list() must return { key, value } entries whose key is a string.')
  return { key, value: toJsonValue(value) ?? null }
}

function toCallbackResult<Value>(
  outcome: CallbackOutcome<Value | undefined>,
  code: string,
  callbackName: string,
): CallbackResult<Value> {
  if (outcome.type === 'returned') return { type: 'called', value: outcome.value }
  const message = truncate(`${callbackName} failed: ${outcome.message}`, 2000)
  return { type: 'called', fault: createErrorInfo(code, message, { kind: 'callback' }) }
}

function toRoutingResult<Value>(
  { routing }: Team,
  outcome: CallbackOutcome<Value>,
  code: string,
  callbackName: string,
): CallbackResult<Value> {
  if (outcome.type !== 'timed out') return toCallbackResult(outcome, code, callbackName)
  const message = `${callbackName} failed: It took longer than executionRouting.timeoutMs of ${routing.timeoutMs}.`
  return { type: 'called', fault: createErrorInfo('ROUTING_TIMEOUT', message, { kind: 'timeout' }) }
}

async function invokeRoutingCallback<Value>(
  team: Team,
  { goal, budget }: RouteRequest,
  schema: z.ZodType<Value>,
  callback: (context: RoutingContext) => unknown,
): Promise<CallbackOutcome<Value>> {
  const { timeoutMs } = team.routing
  const abortSignal = AbortSignal.timeout(timeoutMs)
  const roster = structuredClone(team.roster.map(({ about: _, ...entry }) => entry))
  const invoke = async (): Promise<Value> => {
    const parsed = schema.safeParse(await callback({ goal, roster, budget, abortSignal }))
    if (parsed.success) return maskStrings(parsed.data, team.secrets)
    throw new Error(`Its answer is not valid. ${z.prettifyError(parsed.error)}`)
  }
  const outcome = await tryCallback(team, invoke, timeoutMs)
  // A callback that honours `abortSignal` throws just before the timeout.
  return outcome.type === 'threw' && abortSignal.aborted ? { ...outcome, type: 'timed out' } : outcome
}
