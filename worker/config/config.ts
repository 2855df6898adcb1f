// The options of an agent, a team and the orchestrator. Each public type is derived from the shape that validates it,
// and a doc comment in a shape is what an editor shows for that option. Where a lower layer declares the type, its
// shape here `satisfies` it.

import type { StorageDriver } from '@temporalio/common'
import type { WorkerDeploymentOptions } from '@temporalio/worker'
import { z } from 'zod'
import type { ContextStrategy } from '../../activities/agent/context/strategies.ts'
import type { HandlerTraits } from '../../activities/agent/drivers/code/run-handler.ts'
import { type Backend, backendSchema } from '../../activities/agent/drivers/external/backend.ts'
import type {
  AfterRun,
  ApprovalHook,
  BeforeRun,
  CodeHandler,
  DispatchGate,
  ExecutionRouter,
  LoopDetection,
  PatchGate,
  PlanGate,
  Replan,
  RoundGate,
  TaskProfiler,
  ToolCallGate,
} from '../../activities/callbacks/callback-types.ts'
import type { PromptOverrides } from '../../activities/coordinator/coordinator-prompts.ts'
import type { MemoryStore } from '../../activities/memory/memory-store.ts'
import type { ModelSettings, Sampling } from '../../activities/models/adapter.ts'
import type { EstimateCost } from '../../activities/models/pricing.ts'
import { modelSettingsShape, samplingShape } from '../../activities/models/settings-shape.ts'
import type { Tool } from '../../activities/tools/define-tool.ts'
import { TOOL_PRESETS, type ToolGrant } from '../../activities/tools/grants.ts'
import { isSchema, type Schema } from '../../activities/tools/schema.ts'
import type { ShellExecutor } from '../../activities/tools/shell/index.ts'
import type { Spawner, SubagentType } from '../../activities/tools/spawn-tool.ts'
import type { BudgetLimits } from '../../common/policy/budget.ts'
import type { EgressPolicy } from '../../common/policy/egress.ts'
import type { RequireApproval } from '../../common/protocol/approvals.ts'
import {
  AGENT_PHASES,
  type CallTraits,
  COORDINATOR,
  COORDINATOR_PHASES,
  STRATEGIES,
} from '../../common/protocol/team-manifest.ts'
import { isRecord } from '../../common/util/fields.ts'
import { LIMITS } from '../../common/util/limits.ts'
import { normalizeName } from '../../common/util/text.ts'
import type { TemporalOptions } from '../../history/connection/temporal-options.ts'
import { printableText } from '../../history/connection/temporal-strings.ts'
import {
  functionSchema,
  nonBlankString,
  type OptionalFields,
  objectWithMethods,
  partialObject,
  type ShapeOf,
} from '../../platform/check-shape.ts'
import type { Listeners } from '../listeners.ts'
import { type ObserverOptions, observerShape } from '../observer/jobs.ts'
import { settingsSchema } from './settings-file.ts'

const CENTURY_MS = 100 * 365 * 24 * 3_600_000

const name = nonBlankString(200)
const names = z.array(z.string())
const count = z.int32().positive()
const tokenCount = z.int().positive()
const level = z.enum(['low', 'medium', 'high'])
const cwd = z.string().min(1).nullable()
const standardSchema = z.custom<Schema>(isSchema, 'Expected a Standard Schema, such as one from zod')
// The egress policy parser validates the fields when the agent's model is resolved.
const egressPolicy = z.looseObject({}) as z.ZodType as z.ZodType<EgressPolicy>

/** `local` and `sandbox` select the built-in executors with default options, and are valid in a data file. */
export type Shell = ShellExecutor | 'local' | 'sandbox'

const shell = z.custom<Shell>(
  (value) => value === 'local' || value === 'sandbox' || (isRecord(value) && typeof value.exec === 'function'),
  'Expected "local", "sandbox" or a ShellExecutor',
)

// Agents

type Endpoint = Omit<ModelSettings, 'egressPolicies'>

const modelCallShape = {
  /** Maximum attempts per model call on transient errors, such as HTTP 429. Default: retry for 15 minutes. */
  maxModelAttempts: count,
  /** Restricts the destinations of model requests. The orchestrator's and the run's policies also apply. */
  egressPolicy,
  /** Timeout for one model call. A call that times out is retried. */
  callTimeoutMs: count,
  /** Timeout for one task, excluding time spent waiting for a person or a worker. */
  timeoutMs: count,
}

