import '../platform/sdk-version.ts'

export type { AgentResult, ToolCallRecord } from '../common/conversation/agent-result.ts'
export type { InputMessage } from '../common/conversation/check-messages.ts'
export type { ContentBlock, LLMMessage, TokenUsage } from '../common/conversation/messages.ts'
export type { EgressPolicy } from '../common/policy/egress.ts'
export type { PlanPatch, Revision } from '../common/policy/plan-patch.ts'
export type { RoutingDecision, TaskProfile } from '../common/policy/routing.ts'
export type {
  ApprovalScope,
  Decision,
  Edit,
  PendingApproval,
  RequireApproval,
  Reviewer,
} from '../common/protocol/approvals.ts'
export type { PlanArtifact } from '../common/protocol/plan-artifact.ts'
export type { RunInput } from '../common/protocol/run-input.ts'
export type { RunSummary, StatusCode } from '../common/protocol/workflow-events.ts'
export type { Judging } from '../common/tasks/judging.ts'
export type { Metadata } from '../common/tasks/metadata.ts'
export type { Task, TaskInput, TaskSpec, TaskStatus } from '../common/tasks/task-spec.ts'
export type { BoardItem, TeamMessage } from '../common/team/team-state.ts'
export { type ErrorInfo, FermataError } from '../common/util/errors.ts'
export type { TemporalOptions } from '../history/connection/temporal-options.ts'
export type { RunExport } from '../history/reader/export-reader.ts'
export { buildExecutionReceipt, type ExecutionReceipt } from '../history/views/receipt.ts'
export type * from '../history/views/results.ts'
export type { LifecycleEvent, RunEvent, StreamEvent } from '../history/views/run-event.ts'
export type { Capture } from '../history/views/spans/capture.ts'
export type { Span } from '../history/views/spans/span.ts'
export type { TeamSnapshot } from '../history/views/team-view.ts'
export { renderRunViewer } from '../viewer/render.ts'
export { type CodecHandlerOptions, createCodecHandler } from './codec-handler.ts'
export { FermataClient, type FermataClientOptions } from './fermata-client.ts'
export type { ListedRun } from './listing/listed-run.ts'
export type { RunPage } from './listing/query-runs.ts'
export type { RunFilter, RunQuery } from './option-schemas.ts'
export type { RunHandle } from './run-handle.ts'
export { signDecision } from './runs/decisions.ts'
export type { ForkEdits, ForkOptions, ForkPreview } from './runs/fork-run.ts'
export { createPlanArtifact } from './runs/plan-artifact.ts'
export type {
  ConsensusOptions,
  GraphOptions,
  PlanRunOptions,
  RunOptions,
  RunPriority,
  TeamRunOptions,
} from './runs/start-run.ts'
export type { Schedule } from './schedules/read-schedule.ts'
export type { ScheduleConfig, Schedules } from './schedules/schedules.ts'
export { createOtelTraceSink, otelIdGenerator } from './trace/otel-sink.ts'
export type { TraceRecord, TraceSink } from './trace/records.ts'
export type { RunReceipt } from './verify/hash-chain.ts'
export type { ListedCall, SeenCall } from './verify/model-calls.ts'
export type { VerifiedRuns } from './verify/verify-all.ts'
export { type Verification, type VerifyOptions, verifyRun } from './verify/verify-run.ts'
