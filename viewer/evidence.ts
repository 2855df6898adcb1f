import { getText } from '../common/conversation/messages.ts'
import { type Call, getReviewerEdit, Transcript } from '../common/conversation/transcript.ts'
import type { ConversationRef } from '../common/protocol/output-refs.ts'
import type { Step } from '../common/protocol/steps.ts'
import { formatMemoryValue } from '../common/team/memory-summary.ts'
import { redact } from '../common/util/redact.ts'
import type { RunProjection } from '../history/reader/run-projection.ts'
import { joinRanges } from '../history/reader/step-index.ts'
import type { RunSource } from '../history/views/run-source.ts'
import { ContentFilter, formatLabel } from './shown-text.ts'
import type { CallState, ConversationEvidence, Evidence, EvidenceItem, ViewOptions } from './types.ts'

/** Builds each agent's steps for the subject `only`, or for all subjects. Never includes reasoning. */
export async function buildEvidence(
  { projection, payloadStore }: RunSource,
  { includeContent }: ViewOptions,
  only?: string,
): Promise<Evidence> {
  const content = new ContentFilter(includeContent)
  const evidence = new Map<string, ConversationEvidence[]>()
  for (const [id, { output }] of Object.entries(projection.input?.reused ?? {})) {
    if (only !== undefined && id !== only) continue
    const items: EvidenceItem[] = [{ type: 'note', label: 'Its result', text: content.text(output) }]
    evidence.set(id, [{ id, role: 'reused', agent: '', turns: 0, items }])
  }
  for (const conversation of [...projection.conversations.values()]) {
    const subject = conversation.task ?? conversation.id
    if (only !== undefined && subject !== only) continue
    const { id, role, agent, turns, parent = '' } = conversation
    const items = buildItems(await joinRanges(projection.steps.listRanges(id), payloadStore), projection, content)
    const conversations = evidence.getOrInsert(subject, [])
    conversations.push({
      id,
      role,
      agent: formatLabel(agent),
      turns,
      parentAgent: formatLabel(projection.conversations.get(parent)?.agent),
      items,
    })
  }
  return Object.fromEntries(evidence)
}

function buildItems(steps: Step[], projection: RunProjection, content: ContentFilter): EvidenceItem[] {
  // Output references become placeholders, so that an output is shown once, under its own task.
  const buildPlaceholder = ({ id }: ConversationRef): { output: string } => ({
    output: `[The answer of "${projection.tasks.get(id)?.node.spec.title ?? projection.conversations.get(id)?.agent ?? id}"]`,
  })
  const transcript = new Transcript()
  const parts: (EvidenceItem | Call)[] = []
  for (const step of steps) {
    transcript.apply(step, buildPlaceholder)
    const item = buildItem(step, transcript, content)
    if (item) parts.push(item)
    if (step.type === 'reply') parts.push(...transcript.turnCalls)
  }
  return parts.map((part) => ('use' in part ? buildCallItem(part, content) : part))
}

function buildItem(step: Step, { messages }: Transcript, content: ContentFilter): EvidenceItem | undefined {
  switch (step.type) {
    case 'prompt':
    case 'messages':
      return { type: 'prompt', label: 'Prompt', text: content.text(getText(messages.at(-1)?.content ?? [])) }
    case 'correction':
      return { type: 'prompt', label: 'Sent back for correction', text: content.text(step.text) }
    case 'mail': {
      const senders = [...new Set(step.messages.map(({ from }) => from))].join(', ')
      const text = step.messages.map(({ payload }) => formatMemoryValue(redact(payload))).join('\n\n')
      return { type: 'prompt', label: formatLabel(`Mail from ${senders}`), text: content.text(text) }
    }
    case 'reply': {
      const { model, usage, durationMs } = step
      return { type: 'reply', model: formatLabel(model), usage, durationMs, text: content.text(getText(step.content)) }
    }
    case 'answer':
      return step.output === undefined
        ? undefined
        : {
            type: 'note',
            label: step.cached ? 'The answer, from the cache' : 'The answer as it was kept',
            text: content.text(step.output),
          }
    case 'context':
      return { type: 'note', label: step.summarised ? 'The context was summarised' : 'The context was shortened' }
    case 'loop':
      return { type: 'note', label: 'The agent is repeating itself' }
    case 'warning':
      return { type: 'note', label: formatLabel(step.message) }
    default:
      return undefined
  }
}

function buildCallItem(call: Call, content: ContentFilter): EvidenceItem {
  const edit = getReviewerEdit(call)
  return {
    type: 'call',
    name: formatLabel(call.use.name),
    state: getCallState(call),
    durationMs: call.result?.durationMs,
    edited: edit && true,
    input: content.json(edit ?? call.use.input),
    output: content.text(call.result?.output),
  }
}

function getCallState({ result, approvalRequests }: Call): CallState {
  if (result) return result.isError ? 'failed' : 'completed'
  return approvalRequests.some((hold) => !hold.verdict) ? 'waiting' : 'pending'
}