const toolGrantShape = {
  toolPreset: z.enum(TOOL_PRESETS),
  tools: z.array(z.string('Expected the name of a built-in tool. One from defineTool() goes in customTools')),
  disallowedTools: names,
  customTools: z.array(
    z.custom<Tool>((value) => isRecord(value) && isRecord(value.spec), 'Expected a tool made with defineTool()'),
  ),
} satisfies ShapeOf<ToolGrant>

const loopDetection: z.ZodType<LoopDetection> = partialObject({
  maxRepetitions: count.min(2),
  loopDetectionWindow: count,
  onLoopDetected: z.union([z.enum(['warn', 'terminate']), functionSchema<LoopDetection['onLoopDetected']>()]),
} satisfies ShapeOf<LoopDetection>)

const toolLoopShape = {
  /** Maximum model calls per task. Default 10. */
  maxTurns: count,
  /** The directory that file tools are restricted to. `null` removes the restriction. */
  cwd,
  /** The executor for `bash` commands. */
  shellExecutor: shell,
  maxToolOutputChars: count,
  loopDetection,
}

/** The options that agents and the coordinator share. */
interface AgentLoopOptions
  extends Endpoint,
    Sampling,
    ToolGrant,
    OptionalFields<typeof modelCallShape>,
    OptionalFields<typeof toolLoopShape> {}

const agentLoopShape = {
  ...modelSettingsShape,
  ...samplingShape,
  ...modelCallShape,
  ...toolGrantShape,
  ...toolLoopShape,
}

const contextStrategy: z.ZodType<ContextStrategy> = z.discriminatedUnion('type', [
  z.strictObject({ type: z.literal('sliding-window'), maxTurns: count }),
  z.strictObject({ type: z.literal('summarize'), maxTokens: count, summaryModel: name.optional() }),
  partialObject({
    preserveRecentTurns: count,
    minToolResultChars: count,
    minTextBlockChars: count,
    textBlockExcerptChars: count,
  }).extend({ type: z.literal('compact'), maxTokens: count }),
  z.strictObject({
    type: z.literal('custom'),
    compress: functionSchema<Extract<ContextStrategy, { type: 'custom' }>['compress']>(),
  }),
])

const handlerTraitsShape = {
  readOnly: z.boolean(),
  idempotent: z.boolean(),
  consequential: z.boolean(),
  requireApproval: z.boolean(),
} satisfies ShapeOf<HandlerTraits>

const agentShape = {
  systemPrompt: z.string(),
  /** An external program that executes the tasks instead of a model and tools. */
  backend: backendSchema as z.ZodType<Backend>,
  /** Makes this a code agent: the function executes its tasks. `readOnly` and the other tool traits apply to it. */
  handle: functionSchema<CodeHandler>(),
  /** The published message types that this agent receives. `*` matches all types. */
  subscribe: names,
  /** Shared memory key prefixes. The agent receives a `state` message when another writer sets a matching key. */
  watch: names,
  /** The agent name or function that executes a task after this agent fails it. The result is marked `degraded`. */
  fallback: z.union([name, functionSchema<CodeHandler>()], "Expected an agent's name or a function"),
  /** Describes this agent to the planner. Default: the first line of `systemPrompt`. */
  description: z.string(),
  capabilities: names,
  costTier: level,
  latencyClass: level,
  /** The name of the agent's permission set, used by the hybrid router. */
  permissionBoundary: name,
  /** Overrides the team's and the orchestrator's `onToolCall`. */
  onToolCall: functionSchema<ToolCallGate>(),
  /** Secrets for this agent's tools, as `context.credentials`. */
  credentials: z.record(z.string(), z.string()),
  beforeRun: functionSchema<BeforeRun>(),
  afterRun: functionSchema<AfterRun>(),
  /** Maximum tokens per task. */
  maxTokenBudget: tokenCount,
  contextStrategy,
  /** The model's context window in tokens. The oldest turns are dropped to stay within it. */
  contextWindow: count,
  /** Replaces tool results that the model has responded to with a marker. The threshold `minChars` defaults to 500. */
  compressToolResults: z.union([z.boolean(), partialObject({ minChars: count })]),
}

