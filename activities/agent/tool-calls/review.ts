import { types } from 'node:util'
import type { JsonObject } from '../../../common/conversation/messages.ts'
import {
  type ApprovalScope,
  computeRequestHash,
  formatBoundary,
  type Verdict,
} from '../../../common/protocol/approvals.ts'
import { toSingleLine } from '../../../common/util/text.ts'
import { toJsonValue } from '../../../platform/json-value.ts'
import { maskSecrets } from '../../../platform/secrets.ts'
import { tryCallback } from '../../callbacks/invoke-callback.ts'
import type { AgentActivityContext } from '../activity-context.ts'
import { type AwaitingApproval, buildToolContext, type ReadyCall } from './ready-call.ts'
import { formatValue } from './tool-outcome.ts'

/** After a slow preview it may be too late to record an intent, so the next activity reuses a recently verified one. */
const SLOW_PREVIEW_MS = 250
const FRESH_PREVIEW_MS = 2000

export interface ReviewRequest {
  id: string
  scope: ApprovalScope
  reason?: string
}

/** `changed` means that the current request hash differs from the approved one. */
export type Review = AwaitingApproval | { type: 'approved' | 'rejected'; verdict: Verdict } | { type: 'changed' }

/** Suspends a call for review, or returns the reviewer's verdict if there is one. */
export async function requestReview(
  activity: AgentActivityContext,
  ready: ReadyCall,
  { id, scope, reason }: ReviewRequest,
): Promise<Review> {
  const { call, tool } = ready
  const hold = call.approvalRequests.find(({ step }) => step.request.id === id)
  const verdict = hold?.verdict
  if (hold && !verdict) return { type: 'held', request: hold.step.request }
  if (verdict?.decision === 'reject') return { type: 'rejected', verdict }

  // Reuse the recorded preview once the side effect has started, because the effect can change the preview.
  const hasBegun = scope === 'tool_call' && call.startCount > 0
  const startedAt = Date.now()
  const isFresh = verdict && Math.abs(startedAt - (call.previewedAt ?? 0)) < FRESH_PREVIEW_MS
  const preview = hasBegun || isFresh ? hold?.step.content.preview : await buildPreview(activity, ready)
  const [input, written] = [toJson(ready.input), toJson(ready.rawInput)]
  const content: JsonObject = JSON.parse(
    toJson({
      ...getCallIdentity(activity, ready),
      // A deployment may change `consequential`, which does not affect what runs.
      ...(hold && { consequential: hold.step.content.consequential }),
      input: ready.input,
      rawInput: input === written ? undefined : ready.rawInput,
      preview,
    }),
  )
  const requestHash = computeRequestHash(scope, formatBoundary(activity.runId, id), content)
  if (verdict) {
    if (verdict.requestHash !== requestHash) return { type: 'changed' }
    if (Date.now() - startedAt > SLOW_PREVIEW_MS)
      activity.steps.add({ type: 'allowed', call: call.index, previewedAt: Date.now() })
    return { type: 'approved', verdict }
  }

  const { agentName, taskId, toolName } = getCallIdentity(activity, ready)
  const request = {
    id,
    scope,
    requestHash,
    preview: toSingleLine(`${tool.name} ${input}`, 300),
    reason,
    taskId,
    agentName,
    toolName,
  }
  activity.steps.add({ type: 'hold', call: call.index, request, content })
  return { type: 'held', request }
}

export function getCallIdentity(
  { input }: AgentActivityContext,
  { tool }: ReadyCall,
): { toolName: string; agentName: string; consequential: boolean; taskId: string } {
  return {
    toolName: tool.name,
    agentName: input.agent,
    consequential: tool.consequential === true,
    taskId: input.task ?? input.frame.id,
  }
}

async function buildPreview(activity: AgentActivityContext, ready: ReadyCall): Promise<string | undefined> {
  const { driver, team } = activity
  const outcome = await tryCallback(team, async () => {
    const context = buildToolContext(activity, ready, () => activity.abortSignal)
    const preview = driver.previewCall ? driver.previewCall(activity) : await ready.tool.preview?.(ready.input, context)
    return preview === undefined ? undefined : maskSecrets(formatValue(toJsonValue(preview)), team.secrets)
  })
  return outcome.type === 'returned' ? outcome.value : `No preview could be made: ${outcome.message}`
}

/** A schema may turn a string into a bigint, a `Map` or a `Set`, whose content a reviewer must see. */
export function toJson(value: unknown): string {
  // A bigint is always a string here, as in the requests that format 1 recorded.
  return JSON.stringify(value, (_key, inner) => {
    if (typeof inner === 'bigint') return String(inner)
    return types.isMap(inner) || types.isSet(inner) ? toJsonValue(inner) : inner
  })
}
