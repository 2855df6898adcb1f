import { createHash } from 'node:crypto'
import type { LLMMessage, ReplyBlock, ReplyUsage, ToolSpec } from '../../common/conversation/messages.ts'
import { Transcript } from '../../common/conversation/transcript.ts'
import { joinParts, type SummaryCall } from '../../common/protocol/call-records.ts'
import { RequestHasher, type SentRequest } from '../../common/protocol/request-hash.ts'
import type { Step, StepOf } from '../../common/protocol/steps.ts'
import { type AgentManifest, findAgentManifest } from '../../common/protocol/team-manifest.ts'
import { FermataError } from '../../common/util/errors.ts'
import type { ConversationProjection, RunProjection } from '../../history/reader/run-projection.ts'
import { readTranscripts } from '../../history/reader/transcripts.ts'
import type { RunSource } from '../../history/views/run-source.ts'

/** A model call with a recorded outcome. `frame` is its conversation id. */
export interface ListedCall {
  /** The conversation id and turn, as in `task-1.2`. A summary made before that turn is `task-1.2.summary`. */
  id: string
  frame: string
  agent: string
  /** The 1-based number of the step that records the call. */
  step: number
  provider: string
  model: string
  usage: ReplyUsage
  startedAt: Date
  durationMs: number
  requestHash?: string
}

/** A model request, rebuilt from the steps before the call. */
export interface SeenCall extends ListedCall {
  system?: string
  tools: ToolSpec[]
  messages: LLMMessage[]
  /** Absent for a summary, whose text is in the next call's messages. */
  reply?: ReplyBlock[]
  /** Whether the hash of the rebuilt request equals `requestHash`. */
  matchesHash: boolean
}

type Call = StepOf<'reply'> | SummaryCall

export function getModelCall(step: Step): Call | undefined {
  if (step.type === 'context') return step.summary
  // A code agent's turns are made by the engine, with no request to a model.
  return step.type === 'reply' && step.request ? step : undefined
}

export function getConversationManifest(
  { manifest }: RunProjection,
  { role, agent }: ConversationProjection,
): AgentManifest | undefined {
  return manifest && findAgentManifest(manifest, role, agent)
}

/** The transcript must contain only the steps before `call`. */
export function buildRequest(
  call: Call,
  { contextMessages }: Transcript,
  agent: AgentManifest | undefined,
): SentRequest {
  const { model } = call
  if (!('prompt' in call))
    return { model, system: agent?.systemPrompt, tools: agent?.tools ?? [], messages: contextMessages }
  const text = joinParts(call.prompt, contextMessages)
  return { model, system: call.system, tools: [], messages: [{ role: 'user', content: [{ type: 'text', text }] }] }
}

/** Lists calls grouped by conversation, in the order that the conversations started. */
export async function listCalls(source: RunSource): Promise<ListedCall[]> {
  const conversations = [...source.projection.conversations.values()]
  const { steps } = await readTranscripts(source)
  return conversations.flatMap((conversation) => listConversationCalls(conversation, steps.get(conversation.id) ?? []))
}

export async function readCall(source: RunSource, id: string): Promise<SeenCall> {
  const { projection } = source
  const conversation = projection.conversations.get(String(id).replace(/\.\d+(\.summary(-\d+)?)?$/, ''))
  const transcripts = await readTranscripts(source, conversation ? [conversation.id] : [])
  const steps = transcripts.steps.get(conversation?.id ?? '') ?? []
  const calls = conversation ? listConversationCalls(conversation, steps) : []
  const listed = calls.find((call) => call.id === id)
  if (!conversation || !listed) throw createCallNotFoundError(projection.runId, id, calls)

  const transcript = new Transcript()
  for (const step of steps.slice(0, listed.step - 1)) transcript.apply(step, transcripts.resolveOutput)
  const call = getModelCall(steps[listed.step - 1] as Step) as Call
  const request = buildRequest(call, transcript, getConversationManifest(projection, conversation))
  // A copy, since the steps are shared with every other view of the run.
  return structuredClone({
    ...listed,
    system: request.system,
    tools: [...request.tools],
    messages: [...request.messages],
    reply: 'content' in call ? call.content : undefined,
    matchesHash: new RequestHasher(createHash).hashRequest(request) === call.request,
  })
}

function listConversationCalls({ id: conversation, agent }: ConversationProjection, steps: Step[]): ListedCall[] {
  let turn = 1
  let summaries = 0
  return steps.flatMap((step, position) => {
    const call = getModelCall(step)
    if (!call) return []
    summaries = step.type === 'reply' ? 0 : summaries + 1
    const id = summaries
      ? `${conversation}.${turn}.summary${summaries > 1 ? `-${summaries}` : ''}`
      : `${conversation}.${turn++}`
    const { provider, model, usage, startedAt, durationMs, request: requestHash } = call
    const timing = { startedAt: new Date(startedAt), durationMs }
    return {
      id,
      frame: conversation,
      agent,
      step: position + 1,
      provider,
      model,
      usage: { ...usage },
      ...timing,
      requestHash,
    }
  })
}

function createCallNotFoundError(runId: string, id: string, calls: ListedCall[]): FermataError {
  const hint = calls[0]
    ? `That conversation's calls range from "${calls[0].id}" to "${calls.at(-1)?.id}".`
    : 'List its calls with `fermata show RUN --calls` or `handle.calls()`.'
  return new FermataError('CALL_NOT_FOUND', `The run "${runId}" has no model call "${id}". ${hint}`)
}