export interface AgentConfig<Output = unknown>
  extends AgentLoopOptions,
    HandlerTraits,
    OptionalFields<typeof agentShape> {
  name: string
  /** The schema that the JSON answer must match. After an invalid answer, the model is retried once. */
  outputSchema?: Schema<Output>
}

export const agentSchema: z.ZodType<AgentConfig> = partialObject({
  ...agentLoopShape,
  ...handlerTraitsShape,
  ...agentShape,
  outputSchema: standardSchema,
}).extend({
  name: name.refine((agentName) => normalizeName(agentName) !== COORDINATOR, `"${COORDINATOR}" is the planner's name`),
})

// Team policy

/** The model that plans and writes the final answer. Default: the default model, or else the first agent's. */
export interface CoordinatorConfig extends AgentLoopOptions, PromptOverrides {}

const coordinator: z.ZodType<CoordinatorConfig> = partialObject({
  ...agentLoopShape,
  systemPrompt: z.string(),
  instructions: z.string(),
} satisfies ShapeOf<CoordinatorConfig>)

export interface ModelRoute extends Endpoint {
  model: string
}

/** The first rule whose `match` fields all match a call selects that call's model. */
export interface ModelRouting {
  rules: { match: Partial<CallTraits>; route: ModelRoute & { fallback?: ModelRoute[] } }[]
}

const route = partialObject(modelSettingsShape).extend({ model: name })
const match = partialObject({
  phase: z.enum([...COORDINATOR_PHASES, ...AGENT_PHASES]),
  agent: name,
  taskRole: name,
  taskPriority: z.enum(['low', 'normal', 'high', 'critical']),
  leaf: z.boolean(),
  hasDependencies: z.boolean(),
} satisfies ShapeOf<CallTraits>)
const modelRouting: z.ZodType<ModelRouting> = z.strictObject({
  rules: z.array(z.strictObject({ match, route: route.extend({ fallback: z.array(route).optional() }) })),
})

const executionRoutingShape = {
  /** With `hybrid`, a goal that the built-in router classifies as simple is also evaluated by a profiler. */
  strategy: z.enum(['deterministic', 'hybrid']),
  /** Replaces the profiler model, which is the coordinator's unless `model` or `adapter` is set. */
  profiler: objectWithMethods<TaskProfiler>(['profile']),
  /** Default 0.7. */
  confidenceThreshold: z.number().min(0).max(1),
  /** Timeout for a router or profiler call. Default 30,000. */
  timeoutMs: count,
  /** Applies when the router or profiler fails. `fallback`, the default, uses the built-in router's decision. */
  failurePolicy: z.enum(['fallback', 'fail']),
}

export interface ExecutionRouting
  extends Pick<Endpoint, 'model' | 'adapter'>,
    OptionalFields<typeof executionRoutingShape> {}

const executionRouting: z.ZodType<ExecutionRouting> = partialObject({
  model: modelSettingsShape.model,
  adapter: modelSettingsShape.adapter,
  ...executionRoutingShape,
})

const recoveryShape = {
  /** `repairable` allows plan revisions, and requires exactly one of `replanner` and `onTaskOutcome`. */
  mode: z.enum(['fixed', 'repairable']),
  /** `model` calls the coordinator's model after each failed task, and `supervisor` after every task. */
  replanner: z.union(
    [z.enum(['model', 'supervisor']), objectWithMethods<{ replan: Replan }>(['replan'])],
    'Expected "model", "supervisor" or { replan }',
  ),
  onTaskOutcome: functionSchema<Replan>(),
  onPlanPatch: functionSchema<PatchGate>(),
  /** Default 3, or 20 when `replanner` is `supervisor`. */
  maxPlanRevisions: z.int().min(0).max(1000),
  /** Default 20. */
  maxAddedTasks: z.int().min(0).max(LIMITS.tasks),
}

export interface Recovery extends OptionalFields<typeof recoveryShape> {}

const recovery: z.ZodType<Recovery> = partialObject(recoveryShape)

const subagentType: z.ZodType<SubagentType> = partialObject({
  tools: names,
  disallowedTools: names,
  maxTurns: count,
  model: name,
}).extend({ name, description: z.string(), systemPrompt: z.string() })

