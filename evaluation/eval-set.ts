import { checkInput, evalSetSchema } from './schemas.ts'

export type EvalMetadata = Record<string, string | number | boolean>

export interface EvalCase<Input = unknown> {
  id: string
  input: Input
  expected?: unknown
  tags?: readonly string[]
  metadata?: EvalMetadata
}

export interface EvalSet<Input = unknown> {
  name: string
  /** Change this value whenever `cases` changes. */
  version: string
  description?: string
  cases: readonly EvalCase<Input>[]
  defaults?: { repeats?: number; concurrency?: number }
}

/** Validates `set` and returns a deeply frozen copy, so that no target or scorer can mutate a case. */
export function defineEvalSet<Input>(set: EvalSet<Input>): EvalSet<Input> {
  const { $schema: _, version, cases, ...rest } = checkInput(evalSetSchema, set, 'The set')
  const normalized = {
    ...rest,
    version: String(version),
    cases: cases.map((evalCase) => ({ ...evalCase, id: String(evalCase.id) })),
  }
  return JSON.parse(JSON.stringify(normalized), (_key, value) => Object.freeze(value))
}
