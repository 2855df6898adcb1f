import { buildGraph } from '../tasks/graph.ts'
import { checkTaskSpecs, type TaskSpec } from '../tasks/task-spec.ts'
import { FermataError } from '../util/errors.ts'
import { anyText, checkFields, type Fields, list, required, text } from '../util/fields.ts'

export const PLAN_VERSION = 1

/** A plan as JSON, to be kept, edited and run again. */
export interface PlanArtifact {
  version: typeof PLAN_VERSION
  goal?: string
  tasks: TaskSpec[]
}

export const PLAN_FIELDS: Fields<PlanArtifact & { $schema?: string }> = {
  $schema: anyText,
  version: required({
    accepts: (value) => value === PLAN_VERSION,
    expected: `${PLAN_VERSION}. A later one needs a later Fermata`,
    schema: { const: PLAN_VERSION },
  }),
  goal: text(),
  tasks: required(list),
}

export function checkPlanArtifact(value: unknown): PlanArtifact {
  if (value instanceof Object && 'taskResults' in value)
    throw new FermataError('INVALID_PLAN', 'This is a result. Make a plan of it with createPlanArtifact().')
  const { goal, tasks } = checkFields<PlanArtifact>(value, PLAN_FIELDS, 'INVALID_PLAN', 'The plan')
  const specs = checkTaskSpecs(tasks)
  buildGraph(specs)
  return { version: PLAN_VERSION, ...(goal && { goal }), tasks: specs }
}
