import { z } from 'zod'
import type { JsonObject } from '../../../../common/conversation/messages.ts'
import type { ErrorInfo } from '../../../../common/util/errors.ts'
import { hashJson } from '../../../../common/util/hash.ts'
import type { PermissionRequest } from './backend.ts'

export const START_TOOL = 'backend_start'
export const PERMISSION_TOOL = 'backend_permission'
export const REJECT_TOOL = 'backend_reject'

/** The state of an external agent: the result of each backend tool, and the adapter's only source for that state. */
export type Report =
  | { type: 'answered'; text: string; tokens: number }
  /** `ticket` identifies one request of one live session, so a decision cannot apply to any other. */
  | { type: 'asking'; ticket: string; request: PermissionRequest; tokens: number }
  | { type: 'failed'; error: ErrorInfo }
  /** The session no longer exists, and a reviewer has approved a restart. */
  | { type: 'lost' }

export const startInput = z.strictObject({ prompt: z.string() })
export const rejectInput = z.strictObject({ ticket: z.string() })

/** Rejects edits: ACP supports only allow or reject, so the agent would not run the edit that the reviewer approved. */
export const permissionInput = z
  .looseObject({ title: z.string(), kind: z.string(), ticket: z.string(), digest: z.string() })
  .refine(
    ({ digest, ...rest }) => digest === hashJson(rest),
    "An outside agent's request cannot be edited. Approve or reject it as it is.",
  )

export function buildPermissionInput(request: PermissionRequest, ticket: string): JsonObject {
  const input = { ...request, ticket }
  return { ...input, digest: hashJson(input) }
}
