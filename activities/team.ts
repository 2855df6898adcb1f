import type { KeyObject } from 'node:crypto'
import { type AgentManifest, COORDINATOR, type TeamManifest } from '../common/protocol/team-manifest.ts'
import type { ContextStrategy } from './agent/context/strategies.ts'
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
} from './callbacks/callback-types.ts'
import type { RosterEntry } from './coordinator/coordinator-prompts.ts'
import type { MemoryStore } from './memory/memory-store.ts'
import type { Sampling } from './models/adapter.ts'
import type { Model } from './models/model.ts'
import type { EstimateCost } from './models/pricing.ts'
import type { Route } from './models/routing.ts'
import type { Tool } from './tools/define-tool.ts'
import type { Schema } from './tools/schema.ts'
import type { ShellExecutor } from './tools/shell/index.ts'

/** An agent as registered on this worker, with its functions, keys and grants, none of which is stored in history. */
export interface Agent {
  manifest: AgentManifest
  /** A code agent has `handle` in place of a model. */
  model?: Model
  handle?: CodeHandler
  routes: Route[]
  sampling: Sampling
  tools: Map<string, Tool>
  shell: ShellExecutor
  onToolCall?: ToolCallGate
  cwd: string | null
  credentials: Readonly<Record<string, string>>
  maxToolOutputChars?: number
  callTimeoutMs?: number
  outputSchema?: Schema
  beforeRun?: BeforeRun
  afterRun?: AfterRun
  loopDetection?: LoopDetection
  context: {
    contextStrategy?: ContextStrategy
    summaryModel?: Model
    compressResultsOver?: number
    contextWindow?: number
  }
}

export interface Team {
  name: string
  manifest: TeamManifest
  agents: Map<string, Agent>
  coordinator: Agent
  profiler?: Agent
  /** The agent descriptions that a router and the planner receive. */
  roster: RosterEntry[]
  routing: { router?: ExecutionRouter; profiler?: TaskProfiler; timeoutMs: number }
  replan?: Replan
  onPlanPatch?: PatchGate
  verdictSchema?: Schema
  memoryStore?: MemoryStore
  memorySchemas?: Record<string, Schema>
  resultCache?: Pick<MemoryStore, 'get' | 'set'>
  onPlanReady?: PlanGate
  onApproval?: RoundGate
  onTaskDispatch?: DispatchGate
  onApprovalRequest?: ApprovalHook
  /** The authorized reviewers by ID, each with the public key that verifies their signatures, if one is required. */
  reviewers?: Map<string, KeyObject | undefined>
  estimateCost?: EstimateCost
  /** Every model that a run of this team may call. */
  models: Model[]
  dataDir: string
  secrets: string[]
  /** The default timeout for tools that set no `timeoutMs`. */
  toolTimeoutMs: number
  callbackTimeoutMs: number
}

export function findAgent({ agents, coordinator }: Team, name: string): Agent | undefined {
  return name === COORDINATOR ? coordinator : agents.get(name)
}

export type FindTeam = (name: string, runId: string) => Team | undefined
