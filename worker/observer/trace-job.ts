import { z } from 'zod'
import { buildTraceRecords, type TraceSink } from '../../client/trace/records.ts'
import { isRecord } from '../../common/util/fields.ts'
import type { TraceOptions } from '../../history/views/spans/run-spans.ts'
import type { Attributes } from '../../history/views/spans/span.ts'
import type { Job } from './job.ts'

export interface Observability extends TraceOptions {
  /** Each sink receives the complete trace of every run after the run ends. */
  sinks: TraceSink[]
  /** Attributes that identify the source of the records, such as `{ 'service.name': 'billing' }`. */
  resource?: Attributes
}

export interface TraceJobOptions {
  observability?: Observability
}

const sink = z.custom(
  (value) => isRecord(value) && typeof value.export === 'function',
  'Expected a sink, which is an object with export(records)',
)
const flag = z.boolean()
const capture = z
  .strictObject({ prompts: flag, completions: flag, toolInput: flag, toolOutput: flag, maxChars: z.int().positive() })
  .partial()
const attribute = z.union([z.string(), z.number(), flag, z.array(z.string()), z.array(z.number()), z.array(flag)])

export const traceShape = {
  observability: z.strictObject({
    sinks: z.array(sink),
    resource: z.record(z.string(), attribute).optional(),
    capture: z.union([flag, capture]).optional(),
  }),
}

/** Creates one job per sink, so that retrying one sink sends no duplicates to another. */
export function createTraceJobs({ observability }: TraceJobOptions): Job[] {
  return (observability?.sinks ?? []).map((each, index) => ({
    name: `trace sink ${index + 1}`,
    run: async ({ source, signal }) =>
      void (await each.export(await buildTraceRecords(source, observability), { signal })),
  }))
}
