import type { Job } from './job.ts'
import { createScoringJobs, type ScoringJobOptions, scoringShape } from './scoring.ts'
import { createTraceJobs, type TraceJobOptions, traceShape } from './trace-job.ts'

/** The orchestrator options that configure post-run jobs. */
export interface ObserverOptions extends TraceJobOptions, ScoringJobOptions {}

export const observerShape = { ...traceShape, ...scoringShape }

export function createJobs(options: ObserverOptions): Job[] {
  return [...createTraceJobs(options), ...createScoringJobs(options)]
}

/** Whether `options` configures any post-run job. */
export function isObserved(options: ObserverOptions): boolean {
  return createJobs(options).length > 0
}
