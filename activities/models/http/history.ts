import type {
  ContentBlock,
  FileBlock,
  LLMMessage,
  MediaSource,
  ToolSpec,
} from '../../../common/conversation/messages.ts'
import { truncateMiddle } from '../../../common/util/text.ts'
import type { ModelCall } from '../model-call.ts'
import { restoreInlineText } from '../reply/inline-reasoning.ts'
import { toWellFormedJson } from './json.ts'
import { encodeToolName } from './tool-names.ts'

/** Encodes `message` as protocol entries. `previous` contains the tool calls that its tool results refer to. */
export type MessageEncoder<Entry> = (message: LLMMessage, call: ModelCall, previous?: LLMMessage) => Entry[]

const REASONING_TEXT_LIMIT = 1_200
const STALE_SIGNATURE = /signature|thinking.{0,80}block|encrypted.content.{0,80}(verified|decrypted)|invalid_encrypted/i
const TEXT_TYPE = /^text\/|^application\/(.+\+)?(json|xml|yaml)$/

/** Messages with invalid reasoning signatures. A server rejects a signature after earlier turns are removed. */
const staleMessages = new WeakSet<LLMMessage>()
const encodingCache = new WeakMap<LLMMessage, { variant: string; bytes: Buffer }>()

function decodeTextFile({ filename, source }: FileBlock): ContentBlock | undefined {
  if (source.type !== 'base64' || !TEXT_TYPE.test(source.media_type)) return undefined
  return {
    type: 'text',
    text: `<file name=${JSON.stringify(filename)}>\n${Buffer.from(source.data, 'base64')}\n</file>`,
  }
}

function toPortableBlock(block: ContentBlock, { settings }: ModelCall, issuer?: string): ContentBlock | undefined {
  const opaque = 'opaque' in block && block.opaque?.issuer === issuer ? block.opaque : undefined
  switch (block.type) {
    case 'text':
      return block.text.trim() ? { ...block, opaque } : undefined
    case 'reasoning': {
      if (opaque) return restoreInlineText(block) ?? block
      if (!settings.preserveReasoningAsText || !block.text.trim()) return undefined
      const text =
        settings.compressReasoningText === false ? block.text : truncateMiddle(block.text, REASONING_TEXT_LIMIT)
      return { type: 'text', text: `<thinking>${text}</thinking>\n` }
    }
    case 'tool_use':
      return { ...block, name: encodeToolName(block.name), opaque }
    case 'tool_result':
      return block.content.trim() ? block : { ...block, content: '(no output)' }
    case 'file':
      return decodeTextFile(block) ?? block
    default:
      return block
  }
}

/** Normalizes `message`: sorts tool results first, and removes empty text and opaque data from other issuers. */
function toPortableMessage(message: LLMMessage, call: ModelCall): LLMMessage {
  const issuer = staleMessages.has(message) ? undefined : call.issuer
  const content = message.content.flatMap((block) => toPortableBlock(block, call, issuer) ?? [])
  content.sort((a, b) => Number(b.type === 'tool_result') - Number(a.type === 'tool_result'))
  return { role: message.role, content }
}

function encodeMessageAt<Entry>(call: ModelCall, index: number, encode: MessageEncoder<Entry>): Entry[] {
  const { messages } = call.request
  const message = toPortableMessage(messages[index] as LLMMessage, call)
  if (message.content.length > 0) return encode(message, call, messages[index - 1])
  // An empty assistant message can be omitted, but a request must end with a user message.
  return message.role === 'user' ? encode({ role: 'user', content: [{ type: 'text', text: '(empty)' }] }, call) : []
}

/** Marks messages before `rewrittenThrough` as stale, because Claude's signatures cover all preceding content. */
export function dropRewrittenSignatures({ request }: ModelCall): void {
  for (const message of request.messages.slice(0, request.rewrittenThrough ?? 0)) {
    if (!staleMessages.has(message)) markStale(message)
  }
}

function markStale(message: LLMMessage): void {
  staleMessages.add(message)
  encodingCache.delete(message)
}

function registerSignatureFallback(call: ModelCall): void {
  const isSigned = (block: ContentBlock) => 'opaque' in block && block.opaque?.issuer === call.issuer
  const signed = call.request.messages.filter(
    (message) => !staleMessages.has(message) && message.content.some(isSigned),
  )
  if (signed.length === 0) return
  call.featureFallback.registerFeature('earlier signed reasoning', STALE_SIGNATURE, () => {
    signed.forEach(markStale)
  })
}

/** Returns the messages encoded as objects, for an SDK that serializes the request itself. */
export function encodeHistory<Entry>(call: ModelCall, encode: MessageEncoder<Entry>): Entry[] {
  registerSignatureFallback(call)
  return call.request.messages.flatMap((_, index) => encodeMessageAt(call, index, encode))
}

/** Serializes `fields` as JSON, with the messages under `history.key`. Caches each message's serialized bytes. */
export function buildRequestBody<Entry>(
  call: ModelCall,
  fields: object,
  history: { key: string; encode: MessageEncoder<Entry>; first?: Entry },
): Buffer {
  const { settings, request } = call
  const variant = `${call.issuer} ${settings.preserveReasoningAsText} ${settings.compressReasoningText}`
  const serializeEntries = (entries: Entry[]) =>
    Buffer.from(entries.map((entry) => `,${toWellFormedJson(entry)}`).join(''))
  registerSignatureFallback(call)
  const parts = request.messages.map((message, index) => {
    const cached = encodingCache.get(message)
    if (cached?.variant === variant) return cached.bytes
    const bytes = serializeEntries(encodeMessageAt(call, index, history.encode))
    encodingCache.set(message, { variant, bytes })
    return bytes
  })
  if (history.first) parts.unshift(serializeEntries([history.first]))
  const otherFields = toWellFormedJson({ ...fields, [history.key]: undefined })
  const head = Buffer.from(`${otherFields.slice(0, -1)},"${history.key}":[`)
  const body = Buffer.concat([head, ...parts, Buffer.from(' ]}')])
  // Overwrites the comma before the first entry with a space.
  body.write(' ', head.length)
  return body
}

/** Converts the tools, with encoded names. Returns undefined if there are none, because servers reject `[]`. */
export function encodeTools<Tool>({ request }: ModelCall, convert: (tool: ToolSpec) => Tool): Tool[] | undefined {
  if (request.tools.length === 0) return undefined
  return request.tools.map(({ name, description, inputSchema: { $schema, ...schema } }) =>
    convert({ name: encodeToolName(name), description, inputSchema: { type: 'object', properties: {}, ...schema } }),
  )
}

/** Returns the encoded tool name of the call `id` in `previous`, for protocols that require it in a tool result. */
export function findToolName(previous: LLMMessage | undefined, id: string): string {
  const call = previous?.content.filter((block) => block.type === 'tool_use').find((block) => block.id === id)
  return encodeToolName(call?.name ?? 'unnamed')
}

export function toMediaURL(source: MediaSource): string {
  return source.type === 'url' ? source.url : `data:${source.media_type};base64,${source.data}`
}
