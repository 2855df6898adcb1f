import stableStringify from 'fast-json-stable-stringify'
import type { JsonObject } from '../conversation/messages.ts'
import { ALIASES } from '../policy/tool-aliases.ts'
import type { TaskSpec } from '../tasks/task-spec.ts'
import { FermataError } from '../util/errors.ts'
import {
  anyText,
  checkFields,
  either,
  type Fields,
  flag,
  list,
  nestsDeeperThan,
  oneOf,
  record,
  required,
  text,
  textList,
} from '../util/fields.ts'
import { hashJson } from '../util/hash.ts'
import { LIMITS } from '../util/limits.ts'

export type ApprovalScope = 'plan' | 'plan_patch' | 'task_round' | 'task_dispatch' | 'tool_call' | 'uncertain_effect'

/** The declarative form of the gates. Those of the orchestrator, the team and the run are cumulative. */
export interface RequireApproval {
  plan?: boolean
  tasks?: boolean
  tools?: 'consequential' | string[]
}

export interface GateVerdict {
  action: 'allow' | 'deny' | 'suspend'
  reason?: string
}

/** The recorded part of a team's `approvalPolicy`. The worker authorizes reviewers, so that access can be revoked. */
export interface RecordedPolicy {
  expiresInMs?: number
  quorum?: number
  reviewers?: 'listed' | 'signed'
}

/** A request without its content, so that any number of them stay small. */
export interface ApprovalSummary extends Pick<RecordedPolicy, 'quorum' | 'reviewers'> {
  id: string
  scope: ApprovalScope
  requestHash: string
  preview: string
  reason?: string
  taskId?: string
  agentName?: string
  toolName?: string
  /** When it is rejected if still undecided, in ISO 8601. */
  expiresAt?: string
}

export interface Reviewer {
  id: string
  displayName?: string
}

/** A replacement for the requested content: a tool call's whole `input`, or a plan's whole `tasks`. */
export interface Edit {
  /** The tool's final arguments. The edit is rejected if the tool's schema would change or drop one of them. */
  input?: JsonObject
  /** An alternative to `input`: arguments as the model would write them, which the schema may still transform. */
  rawInput?: JsonObject
  /** Tasks that have an `id`, as in the request's content, may be depended on by it. */
  tasks?: (TaskSpec & { id?: string })[]
}

/** The payload of the `approval` signal. */
export interface Decision {
  requestId: string
  requestHash: string
  decision: 'approve' | 'reject'
  reviewer: Reviewer
  /** Recorded, and shown to the model when a tool call is rejected. */
  reason?: string
  edit?: Edit
  /** Ed25519 over `serializeForSigning` of the decision, in base64. */
  signature?: string
  /** Lets the sender distinguish its own decision from an identical earlier one. */
  decisionId?: string
}

/** The decision that settled a request. An expiry is a rejection that nobody sent. */
export interface Verdict extends Decision {
  expired?: true
}

export interface PendingApproval extends ApprovalSummary {
  runId: string
  /** With `scope` and `content`, this is what `requestHash` covers. */
  boundary: string
  /** Exactly what will run. */
  content: JsonObject
  requestedAt: Date
  /** Approvals so far, where the quorum needs more. */
  votes?: Decision[]
  /** A decision that has been sent, and takes effect once a worker applies it. */
  queuedDecision?: Decision
}

export function formatBoundary(runId: string, requestId: string): string {
  return `${runId}/${requestId}`
}

export function computeRequestHash(scope: ApprovalScope, boundary: string, content: JsonObject): string {
  return hashJson({ scope, boundary, content })
}

/** `requestHash` covers the run id, so a signature is valid for one request of one run. */
export function serializeForSigning({ signature: _signature, decisionId: _decisionId, ...signed }: Decision): string {
  return stableStringify(signed)
}

const CODE = 'INVALID_DECISION'

export function checkDecision(value: unknown): Decision {
  const reason = {
    ...anyText,
    accepts: (given: unknown) => typeof given === 'string' && given.length <= 4000,
    expected: 'a string of at most 4000 characters',
  }
  const decision = checkFields<Decision>(
    value,
    {
      requestId: required(text(200)),
      requestHash: required(text(200)),
      decision: required(oneOf('approve', 'reject')),
      reviewer: required(record),
      reason,
      edit: record,
      signature: text(200),
      decisionId: text(200),
    },
    CODE,
    'A decision',
  )
  decision.reviewer = checkFields<Reviewer>(
    decision.reviewer,
    { id: required(text(200)), displayName: text(200) },
    CODE,
    'The reviewer',
  )
  if (!decision.edit) return decision

  if (decision.decision !== 'approve') throw new FermataError(CODE, 'Only an approval can carry an edit.')
  if (nestsDeeperThan(decision.edit, LIMITS.nesting + 1))
    throw new FermataError(CODE, `The edit nests deeper than the limit of ${LIMITS.nesting} levels.`)
  // The error for an unknown field lists the known ones, and format 1 recorded that text without `rawInput`.
  const fields = { input: record, tasks: list, ...(decision.edit.rawInput ? { rawInput: record } : {}) }
  return { ...decision, edit: checkFields<Edit>(decision.edit, fields as Fields<Edit>, CODE, 'The edit') }
}

export function getEditedArguments(edit: Edit | undefined): JsonObject | undefined {
  return edit?.input ?? edit?.rawInput
}

export function checkRequireApproval(value: unknown): RequireApproval {
  const tools = { ...either(oneOf('consequential'), textList), expected: '"consequential" or an array of tool names' }
  return checkFields<RequireApproval>(value, { plan: flag, tasks: flag, tools }, 'INVALID_INPUT', 'requireApproval')
}

export function isToolGated(rule: RequireApproval['tools'], tool: { name: string; consequential?: boolean }): boolean {
  return rule === 'consequential'
    ? tool.consequential === true
    : (rule?.some((name) => name === tool.name || ALIASES.get(name) === tool.name) ?? false)
}
