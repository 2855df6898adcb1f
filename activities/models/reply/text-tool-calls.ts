import type { Json } from '../../../common/conversation/messages.ts'
import type { ModelRequest } from '../adapter.ts'
import { isJsonObject, parseJsonLosslessly } from '../http/json.ts'
import { getArgumentText, type PartialToolCall } from './reply-accumulator.ts'
import { QUOTED_SPAN } from './think-tags.ts'
import { findRequestTool } from './tool-calls.ts'

/** Matches the delimiters that chat templates put around or between tool calls. */
const MARKUP = /<\/?tool_calls?>|\[TOOL_CALLS\]|<\|python_tag\|>|^```\w*|```$/
/** The start of a call in the syntax of a chat template, up to the tool's name. */
const CALL_START =
  /(?:<tool_call>|\[TOOL_CALLS\])\s*(?:\[?\{\s*"name":\s*")?|<function=|<invoke name="|<\|tool_call_begin\|>\s*functions\.|<｜tool▁call▁begin｜>(?:function<｜tool▁sep｜>)?/
const QUOTED_SPAN_OR_CALL = new RegExp(`${QUOTED_SPAN.source}|(?:${CALL_START.source})([\\w.-]+)`, 'gm')
const ARGUMENT_KEYS = ['arguments', 'parameters', 'input', 'args']
const CALL_KEYS = new Set(['name', 'type', 'id', ...ARGUMENT_KEYS])

function parseJsonValues(text: string): (Json | undefined)[] {
  const parsed = parseJsonLosslessly(text)
  if (parsed !== undefined) return [parsed]
  const segments = text.split(MARKUP).filter((segment) => segment.trim())
  return segments.flatMap((segment) => {
    const value = parseJsonLosslessly(segment)
    return value === undefined ? segment.trim().split(/\n+/).map(parseJsonLosslessly) : [value]
  })
}

function toCalls(value: Json | undefined, request: ModelRequest): (PartialToolCall | undefined)[] {
  if (Array.isArray(value)) return value.flatMap((entry) => toCalls(entry, request))
  if (!isJsonObject(value)) return [undefined]
  const inner = value.tool_calls ?? value.function
  if (typeof inner === 'object') return toCalls(inner, request)
  const { name } = value
  const argumentKey = ARGUMENT_KEYS.find((key) => key in value)
  const isCall = typeof name === 'string' && argumentKey && Object.keys(value).every((key) => CALL_KEYS.has(key))
  if (!isCall || !findRequestTool(request.tools, name)) return [undefined]
  return [{ type: 'tool_use', name, arguments: getArgumentText(value[argumentKey]) }]
}

/** Returns the name of the first offered tool that `text` calls in a chat template's syntax, outside quotes and code. */
export function findCallMarkup(text: string, { tools }: ModelRequest): string | undefined {
  if (tools.length === 0 || !CALL_START.test(text)) return undefined
  return text.matchAll(QUOTED_SPAN_OR_CALL).find(([, name]) => name && findRequestTool(tools, name))?.[1]
}

/** Parses `text` as tool calls. Returns an empty array if `text` also contains any other content. */
export function parseTextToolCalls(text: string, request: ModelRequest): PartialToolCall[] {
  if (request.tools.length === 0 || !/^\s*[{[<`]/.test(text)) return []
  const responseProperties = request.responseSchema?.schema.properties
  if (
    isJsonObject(responseProperties) &&
    'name' in responseProperties &&
    ARGUMENT_KEYS.some((key) => key in responseProperties)
  )
    return []
  const calls = parseJsonValues(text.trim()).flatMap((value) => toCalls(value, request))
  return calls.every((call) => call !== undefined) ? calls : []
}
