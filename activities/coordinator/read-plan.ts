import type { JsonObject } from '../../common/conversation/messages.ts'
import { checkPatch, type PlanPatch } from '../../common/policy/plan-patch.ts'
import { getRoster, listAgentNames, type TeamManifest } from '../../common/protocol/team-manifest.ts'
import { buildGraph } from '../../common/tasks/graph.ts'
import { checkTaskSpecs, resolveAssignees, type TaskSpec } from '../../common/tasks/task-spec.ts'
import { FermataError } from '../../common/util/errors.ts'
import { isRecord } from '../../common/util/fields.ts'
import { formatNames, normalizeName } from '../../common/util/text.ts'
import { extractJsonValues } from '../agent/extract-json.ts'

const FORBIDDEN_FIELDS = ['metadata', 'dependencyPayload', 'model'] as const

/** Meets the strictest provider's rules: an object at the root, no additional properties, every field required. */
export function buildPlanSchema(manifest: TeamManifest, hasJudges = false): { name: string; schema: JsonObject } {
  const buildClosedObject = (properties: JsonObject): JsonObject => {
    return { type: 'object', properties, required: Object.keys(properties), additionalProperties: false }
  }
  const task = buildClosedObject({
    title: { type: 'string' },
    description: { type: 'string' },
    assignee: { type: 'string', enum: listAgentNames(getRoster(manifest)) },
    dependsOn: { type: 'array', items: { type: 'string' } },
    ...(hasJudges && { verify: { type: 'boolean' } }),
  })
  return { name: 'plan', schema: buildClosedObject({ tasks: { type: 'array', items: task, minItems: 1 } }) }
}

/** Throws a `FermataError` whose message tells the planner what to correct. */
export function readPlan(
  reply: string,
  manifest: TeamManifest,
  { hasJudges, warn }: { hasJudges?: boolean; warn?(message: string): void } = {},
): TaskSpec[] {
  const tasks = findTaskList(reply)
  if (!tasks)
    throw new FermataError(
      'INVALID_PLAN',
      'The reply holds no plan. It must be JSON of the form {"tasks": [{"title", "description", "assignee", "dependsOn"}]}.',
    )

  const specs = checkTaskSpecs(tasks).map((spec) => restrictPlannedTask(spec, hasJudges))
  const titles = new Set<string>()
  for (const { title } of specs) {
    if (titles.has(normalizeName(title)))
      throw new FermataError('INVALID_PLAN', `Two tasks have the title "${title}". Each needs its own.`)
    titles.add(normalizeName(title))
  }
  buildGraph(specs)

  const roster = listAgentNames(getRoster(manifest))
  const rosterNames = new Set(roster.map(normalizeName))
  for (const spec of manifest.strictAssignees ? [] : specs) {
    if (spec.assignee === undefined || rosterNames.has(normalizeName(spec.assignee))) continue
    const message = `The plan gives "${spec.title}" to ${formatNames([spec.assignee])}, who is not on the team, so the scheduler selects an agent.`
    warn?.(message)
    spec.assignee = undefined
  }
  return resolveAssignees(specs, roster)
}

/** A model may request `verify`, but only the caller configures the judges and sets the fields in `FORBIDDEN_FIELDS`. */
export function restrictPlannedTask<Spec extends TaskSpec>(spec: Spec, hasJudges = false): Spec {
  const forbiddenField = FORBIDDEN_FIELDS.find((field) => spec[field] !== undefined)
  if (forbiddenField)
    throw new FermataError('INVALID_PLAN', `Task "${spec.title}" has "${forbiddenField}", which a plan cannot set.`)
  return { ...spec, verify: hasJudges && spec.verify ? true : undefined }
}

function findTaskList(reply: string): unknown[] | undefined {
  let emptyList: unknown[] | undefined
  for (const value of extractJsonValues(reply)) {
    const list = isRecord(value) ? value.tasks : value
    if (!Array.isArray(list)) continue
    if (list.some(isRecord)) return list
    if (list.length === 0) emptyList = list
  }
  return emptyList
}

/** Throws a `FermataError` whose message tells the replanner what to correct. */
export function readPatch(reply: string): PlanPatch {
  const [value, ...others] = [...extractJsonValues(reply)].filter(isRecord)
  if (!value) throw new FermataError('INVALID_PLAN_PATCH', 'The reply holds no JSON object.')
  if (others.length > 0) throw new FermataError('INVALID_PLAN_PATCH', 'The reply must hold exactly one JSON object.')
  const patch = checkPatch(value)
  return { ...patch, addTasks: patch.addTasks?.map((task) => restrictPlannedTask(task)) }
}
