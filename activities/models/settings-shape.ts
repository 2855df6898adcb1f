import { z } from 'zod'
import type { JsonObject } from '../../common/conversation/messages.ts'
import { MAX_TIMER_MS } from '../../platform/timeouts.ts'
import { type LLMAdapter, type ModelSettings, type Sampling, THINKING_EFFORTS } from './adapter.ts'

/** Causes a compile error if the keys of `T` and of its zod shape differ. */
type ShapeOf<T> = { [K in keyof Required<T>]: z.ZodType<T[K]> }

const name = z.string().min(1).optional()
const flag = z.boolean().optional()
const count = z.int().positive().optional()
const fraction = z.number().min(0).max(1).optional()
const penalty = z.number().min(-2).max(2).optional()

function isAdapter(value: unknown): boolean {
  const adapter = value as Partial<LLMAdapter> | undefined
  return typeof adapter?.name === 'string' && typeof adapter.chat === 'function'
}

/** Omits `egressPolicies`, which users do not set: it is derived from the orchestrator, run and agent. */
export const modelSettingsShape = {
  model: name,
  provider: name,
  baseURL: name,
  apiKey: z.string().optional(),
  adapter: z.custom<LLMAdapter>(isAdapter, 'expected an object with a name and a chat function').optional(),
  api: z.enum(['chat', 'responses']).optional(),
  region: name,
  idleTimeoutMs: z.int().positive().max(MAX_TIMER_MS).optional(),
  promptCaching: flag,
  preserveReasoningAsText: flag,
  compressReasoningText: flag,
  recoverTextToolCalls: flag,
} satisfies ShapeOf<Omit<ModelSettings, 'egressPolicies'>>

export const samplingShape = {
  maxTokens: count,
  temperature: z.number().min(0).optional(),
  topP: fraction,
  topK: z.int().optional(),
  minP: fraction,
  frequencyPenalty: penalty,
  presencePenalty: penalty,
  parallelToolCalls: flag,
  thinking: z
    .strictObject({ enabled: flag, budgetTokens: count, effort: z.enum(THINKING_EFFORTS).optional() })
    .optional(),
  extraBody: (z.record(z.string(), z.json()) as z.ZodType<JsonObject, JsonObject>).optional(),
} satisfies ShapeOf<Sampling>
