import { z } from 'zod'
import { FermataError } from '../common/util/errors.ts'
import { isRecord } from '../common/util/fields.ts'
import type { TeamRunResult } from '../history/views/results.ts'
import type { RunSource } from '../history/views/run-source.ts'
import { buildTeamResult } from '../history/views/run-views.ts'
import { objectWithMethods } from '../platform/check-shape.ts'
import type { EvalMetadata } from './eval-set.ts'
import { wasInterrupted } from './runner.ts'
import { checkInput, metadata } from './schemas.ts'
import { type TargetOutput, toText } from './targets.ts'

const extrasSchema = z
  .object({ run: objectWithMethods(['settled', 'source'], 'Expected a RunHandle'), metadata })
  .partial()

/** The output to score, and the run that produced it, if any. */
export interface Subject {
  output: unknown
  metadata?: EvalMetadata
  result?: TeamRunResult
  source?: RunSource
  /** The error that prevents scoring. A run may still exist and have incurred a cost. */
  error?: FermataError
  /** The reason for skipping the scorers, if they are skipped. */
  skipped?: string
}

export async function buildTargetSubject(targetOutput: TargetOutput): Promise<Subject> {
  if (!isRecord(targetOutput) || !('output' in targetOutput || targetOutput.run)) {
    throw new FermataError('INVALID_TARGET', 'The target must return { output }, or { run } with a RunHandle.')
  }
  const { run, metadata } = targetOutput
  checkInput(extrasSchema, { run, metadata }, "The target's result")
  // Serialize now, so that a non-serializable `output` fails here and not when the report is written.
  if ('output' in targetOutput) toText(targetOutput.output)
  await run?.settled()
  const subject = run ? await buildRunSubject(await run.source()) : { output: undefined }
  return { ...subject, metadata, ...('output' in targetOutput && { output: targetOutput.output }) }
}

export async function buildRunSubject(source: RunSource): Promise<Subject> {
  const error = getRunError(source)
  const result = await buildTeamResult(source)
  const { goal, synthesis = true } = source.projection.input ?? {}
  return { output: result.output ?? (goal && synthesis ? '' : joinLeafOutputs(result)), result, source, error }
}

function getRunError({ projection }: RunSource): FermataError | undefined {
  const { end, runId, missing, pending } = projection
  if (end) {
    const { code = 'RUN_CANCELLED', message = 'The run was cancelled.' } = end.error ?? {}
    return wasInterrupted(projection) ? new FermataError(code, message) : undefined
  }
  const awaited =
    pending.size > 0 ? 'an approval' : missing.map((requirement) => `a worker with ${requirement}`).join(' and ')
  const state = awaited ? `waits for ${awaited}` : 'has not ended'
  return new FermataError('RUN_NOT_ENDED', `The run "${runId}" ${state}. Resume the evaluation after that.`)
}

/** Joins the outputs of the completed tasks that have no dependents. Used for a run without a synthesized answer. */
function joinLeafOutputs({ tasks, taskResults }: TeamRunResult): string {
  const dependencyIds = new Set(tasks.flatMap((task) => task.dependsOn))
  return tasks
    .filter(({ id, status }) => status === 'completed' && !dependencyIds.has(id))
    .map(({ id }) => taskResults.get(id)?.output)
    .join('\n\n')
}
