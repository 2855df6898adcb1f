import type {
  ContentBlock as BedrockBlock,
  ConverseStreamCommandInput,
  ConverseStreamOutput,
  DocumentFormat,
  ImageFormat,
  Message,
  Tool,
} from '@aws-sdk/client-bedrock-runtime'
import type { ContentBlock, FileBlock, ImageBlock, JsonObject } from '../../../common/conversation/messages.ts'
import { dropRewrittenSignatures, encodeHistory, encodeTools } from '../http/history.ts'
import { toWellFormedJson } from '../http/json.ts'
import { createUnfinishedReplyError, createUnsupportedContentError } from '../http/provider-errors.ts'
import { selectSchemaToEnforce, toClaudeSchema } from '../http/response-schema.ts'
import { buildClaudeThinking, getReasoningEffort } from '../http/thinking.ts'
import type { ModelCall } from '../model-call.ts'
import type { PartialBlock, PartialText } from '../reply/reply-accumulator.ts'
import type { ThinkingSignature } from './anthropic-reader.ts'
import { streamConverse } from './bedrock-client.ts'

const CACHE_POINT = { cachePoint: { type: 'default' as const } }
const DOCUMENT_FORMATS: Record<string, DocumentFormat> = {
  'application/pdf': 'pdf',
  'application/msword': 'doc',
  'application/vnd.ms-excel': 'xls',
  'application/vnd.openxmlformats-officedocument.wordprocessingml.document': 'docx',
  'application/vnd.openxmlformats-officedocument.spreadsheetml.sheet': 'xlsx',
}

function toWellFormed<Value>(value: Value): Value {
  return JSON.parse(toWellFormedJson(value))
}

function encodeMedia(block: ImageBlock | FileBlock, call: ModelCall): BedrockBlock {
  if (block.source.type === 'url') throw createUnsupportedContentError(call, 'an image or a file by URL')
  const { media_type, data } = block.source
  const source = { bytes: Buffer.from(data, 'base64') }
  const imageFormat = /^image\/(png|jpeg|gif|webp)$/.exec(media_type)?.[1]
  if (imageFormat) return { image: { format: imageFormat as ImageFormat, source } }
  const format = DOCUMENT_FORMATS[media_type]
  if (!format || block.type === 'image') throw createUnsupportedContentError(call, `content of type ${media_type}`)
  return { document: { format, name: block.filename.replace(/[^a-z\d()[\]-]+/gi, '-') || 'file', source } }
}

function encodeBlock(block: ContentBlock, call: ModelCall): BedrockBlock {
  switch (block.type) {
    case 'text':
      return { text: toWellFormed(block.text) }
    case 'reasoning': {
      const signed = block.opaque?.data as ThinkingSignature
      if ('redacted' in signed) return { reasoningContent: { redactedContent: Buffer.from(signed.redacted, 'base64') } }
      return { reasoningContent: { reasoningText: { text: block.text, signature: signed.signature } } }
    }
    case 'tool_use':
      return { toolUse: { toolUseId: block.id, name: block.name, input: toWellFormed(block.input) } }
    case 'tool_result': {
      const content = [{ text: toWellFormed(block.content) }]
      return { toolResult: { toolUseId: block.tool_use_id, content, status: block.is_error ? 'error' : undefined } }
    }
    default:
      return encodeMedia(block, call)
  }
}

/** Merges consecutive messages with the same role, because Converse requires alternating roles. */
function encodeMessages(call: ModelCall): Message[] {
  const merged: Message[] = []
  dropRewrittenSignatures(call)
  const messages = encodeHistory(call, ({ role, content }) =>
    content.every(({ type }) => type === 'reasoning')
      ? []
      : [{ role, content: content.map((block) => encodeBlock(block, call)) }],
  )
  for (const message of messages) {
    if (merged.at(-1)?.role === message.role) merged.at(-1)?.content?.push(...message.content)
    else merged.push(message)
  }
  return merged
}

/** Converse rejects `messages` with tool calls if no tool is defined, so stubs are returned in that case. */
function buildToolConfig(call: ModelCall, messages: Message[]): Tool[] {
  const buildToolSpec = (name: string, description: string, json: JsonObject) => ({
    toolSpec: { name, description: description || undefined, inputSchema: { json } },
  })
  const tools = encodeTools(call, ({ name, description, inputSchema }) => buildToolSpec(name, description, inputSchema))
  if (tools) return tools
  const calledNames = new Set(
    messages.flatMap(({ content = [] }) => content.flatMap((block) => block.toolUse?.name ?? [])),
  )
  return [...calledNames].map((name) => buildToolSpec(name, 'No longer available. Do not call it.', { type: 'object' }))
}

