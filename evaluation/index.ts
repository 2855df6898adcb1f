export { defineEvalSet, type EvalCase, type EvalMetadata, type EvalSet } from './eval-set.ts'
export type { EvalOptions } from './evaluate.ts'
export { evaluateGate, type GateFailure, type GatePolicy, type GateResult, type ReportSummary } from './gate.ts'
export type { EvalRecord, Spending } from './record.ts'
export { type Aggregate, buildEvalReport, type EvalReport, type Statistics } from './report.ts'
export { type ReportFormat, renderEvalReport } from './reports/render.ts'
export { type EvalSetOptions, runEvalSet } from './run-eval-set.ts'
export { type RecordedRun, type ScoreRunsOptions, scoreRuns } from './score-runs.ts'
export {
  defineScorer,
  type Judge,
  type NotApplicable,
  type Score,
  type Scorer,
  type ScorerContext,
  type ScorerResult,
} from './scorer.ts'
export { duplicateWorkScorer } from './scorers/duplicate-work.ts'
export { exactMatchScorer } from './scorers/exact-match.ts'
export { createAnswerRelevancyScorer, createJudgeScorer, type JudgeOptions } from './scorers/judge.ts'
export {
  costBudgetScorer,
  dependencyUtilizationScorer,
  noProgressScorer,
  runSuccessScorer,
  structuredOutputComplianceScorer,
  toolCallSuccessScorer,
} from './scorers/run-scorers.ts'
export { FileEvalStore } from './stores/file-store.ts'
export { type EvalStore, InMemoryEvalStore, type RecordFilter, type Retention } from './stores/store.ts'
export {
  type EvalTarget,
  type TargetContext,
  type TargetOutput,
  targetFromAgent,
  targetFromPlan,
  targetFromTeam,
} from './targets.ts'