const teamPolicyShape = {
  coordinator,
  modelRouting,
  /** Maximum concurrent tasks, judges and sub-agents per run. Default 5, and at most 500. */
  maxConcurrency: count.max(LIMITS.concurrency),
  schedulingStrategy: z.enum(STRATEGIES),
  /** Weights for the `composite` strategy. Default { fit: 0.7, load: 0.3 }. */
  schedulingWeights: partialObject({ fit: z.number().min(0), load: z.number().min(0) }).refine(
    ({ fit, load }) => fit !== 0 || load !== 0,
    'One weight must be above 0',
  ),
  /** If false, the scheduler reassigns a planned task whose assignee is not on the team. */
  strictAssignees: z.boolean(),
  /** Adds the goal and the team roster to each task's prompt. */
  revealCoordinator: z.boolean(),
  executionRouter: objectWithMethods<ExecutionRouter>(['decide']).refine(
    (router) => typeof router.version === 'string',
    'It needs a version',
  ),
  executionRouting,
  recovery,
  /** The schema that a judge's verdict must match, in addition to { accept, critique }. */
  verdictSchema: standardSchema,
  /** Stops assigning unassigned tasks to a repeatedly failing agent. Default { failures: 3, cooldownMs: 30000 }. */
  circuitBreaker: z.union([z.boolean(), partialObject({ failures: count, cooldownMs: count })]),
  /** Reuses a task's answer when the same agent gets the same input again. */
  resultCache: objectWithMethods<Pick<MemoryStore, 'get' | 'set'>>(['get', 'set']),
  /** Model names that a task or a fork may request. They use the agent's endpoint. */
  alternateModels: z.array(name),
  /** Sub-agent types for the `Agent` tool, in addition to `Explore` and `Plan`. */
  subagents: z.array(subagentType),
  spawner: functionSchema<Spawner>(),
  /** Default 3. */
  maxDelegationDepth: count.max(20),
}

/** Team execution settings. A value set on a team overrides the orchestrator's. */
export interface TeamPolicy extends OptionalFields<typeof teamPolicyShape> {}

// Gates

const approvalPolicyShape = {
  /** A request that is still undecided after this duration is rejected. */
  expiresInMs: z.int().positive().max(CENTURY_MS),
  /** How many distinct reviewers must approve. One rejection is enough. Default 1. */
  quorum: count,
  /** The reviewers allowed to decide. An `id` alone is unauthenticated; with `publicKey`, decisions must be signed. */
  reviewers: z.array(z.union([name, z.strictObject({ id: name, publicKey: z.string() })])).min(1),
}

export interface ApprovalPolicy extends OptionalFields<typeof approvalPolicyShape> {}

const approvalPolicy: z.ZodType<ApprovalPolicy> = partialObject(approvalPolicyShape)

const requireApproval: z.ZodType<RequireApproval> = partialObject({
  plan: z.boolean(),
  tasks: z.boolean(),
  tools: z.union([z.literal('consequential'), names], 'Expected "consequential" or an array of tool names'),
} satisfies ShapeOf<RequireApproval>)

const gatesShape = {
  requireApproval,
  onPlanReady: functionSchema<PlanGate>(),
  /** Runs the task graph in rounds, and is called between them. Cannot be combined with `onTaskDispatch`. */
  onApproval: functionSchema<RoundGate>(),
  onTaskDispatch: functionSchema<DispatchGate>(),
  onApprovalRequest: functionSchema<ApprovalHook>(),
  approvalPolicy,
  /** In a run of a goal or one agent, a consequential call that no gate has confirmed ends the run `rejected`. */
  requireConsequentialConfirmation: z.boolean(),
  onToolCall: functionSchema<ToolCallGate>(),
}

/** Orchestrator and team approval requirements both apply; a team's callback or policy overrides the orchestrator's. */
export interface Gates extends OptionalFields<typeof gatesShape> {}

// Teams

/** The orchestrator options that a team can override. */
export const teamSettingsShape: ShapeOf<Gates & TeamPolicy> = { ...gatesShape, ...teamPolicyShape }

const teamShape = {
  /** Agents that receive a task only when referenced by name: judges, proposers and fallbacks. */
  consultants: z.array(agentSchema),
  /** Puts each task's result in shared memory. */
  sharedMemory: z.boolean(),
  /** Like `sharedMemory`, and persists the values that agents write beyond the run. */
  sharedMemoryStore: objectWithMethods<MemoryStore>(['set', 'list', 'delete']),
  /** Schemas for shared memory values, by key prefix. */
  memorySchemas: z.record(z.string(), standardSchema),
}

