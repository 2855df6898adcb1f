import { z } from 'zod'
import type { FileBlock, ImageBlock, JsonObject, TextBlock, ToolSpec } from '../../common/conversation/messages.ts'
import type { TeamCommand } from '../../common/team/commands.ts'
import type { Awaitable } from '../../common/util/async.ts'
import { FermataError } from '../../common/util/errors.ts'
import { isSchema, type Schema, toJsonSchema } from './schema.ts'

export interface ToolContext {
  runId: string
  teamName: string
  agentName: string
  taskId: string
  /** The call's id within the run, such as `task-2.3.1` for the first call of that task's third turn. */
  toolCallId: string
  /** Unique to this call, and stable across its retries. */
  idempotencyKey: string
  /** True if an earlier attempt of this call may have caused its side effect. */
  isRepeat: boolean
  /** The absolute path of the directory that file tools are confined to, or `null` if they are unconfined. */
  cwd: string | null
  /** Fermata's data directory, which contains every run's history. Tools must not access it. */
  dataDir: string
  /** The credentials of this agent only. Their values are masked in tool results. */
  credentials: Readonly<Record<string, string>>
  /** Aborted when the run is cancelled or the tool's `timeoutMs` elapses. */
  abortSignal: AbortSignal
}

/** The context that the engine passes, of which users' tools see only `ToolContext`. */
export interface EngineToolContext extends ToolContext {
  /** Returns the id of this conversation's latest successful call of one of `toolNames`, on any worker. */
  findLastCallId(toolNames: readonly string[]): string | undefined
}

/** An object with `data` and no keys other than these. Any other return value of a tool is used as `data`. */
export interface ToolResult {
  /** Sent to the model as text or JSON. If `modelOutput` is set, only the application receives `data`. */
  data: unknown
  modelOutput?: string | (TextBlock | ImageBlock | FileBlock)[]
  isError?: boolean
}

/** A `ToolResult`, or any other value, which is sent to the model as text or JSON. */
export type ToolReturn = ToolResult | string | number | boolean | bigint | object | null | undefined

/** The result of `reconcile`. If it returns undefined instead, a user must resolve the outcome. */
export type Reconciliation = { happened: true; result: ToolReturn } | { happened: false }

export interface ToolConfig<Input> {
  name: string
  description: string
  inputSchema: Schema<Input>
  /** The input schema sent to the model. Default: the JSON Schema generated from `inputSchema`. */
  jsonSchema?: JsonObject
  /** Validates `data`. If validation fails, the model receives an error result. */
  outputSchema?: Schema
  /** The tool has no side effects, so a call may be retried after a crash. */
  readOnly?: boolean
  /** Safe to repeat with the same input and the same `context.idempotencyKey`. */
  idempotent?: boolean
  /** Allows concurrent calls within a turn. By default, calls that are not `readOnly` run sequentially, in order. */
  parallel?: boolean
  /** Selected by `requireApproval: { tools: 'consequential' }`. Default: true, unless the tool is `readOnly`. */
  consequential?: boolean
  /** Requires approval for every call, regardless of the team and run settings. */
  requireApproval?: boolean
  /** Default: the orchestrator's `defaultToolTimeoutMs`, or 10 minutes. */
  timeoutMs?: number
  maxOutputChars?: number
  /** Secret values that the tool uses, which are masked like `credentials`. */
  secrets?: string[]
  /** A reset, abort, timeout or `OutcomeUnknownError` is an unknown outcome. Other exceptions are error results. */
  execute(input: Input, context: ToolContext): Awaitable<ToolReturn> | Awaitable<void>
  /** Describes the call's changes for a reviewer, e.g. as a diff. The call runs only if the preview is unchanged. */
  preview?(input: Input, context: ToolContext): Awaitable<string>
  /** Determines whether a call with an unknown outcome took effect. */
  reconcile?(input: Input, context: ToolContext): Awaitable<Reconciliation | undefined>
}

export interface Tool<Input = unknown> extends ToolConfig<Input> {
  readonly spec: ToolSpec
}

/** A tool on the team's state. The workflow executes its command, so its `execute` is never called. */
export interface TeamTool<Input = unknown> extends Tool<Input> {
  toCommand(input: Input): TeamCommand
}

export function isTeamTool(tool: Tool): tool is TeamTool {
  return 'toCommand' in tool
}

/** Thrown by a tool that sent a request but received no response. The call is handled as if the worker had crashed. */
export class OutcomeUnknownError extends FermataError {
  constructor(message: string) {
    super('OUTCOME_UNKNOWN', message, { kind: 'tool' })
  }
}

const schema = z.custom(isSchema, 'Expected a Standard Schema, such as one from zod')
const flag = z.boolean().optional()
const configSchema = z.strictObject({
  name: z.string().regex(/^[\w-]{1,64}$/, 'Use 1 to 64 letters, digits, "_" or "-"'),
  description: z.string(),
  inputSchema: schema,
  jsonSchema: z.looseObject({}).optional(),
  outputSchema: schema.optional(),
  readOnly: flag,
  idempotent: flag,
  parallel: flag,
  consequential: flag,
  requireApproval: flag,
  timeoutMs: z.int32().positive().optional(),
  maxOutputChars: z.int().positive().optional(),
  secrets: z.array(z.string()).optional(),
  execute: z.function(),
  preview: z.function().optional(),
  reconcile: z.function().optional(),
})

/** Unless the tool is `readOnly` or `idempotent`, a call is never repeated without user approval. */
export function defineTool<Input>(config: ToolConfig<Input>): Tool<Input> {
  const createToolError = (detail: string): FermataError =>
    new FermataError('INVALID_TOOL', `Tool "${config?.name}": ${detail}`)
  const checked = configSchema.safeParse(config)
  if (!checked.success) throw createToolError(z.prettifyError(checked.error))

  const inputSchema = config.jsonSchema ?? toJsonSchema(config.inputSchema, `Tool "${config.name}": inputSchema`)
  if (inputSchema.type !== 'object')
    throw createToolError('inputSchema must describe an object, since models send named arguments.')
  const { name, description, readOnly, consequential = !readOnly } = config
  return { ...config, consequential, spec: { name, description, inputSchema } }
}
