import './platform/sdk-version.ts'

export type { ContextStrategy } from './activities/agent/context/strategies.ts'
export type {
  AcpBackend,
  Backend,
  PermissionRequest,
  ProcessBackend,
} from './activities/agent/drivers/external/backend.ts'
export type {
  AfterRun,
  ApprovalHook,
  BeforeRun,
  Blackboard,
  CodeContext,
  CodeHandler,
  CodeMessage,
  DispatchGate,
  ExecutionRouter,
  PlanGate,
  Replan,
  RoundGate,
  TaskOutcome,
  TaskProfiler,
  ToolCallGate,
  ToolCallInfo,
} from './activities/callbacks/callback-types.ts'
export { FileStore } from './activities/memory/file-store.ts'
export { InMemoryStore, type MemoryStore, RedactingStore } from './activities/memory/memory-store.ts'
export type { LLMAdapter, ModelCallOptions, ModelRequest } from './activities/models/adapter.ts'
export { AISdkAdapter } from './activities/models/ai-sdk-adapter.ts'
export type { EstimateCost } from './activities/models/pricing.ts'
export {
  defineTool,
  OutcomeUnknownError,
  type Tool,
  type ToolConfig,
  type ToolContext,
  type ToolResult,
} from './activities/tools/define-tool.ts'
export type { ToolPreset } from './activities/tools/grants.ts'
export { connectMCPTools, type MCPConnection, type MCPOptions } from './activities/tools/mcp/connect.ts'
export { LocalShellExecutor, SandboxedShellExecutor, type ShellExecutor } from './activities/tools/shell/index.ts'
export type { Spawner, SubagentType } from './activities/tools/spawn-tool.ts'
export type * from './client/index.ts'
export { signDecision } from './client/runs/decisions.ts'
export { createPlanArtifact } from './client/runs/plan-artifact.ts'
export { createOtelTraceSink, otelIdGenerator } from './client/trace/otel-sink.ts'
export { verifyRun } from './client/verify/verify-run.ts'
export type { ModelReply } from './common/conversation/messages.ts'
export type { GateVerdict } from './common/protocol/approvals.ts'
export { FermataError } from './common/util/errors.ts'
export { buildExecutionReceipt } from './history/views/receipt.ts'
export { renderRunViewer } from './viewer/render.ts'
export type { Chat } from './worker/chat.ts'
export type {
  AgentConfig,
  ApprovalPolicy,
  CoordinatorConfig,
  ExecutionRouting,
  FermataOptions,
  ModelRouting,
  Recovery,
  TeamConfig,
} from './worker/config/config.ts'
export { loadSettings, type Settings } from './worker/config/settings-file.ts'
export { Fermata, type Team } from './worker/fermata.ts'
export type { AgentStreamEvent } from './worker/listeners.ts'
export type { RestoreOptions } from './worker/local-worker.ts'
export type { OnlineEvaluation, SampledRun } from './worker/observer/scoring.ts'
export type { Observability } from './worker/observer/trace-job.ts'
