import type { Json } from '../common/conversation/messages.ts'
import type { Decision, PendingApproval, Reviewer } from '../common/protocol/approvals.ts'
import type { RunInput } from '../common/protocol/run-input.ts'
import type { Metadata } from '../common/tasks/metadata.ts'
import type { Awaitable } from '../common/util/async.ts'
import { FermataError } from '../common/util/errors.ts'
import { isRecord } from '../common/util/fields.ts'
import { formatNames } from '../common/util/text.ts'

/** For a run that does not exist, only `runId` is set. */
export interface RunLabels {
  runId: string
  team?: string
  metadata?: Metadata
}

/** The action that a request attempts. A `list` response includes only the runs for which `read` is allowed. */
export type Action =
  | { action: 'page' | 'list'; runId?: undefined; team?: undefined; metadata?: undefined }
  | { action: 'start'; runId?: string; team: string; metadata?: Metadata; input: RunInput }
  | ({ action: 'read' | 'cancel' | 'pause' | 'resume' } & RunLabels)
  | ({ action: 'send'; to: string; type?: string; payload: Json } & RunLabels)
  | ({ action: 'remember'; key: string; value?: Json } & RunLabels)
  | ({ action: 'decide'; decision: Omit<Decision, 'reviewer'>; approval?: PendingApproval } & RunLabels)

/** Operations that can open or bypass a gate, or affect another caller's runs. Each must be granted explicitly. */
const OPERATIONS = {
  decide: 'decide an approval',
  edit: 'edit the content of an approval',
  resume: 'resume a paused run',
  send: 'send a message to a run',
  remember: "write to a run's memory",
  setTasks: 'start a run with "tasks" or with mode "single"',
  setMetadata: 'start a run with "metadata"',
  setRunId: 'start a run with "runId"',
} as const

export type Permission = keyof typeof OPERATIONS

export const PERMISSIONS = Object.keys(OPERATIONS) as readonly Permission[]

export function createReadAction(about: RunLabels): Action {
  return { action: 'read', ...about }
}

export interface Grant {
  /** The caller's identity. Required for a decision, and never taken from the request. Grants no permission. */
  reviewer?: Reviewer
  /** The privileged operations that the caller may perform. Default: none. */
  permissions?: readonly Permission[]
  /** Also exposes conversations, reasoning, tool arguments and results, and the team's messages and memory. */
  includeContent?: boolean
  /** For example, an owner id. Overrides the run's metadata in `start`, and filters the runs in `list`. */
  metadata?: Record<string, string | number | boolean>
}

type AuthorizeResult = Grant | boolean | undefined | null

/** `true` or a `Grant` allows the action, unless it needs `permissions` that the grant lacks. Other values deny it. */
export type Authorize = (request: Request, action: Action) => Awaitable<AuthorizeResult>

/** Authorization checks for one request. */
export class Access {
  private readonly authorize: Authorize
  private readonly request: Request

  constructor(authorize: Authorize, request: Request) {
    this.authorize = authorize
    this.request = request
  }

  async findGrant(action: Action): Promise<Grant | undefined> {
    const result = await this.authorize(this.request, action)
    // A `Response`, an error or a user record returned by mistake must not be treated as a grant.
    if (result === true || isGrant(result)) return result === true ? {} : result
    if (!result) return undefined
    throw new TypeError(
      `authorize must return true, false, or an object of only reviewer, metadata, includeContent (a boolean) and permissions (an array of ${formatNames([...PERMISSIONS])}).`,
    )
  }

  async requireGrant(action: Action): Promise<Grant> {
    const grant = await this.findGrant(action)
    if (!grant)
      throw new FermataError('FORBIDDEN', `You may not do this (${action.action}). Sign in, or ask for access.`)
    assertPermissions(getRequiredPermissions(action), grant.permissions)
    return grant
  }
}

function getRequiredPermissions(action: Action): Permission[] {
  switch (action.action) {
    case 'page':
    case 'list':
    case 'read':
    case 'pause':
    case 'cancel':
      return []
    case 'resume':
    case 'send':
    case 'remember':
      return [action.action]
    case 'decide':
      return action.decision.edit ? ['decide', 'edit'] : ['decide']
    case 'start': {
      const required: Permission[] = []
      // Both bypass the router and the planner, which choose each task's agent, judges and the labels that gates read.
      if (action.input.tasks || action.input.mode === 'single') required.push('setTasks')
      if (Object.keys(action.metadata ?? {}).length > 0) required.push('setMetadata')
      if (action.runId !== undefined) required.push('setRunId')
      return required
    }
  }
}

function isGrant(result: unknown): result is Grant {
  if (!isRecord(result) || result.constructor?.name !== 'Object') return false
  const { reviewer: _reviewer, metadata: _metadata, includeContent, permissions = [], ...unknownFields } = result
  return (
    Object.keys(unknownFields).length === 0 &&
    typeof (includeContent ?? false) === 'boolean' &&
    Array.isArray(permissions) &&
    permissions.every((permission) => PERMISSIONS.includes(permission))
  )
}

/** Throws `FORBIDDEN` for the first of `required` that `granted` lacks. */
export function assertPermissions(required: Permission[], granted: readonly Permission[] = []): void {
  const missing = required.find((permission) => !granted.includes(permission))
  if (!missing) return
  throw new FermataError(
    'FORBIDDEN',
    `You may not ${OPERATIONS[missing]}: the grant from authorize lacks "${missing}" in its permissions.`,
  )
}
