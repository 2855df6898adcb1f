import { getEndCode } from '../../../common/conversation/agent-result.ts'
import type { LLMMessage } from '../../../common/conversation/messages.ts'
import { type Call, getReviewerEdit, Transcript } from '../../../common/conversation/transcript.ts'
import type { ResolveOutput } from '../../../common/protocol/output-refs.ts'
import { listOutputRefs, type Step, type StepOf } from '../../../common/protocol/steps.ts'
import { type ConversationRole, findAgentManifest } from '../../../common/protocol/team-manifest.ts'
import type { ConversationProjection, RunProjection } from '../../reader/run-projection.ts'
import type { Transcripts } from '../../reader/transcripts.ts'
import type { Totals } from '../run-views.ts'
import type { Capturer } from './capture.ts'
import {
  createSpan,
  getRootSpanId,
  getSpanId,
  getUnfinishedStatus,
  type LooseAttributes,
  type Span,
  type SpanKind,
  type SpanLink,
} from './span.ts'

export interface Tracing {
  projection: RunProjection
  transcripts: Transcripts
  capturer: Capturer
}

const KINDS_BY_ROLE: Partial<Record<ConversationRole, SpanKind>> = {
  planner: 'plan',
  replanner: 'plan',
  profiler: 'routing',
  judge: 'consensus',
}

/** Providers whose names differ in the OpenTelemetry GenAI semantic conventions. */
const PROVIDER_NAMES = new Map([
  ['azure-openai', 'azure.ai.openai'],
  ['bedrock', 'aws.bedrock'],
  ['gemini', 'gcp.gemini'],
  ['grok', 'x_ai'],
])

/** The span of one agent's conversation, then those of its model calls and tool calls. */
export function buildConversationSpans(tracing: Tracing, conversation: ConversationProjection): Span[] {
  const { projection, transcripts, capturer } = tracing
  const manifest = projection.manifest && findAgentManifest(projection.manifest, conversation.role, conversation.agent)
  const steps = transcripts.steps.get(conversation.id) ?? []
  const resolveOutput: ResolveOutput = (references) => {
    const { prompts, toolOutput } = capturer.enabled
    const resolved = prompts || toolOutput ? transcripts.resolveOutput(references) : { output: '' }
    return { ...resolved, output: resolved.output && capturer.getPrefix(resolved.output) }
  }
  const transcript = new Transcript()
  const spans = [buildAgentSpan(tracing, conversation, steps, manifest?.systemPrompt)]
  let priorMessages = 0
  for (const step of steps) {
    // A code agent records its work as replies, and calls no model.
    if (step.type === 'reply' && manifest?.backend !== 'code') {
      spans.push(buildModelSpan(tracing, conversation, step, transcript.messages.slice(priorMessages)))
      priorMessages = transcript.messages.length + 1
    }
    transcript.apply(step, resolveOutput)
  }
  for (const call of transcript.calls) {
    const reply = transcript.replies[call.turn - 1]
    if (reply && (call.result || call.startCount > 0)) spans.push(buildToolSpan(tracing, conversation, call, reply))
  }
  return spans
}

/** Uses `fermata.*` attributes, so that a backend that sums `gen_ai.usage` counts each call once. */
export function buildTotals({ usage, cost }: Totals): LooseAttributes {
  return {
    'fermata.usage.input_tokens': usage.input_tokens,
    'fermata.usage.output_tokens': usage.output_tokens,
    'fermata.cost': cost,
  }
}

function buildAgentSpan(
  { projection, capturer }: Tracing,
  conversation: ConversationProjection,
  steps: Step[],
  systemPrompt: string | undefined,
): Span {
  const { id, role, agent, task, parent, startedAt, endedAt, done, error } = conversation
  const references = new Set(listOutputRefs(steps).map((ref) => ref.id))
  const links = [...references]
    .filter((other) => projection.conversations.has(other))
    .map((other): SpanLink => ({ type: 'consumed', spanId: getSpanId(projection, 'agent', other) }))
  if (parent) links.push({ type: 'delegated_from', spanId: getSpanId(projection, 'agent', parent) })
  return createSpan(projection, {
    kind: KINDS_BY_ROLE[role] ?? 'agent',
    key: id,
    name: `invoke_agent ${agent}`,
    parentSpanId: getEnclosingSpanId(projection, parent, task),
    startedAt,
    ...(error || done ? { code: error ? getEndCode(error) : 'ok', error, endedAt } : getUnfinishedStatus(projection)),
    attributes: {
      'gen_ai.operation.name': 'invoke_agent',
      ...getOwnerAttributes(conversation),
      'fermata.frame.role': role,
      'fermata.turns': conversation.turns,
      'fermata.retries': conversation.retries,
      ...buildTotals(conversation),
    },
    content: { 'gen_ai.system_instructions': capturer.captureInstructions(systemPrompt) },
    links,
  })
}

