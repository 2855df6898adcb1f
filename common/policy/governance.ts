import { getDefaultTaskId } from '../tasks/graph.ts'
import type { TaskSpec } from '../tasks/task-spec.ts'
import { FermataError } from '../util/errors.ts'
import { formatNames, formatSuggestion } from '../util/text.ts'

/** Declares which agents must work on a goal. It replaces planning, so the goal text does not affect the plan. */
export interface Governance {
  governanceIntent?: 'required' | 'preferred' | 'none'
  requiredRoles?: string[]
  /** The same names, in the order in which they must work. Each is shown the result of the one before. */
  requiredOrder?: string[]
  /** `degrade` replaces `preferred` roles with a single agent whenever the run has a budget. */
  preferredUnderBudget?: 'attempt' | 'degrade'
}

export function declaresRoles({ governanceIntent }: Governance): boolean {
  return governanceIntent === 'required' || governanceIntent === 'preferred'
}

export function assertValidGovernance(declared: Governance): void {
  const { governanceIntent, requiredRoles: roles = [], requiredOrder: order } = declared
  if (!declaresRoles(declared)) {
    if (roles.length > 0 || order)
      throw createValidationError('Roles need a governanceIntent of "required" or "preferred".')
    return
  }
  if (roles.length === 0 || new Set(roles).size < roles.length)
    throw createValidationError('requiredRoles must name one or more agents, each once.')
  if (order && (order.length !== roles.length || roles.some((role) => !order.includes(role))))
    throw createValidationError('requiredOrder must name each of the requiredRoles once.')
  if (governanceIntent === 'required' && roles.length > 1 && !order)
    throw createValidationError(
      "Without a requiredOrder no role sees another's work, so the run could never be satisfied. Give one.",
    )
}

export function assertKnownRoles({ requiredRoles = [] }: Governance, roster: string[]): void {
  const unknown = requiredRoles.find((role) => !roster.includes(role))
  if (unknown === undefined) return
  throw createValidationError(
    `requiredRoles names "${unknown}".${formatSuggestion(unknown, roster)} The agents are ${formatNames(roster)}.`,
  )
}

export function buildRoleTasks({ requiredRoles = [], requiredOrder }: Governance, goal: string): TaskSpec[] {
  return (requiredOrder ?? requiredRoles).map((role, index) => ({
    id: getDefaultTaskId(index),
    title: role,
    prompt: goal,
    assignee: role,
    dependsOn: requiredOrder && index > 0 ? [getDefaultTaskId(index - 1)] : [],
  }))
}

/** The part of an execution receipt that `isSatisfied` evaluates. */
interface ExecutionRecord {
  rolesExecuted: string[]
  dependencyEdges: { from: string; to: string }[]
  independentReviewOccurred: boolean
}

export function isSatisfied({ requiredRoles = [], requiredOrder = [] }: Governance, record: ExecutionRecord): boolean {
  const { rolesExecuted, dependencyEdges, independentReviewOccurred } = record
  const hasPath = (first: string, second: string): boolean => {
    const reached = new Set([first])
    for (const role of reached) for (const { from, to } of dependencyEdges) if (from === role) reached.add(to)
    return reached.has(second) && rolesExecuted.indexOf(first) < rolesExecuted.indexOf(second)
  }
  return (
    requiredRoles.every((role) => rolesExecuted.includes(role)) &&
    requiredOrder.slice(1).every((role, i) => hasPath(requiredOrder[i] ?? '', role)) &&
    (requiredRoles.length < 2 || independentReviewOccurred)
  )
}

function createValidationError(message: string): FermataError {
  return new FermataError('INVALID_GOVERNANCE', message)
}
