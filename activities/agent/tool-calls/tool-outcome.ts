import { checkBlocks } from '../../../common/conversation/check-messages.ts'
import { type ContentBlock, getText, type Json } from '../../../common/conversation/messages.ts'
import type { StepOf } from '../../../common/protocol/steps.ts'
import { getErrorMessage } from '../../../common/util/errors.ts'
import { isRecord } from '../../../common/util/fields.ts'
import { LIMITS } from '../../../common/util/limits.ts'
import { truncateMiddle } from '../../../common/util/text.ts'
import { toJsonValue } from '../../../platform/json-value.ts'
import { MIN_KEY_CHARS, maskJson, maskSecrets } from '../../../platform/secrets.ts'
import type { Tool, ToolResult } from '../../tools/define-tool.ts'
import { validate } from '../../tools/schema.ts'

/** The default length limit of an error result, since a thrown value can be arbitrarily large. */
const MAX_ERROR_CHARS = 20_000
const ENVELOPE_KEYS: string[] = ['data', 'modelOutput', 'isError'] satisfies (keyof ToolResult)[]

export interface ToolOutcome
  extends Pick<StepOf<'result'>, 'output' | 'media' | 'data' | 'isRejected' | 'isOutcomeUnknown'> {
  /** `output` is the JSON of a masked value, and masking it again as text could corrupt it. */
  isMasked?: boolean
  isError?: boolean
  startedAt?: number
  durationMs?: number
}

/** If `returned` is invalid, the error states that the tool ran, so that the model does not call it again. */
export async function buildToolOutcome(
  tool: Tool,
  returned: unknown,
  secrets: readonly string[],
): Promise<ToolOutcome> {
  try {
    const { data, modelOutput, isError }: ToolResult = isEnvelope(returned) ? returned : { data: returned }
    const checked = tool.outputSchema && !isError ? await validate(tool.outputSchema, data) : undefined
    if (checked && 'validationError' in checked)
      throw new Error(`it does not match the tool's outputSchema:\n${checked.validationError}`)
    const value = maskJson(toJsonValue(data), secrets)
    if (modelOutput === undefined) return { isError, isMasked: true, output: formatValue(value) }

    const parts = Array.isArray(modelOutput) ? modelOutput : [{ type: 'text', text: modelOutput }]
    const blocks = checkBlocks(parts, 'user', 'modelOutput').map((block) => maskMedia(block, secrets))
    const media = blocks.filter((block) => block.type === 'image' || block.type === 'file')
    const output = blocks.flatMap((block) => getText([block]) || []).join('\n')
    return { isError, output, media: media.length > 0 ? media : undefined, data: value }
  } catch (error) {
    return {
      output: `The tool "${tool.name}" ran, but its result cannot be used: ${getErrorMessage(error)}`,
      isError: true,
    }
  }
}

/** Formats `value` for the model: a string unchanged, and any other value as JSON. */
export function formatValue(value: Json | undefined): string {
  return typeof value === 'string' ? value : (JSON.stringify(value) ?? '')
}

/** Many APIs return `{ data, … }` themselves, and their other keys must reach the model. */
function isEnvelope(value: unknown): value is ToolResult {
  if (!isRecord(value) || !Object.hasOwn(value, 'data') || typeof (value.isError ?? false) !== 'boolean') return false
  return Object.keys(value).every((key) => ENVELOPE_KEYS.includes(key))
}

function maskMedia(block: ContentBlock, secrets: readonly string[]): ContentBlock {
  if (block.type !== 'image' && block.type !== 'file') return block
  const named = block.type === 'file' ? { ...block, filename: maskSecrets(block.filename, secrets) } : block
  const { source } = block
  // A masked URL cannot be fetched and masked bytes may not parse, so a provider would reject either.
  const content = source.type === 'url' ? source.url : source.data
  const masked = maskSecrets(
    content,
    source.type === 'url' ? secrets : secrets.filter(({ length }) => length >= MIN_KEY_CHARS),
  )
  if (masked === content) return named
  const location = source.type === 'url' ? `its URL, ${masked},` : 'its content'
  return { type: 'text', text: `[One ${block.type} is left out, because ${location} holds a credential.]` }
}

/** Builds the `result` step for `outcome`: masked, truncated to `maxChars`, and within `LIMITS.toolResultBytes`. */
export function buildResultStep(
  call: number,
  outcome: ToolOutcome,
  limits: { toolName: string; maxChars?: number; secrets: string[] },
): StepOf<'result'> {
  const { media, data, isError, isRejected, isOutcomeUnknown, startedAt, durationMs = 0 } = outcome
  const masked = outcome.isMasked ? outcome.output : maskSecrets(outcome.output, limits.secrets)
  // Providers reject a request that contains a lone surrogate.
  const output = truncateMiddle(masked, limits.maxChars ?? (isError ? MAX_ERROR_CHARS : Infinity)).toWellFormed()
  const bytes = Buffer.byteLength(output) + Buffer.byteLength(JSON.stringify([data, media]))
  if (bytes > LIMITS.toolResultBytes) {
    const dropped = `The tool "${limits.toolName}" ran, but its result of ${bytes} bytes passes the limit of ${LIMITS.toolResultBytes} and was dropped.`
    return { type: 'result', call, output: dropped, isError: true, startedAt, durationMs }
  }
  const flags = { isError: isError || undefined, isRejected, isOutcomeUnknown }
  return { type: 'result', call, output, media, data, ...flags, startedAt, durationMs }
}