/** Returns the span id of the conversation if it exists, else of the task, else of the run. */
export function getEnclosingSpanId(
  projection: RunProjection,
  conversationId: string | undefined,
  task: string | undefined,
): string {
  if (conversationId && projection.conversations.has(conversationId))
    return getSpanId(projection, 'agent', conversationId)
  return task && projection.tasks.has(task) ? getSpanId(projection, 'task', task) : getRootSpanId(projection)
}

function buildModelSpan(
  { projection, capturer }: Tracing,
  conversation: ConversationProjection,
  reply: StepOf<'reply'>,
  priorMessages: LLMMessage[],
): Span {
  const { turn, usage, startedAt, durationMs, provider } = reply
  const finishReason = getFinishReason(reply)
  return createSpan(projection, {
    kind: 'llm',
    key: `${conversation.id} ${turn}`,
    name: `chat ${reply.model}`,
    parentSpanId: getSpanId(projection, 'agent', conversation.id),
    startedAt,
    endedAt: startedAt + durationMs,
    code: reply.stop === 'end' ? 'ok' : 'error',
    attributes: {
      'gen_ai.operation.name': 'chat',
      'gen_ai.provider.name': PROVIDER_NAMES.get(provider) ?? provider,
      'gen_ai.request.model': reply.model,
      'gen_ai.response.finish_reasons': [finishReason],
      'gen_ai.usage.input_tokens': usage.input_tokens,
      'gen_ai.usage.output_tokens': usage.output_tokens,
      'gen_ai.usage.cache_read.input_tokens': usage.cache_read_tokens,
      'gen_ai.usage.cache_creation.input_tokens': usage.cache_write_tokens,
      'fermata.usage.estimated': usage.estimated,
      ...getOwnerAttributes(conversation),
      'fermata.turn': turn,
    },
    content: {
      'gen_ai.input.messages': capturer.captureInput(priorMessages),
      'gen_ai.output.messages': capturer.captureOutput(reply, finishReason),
    },
  })
}

function getFinishReason({ stop, content }: StepOf<'reply'>): string {
  if (stop !== 'end') return stop === 'refusal' ? 'content_filter' : 'length'
  return content.some((block) => block.type === 'tool_use') ? 'tool_call' : 'stop'
}

/** Covers only the tool's execution. An approval wait is a sibling span. */
function buildToolSpan(
  { projection, capturer }: Tracing,
  conversation: ConversationProjection,
  call: Call,
  reply: StepOf<'reply'>,
): Span {
  const { use, result, turn, index } = call
  const startedAt = result?.startedAt ?? reply.startedAt + reply.durationMs
  const failure = call.approvalRequests.at(-1)?.verdict?.decision === 'reject' ? 'rejected' : 'error'
  return createSpan(projection, {
    kind: 'tool',
    key: `${conversation.id} ${turn} ${index}`,
    name: `execute_tool ${use.name}`,
    parentSpanId: getSpanId(projection, 'agent', conversation.id),
    startedAt,
    ...(result
      ? { code: result.isError ? failure : 'ok', endedAt: startedAt + result.durationMs }
      : getUnfinishedStatus(projection)),
    attributes: {
      'gen_ai.operation.name': 'execute_tool',
      'gen_ai.tool.name': use.name,
      'gen_ai.tool.call.id': use.id,
      ...getOwnerAttributes(conversation),
      'fermata.turn': turn,
      'fermata.tool.outcome_unknown': result ? undefined : true,
    },
    content: {
      'gen_ai.tool.call.arguments': capturer.captureToolInput(getReviewerEdit(call) ?? use.input),
      'gen_ai.tool.call.result': capturer.captureToolOutput(result?.output),
    },
  })
}

function getOwnerAttributes({ id, agent, task }: ConversationProjection): LooseAttributes {
  return { 'gen_ai.agent.name': agent, 'fermata.frame.id': id, 'fermata.task.id': task }
}
