import type { ListedCall, SeenCall } from '../../client/verify/model-calls.ts'
import type { ContentBlock, MediaSource } from '../../common/conversation/messages.ts'
import { color, formatCount, formatMarked, formatQuoted, formatSeconds, formatTable } from '../terminal/text.ts'

export function formatCallTable(calls: ListedCall[]): string[] {
  if (calls.length === 0) return ['The run has recorded no model call.']
  const rows = calls.map(({ id, agent, model, usage, durationMs }) => {
    return [id, agent, model, `${usage.input_tokens}`, `${usage.output_tokens}`, formatSeconds(durationMs)]
  })
  return formatTable([['CALL', 'AGENT', 'MODEL', 'IN', 'OUT', 'TIME'], ...rows])
}

export function formatCall({
  id,
  agent,
  provider,
  model,
  system,
  tools,
  messages,
  reply,
  matchesHash,
}: SeenCall): string[] {
  return [
    formatMarked(color.bold('Call'), `${id} of ${agent}, to ${provider}/${model}`),
    ...(system === undefined ? [] : ['', color.bold('System'), formatQuoted(system)]),
    ...tools.flatMap(({ name, description, inputSchema }) => {
      return [
        '',
        formatMarked(color.bold('Tool'), name),
        formatQuoted(`${description}\n${JSON.stringify(inputSchema)}`),
      ]
    }),
    ...messages.flatMap(({ role, content }) => formatMessage(role === 'user' ? 'User' : 'Assistant', content)),
    ...(reply ? formatMessage('Reply to this call', reply) : []),
    '',
    matchesHash
      ? formatMarked(color.green('Matches.'), 'This request has the hash that was recorded when it was sent.')
      : formatMarked(color.red('Mismatch.'), 'This request does not have the hash that was recorded when it was sent.'),
  ]
}

function formatMessage(heading: string, content: ContentBlock[]): string[] {
  return ['', color.bold(heading), ...content.flatMap(formatBlock)]
}

function formatBlock(block: ContentBlock): string[] {
  const formatLabel = (kind: string, detail: string): string => formatMarked(color.dim(kind), detail)
  switch (block.type) {
    case 'text':
      return [formatQuoted(block.text)]
    case 'reasoning':
      return [color.dim('reasoning'), formatQuoted(block.text)]
    case 'tool_use':
      return [formatLabel('call', `${block.id} to ${block.name}`), formatQuoted(JSON.stringify(block.input))]
    case 'tool_result':
      return [formatLabel(block.is_error ? 'error of' : 'result of', block.tool_use_id), formatQuoted(block.content)]
    case 'image':
      return [formatLabel('image', formatMedia(block.source))]
    case 'file':
      return [formatLabel('file', `${block.filename}, ${formatMedia(block.source)}`)]
  }
}

function formatMedia(source: MediaSource): string {
  if (source.type === 'url') return source.url
  return `${source.media_type}, ${formatCount(Buffer.byteLength(source.data, 'base64'), 'byte')}, which --json includes`
}