/** Returns `maxTokens` and the model-specific fields for `additionalModelRequestFields`. */
function buildModelFields(call: ModelCall): { maxTokens?: number; extra: object } {
  const { model, sampling } = call.request
  const { maxTokens, thinking, effort } = buildClaudeThinking(model, sampling)
  if (thinking?.type === 'disabled' && !call.featureFallback.tryFeature('turning thinking off'))
    return { maxTokens, extra: {} }
  if (model.includes('claude') || model.startsWith('arn:')) {
    return { maxTokens, extra: { thinking, top_k: sampling.topK, output_config: effort && { effort } } }
  }
  const reasoningEffort = getReasoningEffort(sampling.thinking)
  const novaFields = reasoningEffort &&
    reasoningEffort !== 'none' && { reasoningConfig: { type: 'enabled', maxReasoningEffort: reasoningEffort } }
  return {
    maxTokens: sampling.maxTokens,
    extra: model.includes('nova') ? novaFields || {} : { reasoning_effort: reasoningEffort },
  }
}

function buildCommandInput(call: ModelCall): ConverseStreamCommandInput {
  const { model, system, sampling } = call.request
  const messages = encodeMessages(call)
  const tools = buildToolConfig(call, messages)
  const { maxTokens, extra } = buildModelFields(call)
  const additional = toWellFormed({ ...extra, ...sampling.extraBody })
  const responseSchema = selectSchemaToEnforce(call, model.includes('claude'))
  const schema = responseSchema && toClaudeSchema(responseSchema)
  const isCaching = /claude|nova/.test(model) && call.settings.promptCaching !== false
  const cachePoint = isCaching && call.featureFallback.tryFeature('prompt caching') ? [CACHE_POINT] : []
  messages.at(-1)?.content?.push(...cachePoint)
  return {
    modelId: model,
    messages,
    system: system?.trim() ? [{ text: toWellFormed(system) }, ...cachePoint] : undefined,
    inferenceConfig: { maxTokens, temperature: sampling.temperature, topP: sampling.topP },
    toolConfig: tools.length > 0 ? { tools } : undefined,
    outputConfig: schema && {
      textFormat: {
        type: 'json_schema',
        structure: { jsonSchema: { name: responseSchema.name, schema: JSON.stringify(schema) } },
      },
    },
    additionalModelRequestFields: Object.keys(additional).length > 0 ? additional : undefined,
  }
}

function createReader(call: ModelCall): (event: ConverseStreamOutput) => void {
  const { reply } = call
  const blocks = new Map<number | undefined, PartialBlock>()

  function getTextBlock(index: number | undefined, type: PartialText['type']): PartialText {
    const existing = blocks.get(index)
    const block = existing?.type === type ? existing : reply.openText(type)
    blocks.set(index, block)
    return block
  }

  function readStopReason(reason = ''): void {
    if (reason.startsWith('malformed')) throw createUnfinishedReplyError(call, `it stopped with ${reason}`)
    reply.expectsToolCall = reason === 'tool_use'
    reply.stop = /max_tokens|context_window/.test(reason)
      ? 'max_tokens'
      : /filtered|guardrail|refusal/.test(reason)
        ? 'refusal'
        : 'end'
  }

  return ({ contentBlockStart: opened, contentBlockDelta, messageStop, metadata }) => {
    const toolUse = opened?.start?.toolUse
    if (toolUse) blocks.set(opened.contentBlockIndex, reply.openToolCall(toolUse.toolUseId, toolUse.name))
    const { contentBlockIndex: index, delta } = contentBlockDelta ?? {}
    const openBlock = blocks.get(index)
    if (delta?.toolUse && openBlock?.type === 'tool_use') openBlock.arguments += delta.toolUse.input ?? ''
    if (delta?.text) reply.appendText(getTextBlock(index, 'text'), delta.text)
    if (delta?.reasoningContent) {
      const { text, signature, redactedContent } = delta.reasoningContent
      const block = getTextBlock(index, 'reasoning')
      reply.appendText(block, text)
      if (signature) block.opaque = call.createOpaque({ signature })
      if (redactedContent)
        block.opaque = call.createOpaque({ redacted: Buffer.from(redactedContent).toString('base64') })
    }
    if (messageStop) readStopReason(messageStop.stopReason)
    if (!metadata?.usage) return
    const {
      inputTokens = 0,
      outputTokens,
      cacheReadInputTokens: cacheReadTokens = 0,
      cacheWriteInputTokens: cacheWriteTokens = 0,
    } = metadata.usage
    const input_tokens = inputTokens + cacheReadTokens + cacheWriteTokens
    reply.recordUsage({
      input_tokens,
      output_tokens: outputTokens,
      cache_read_tokens: cacheReadTokens,
      cache_write_tokens: cacheWriteTokens,
    })
  }
}

/** Implements the Amazon Bedrock Converse protocol. */
export async function streamBedrock(call: ModelCall): Promise<void> {
  await streamConverse(call, buildCommandInput(call), createReader(call))
}