export interface TeamConfig extends Gates, TeamPolicy, OptionalFields<typeof teamShape> {
  name: string
  agents: AgentConfig[]
}

export const teamSchema: z.ZodType<TeamConfig> = partialObject({ ...teamSettingsShape, ...teamShape })
  .extend({ name, agents: z.array(agentSchema).min(1, 'A team needs at least one agent') })
  .refine(
    ({ agents, consultants = [] }) =>
      new Set([...agents, ...consultants].map((agent) => normalizeName(agent.name))).size ===
      agents.length + consultants.length,
    { path: ['agents'], error: 'Two agents have the same name' },
  )

// The orchestrator

const temporal: z.ZodType<TemporalOptions> = partialObject({
  address: name,
  namespace: name,
  taskQueue: name,
  apiKey: z.string(),
  tls: z.union([z.boolean(), z.looseObject({})]),
  metadata: z.record(z.string(), z.string()),
  uiUrl: z.url(),
  encryptionKeys: z.array(z.string()),
  storageDriver: objectWithMethods<StorageDriver>(['store'], 'Expected a Temporal StorageDriver'),
} satisfies ShapeOf<TemporalOptions>)

const printableName = name.refine(printableText(200).accepts, `Expected ${printableText(200).expected}`)
const version = z.strictObject({ deploymentName: printableName, buildId: printableName })
const workerDeploymentOptions: z.ZodType<WorkerDeploymentOptions> = z.discriminatedUnion('useWorkerVersioning', [
  z.strictObject({ version, useWorkerVersioning: z.literal(false) }),
  z.strictObject({
    version,
    useWorkerVersioning: z.literal(true),
    defaultVersioningBehavior: z.enum(['PINNED', 'AUTO_UPGRADE']),
  }),
])

const orchestratorShape = {
  temporal,
  /** The embedded server's data directory. Default `./.fermata`. */
  dataDir: z.string().min(1),
  /** The result of `loadSettings`. Every other option takes precedence over it. */
  settings: settingsSchema,
  defaultProvider: name,
  defaultModel: name,
  defaultBaseURL: z.string(),
  defaultApiKey: z.string(),
  /** For agents that have neither `toolPreset` nor `tools`. */
  defaultToolPreset: toolGrantShape.toolPreset,
  /** For tools that set no `timeoutMs`. Default 600,000. */
  defaultToolTimeoutMs: count,
  /** Timeout for each call of a gate, hook, preview, replanner or store. Default 60,000. */
  callbackTimeoutMs: count,
  /** Default `./.agent-workspace`. */
  defaultCwd: cwd,
  /** Default `sandbox`. `local` runs commands with the worker's own permissions. */
  defaultShellExecutor: shell,
  egressPolicy,
  /** Returns the cost of a model call. Without it, a cost budget uses list prices in US dollars. */
  estimateCost: functionSchema<EstimateCost>(),
  /** Declares how the workers of a named task queue on a remote server share files. Required if agents use files. */
  workspace: z.enum(['shared', 'single-machine']),
  /** Maximum concurrent agents in this process, across all runs. Waiting is ordered by priority. Default 1,000. */
  workerSlots: count.min(2),
  /** Time without a heartbeat after which a task is reassigned to another worker. Default 5000. */
  heartbeatTimeoutMs: count.min(1000),
  // The shutdown timer adds a few seconds to this value, and `setTimeout` overflows at 2 ** 31 ms.
  /** How long `close()` and SIGTERM wait for in-flight side effects. Then their outcome is unknown. Default 30,000. */
  shutdownTimeoutMs: z.int().min(0).max(2_000_000_000),
  /** Temporal's worker versioning, passed to its worker unchanged. */
  workerDeploymentOptions,
  /** The history event count at which a run continues as new, unless the server suggests it earlier. */
  maxHistoryEvents: count,
}

export interface FermataOptions
  extends Gates,
    TeamPolicy,
    BudgetLimits,
    Listeners,
    ObserverOptions,
    OptionalFields<typeof orchestratorShape> {}

export const optionsSchema: z.ZodType = partialObject({
  ...observerShape,
  ...teamSettingsShape,
  ...orchestratorShape,
  maxTokenBudget: tokenCount,
  maxCostBudget: z.number().min(0),
  onProgress: functionSchema(),
  onAgentStream: functionSchema(),
} satisfies Record<keyof FermataOptions, z.ZodType>)
