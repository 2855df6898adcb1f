import type { Turn } from './types'

export class InvalidRequestError extends Error {}

export function assertRequest(condition: unknown, message: string): asserts condition {
  if (!condition) throw new InvalidRequestError(message)
}

export function assertOnlyKeys(value: object, allowed: string, where: string): void {
  for (const key of Object.keys(value))
    assertRequest(allowed.split(' ').includes(key), `${where}: unknown field "${key}"`)
}

export function buildTurn(role: Turn['role'], parts: Partial<Turn> = {}): Turn {
  return { role, text: '', calls: [], results: [], ...parts }
}

export function checkArguments(text: string): void {
  let value
  try {
    value = JSON.parse(text)
  } catch {}
  assertRequest(
    value && typeof value === 'object' && !Array.isArray(value),
    'past tool arguments are not a JSON object',
  )
}

export function checkConversation(turns: Turn[], tools: string[]): void {
  assertRequest(turns.at(-1)?.role === 'user', 'the conversation must end with a user message or a tool result')
  assertRequest(new Set(tools).size === tools.length, 'tool names must be unique')
  const calls = turns.flatMap((turn) => turn.calls)
  for (const name of [...tools, ...calls.map((call) => call.name)]) {
    assertRequest(/^[\w-]{1,64}$/.test(name), `invalid tool name "${name}"`)
  }
  for (const { id } of calls) assertRequest(/^[\w-]{1,40}$/.test(id ?? ''), `invalid tool call id "${id}"`)
  assertRequest(new Set(calls.map((call) => call.id)).size === calls.length, 'tool call ids must be unique')

  const waiting = new Set<string>()
  for (const turn of turns) {
    for (const { id } of turn.results)
      assertRequest(waiting.delete(id), `tool result "${id}" answers no call before it`)
    const onlyResults = turn.results.length > 0 && !turn.text
    assertRequest(onlyResults || waiting.size === 0, `tool calls with no result: ${[...waiting]}`)
    for (const { id } of turn.calls) waiting.add(id)
    for (const text of [turn.text, ...turn.results.map((result) => result.content)]) {
      assertRequest(!/\p{Surrogate}/u.test(text), 'the request holds half a surrogate pair')
    }
  }
  assertRequest(waiting.size === 0, `tool calls with no result: ${[...waiting]}`)
}

export function checkStrictSchema(schema: any, rules: { banned: string[]; allRequired: boolean }): void {
  for (const keyword of rules.banned)
    assertRequest(!(keyword in schema), `Invalid schema: "${keyword}" is not permitted`)
  if (schema.type === 'object') {
    assertRequest(schema.additionalProperties === false, 'Invalid schema: additionalProperties must be false')
    for (const key of rules.allRequired ? Object.keys(schema.properties ?? {}) : []) {
      assertRequest(schema.required?.includes(key), `Invalid schema: "${key}" must be required`)
    }
  }
  const children = [schema.properties, schema.$defs, schema.anyOf].flatMap((group) => Object.values(group ?? {}))
  for (const child of [...children, schema.items]) if (child) checkStrictSchema(child, rules)
}

export function checkOpenAIFormat(format: any): void {
  assertRequest(/^[\w-]{1,64}$/.test(format.name ?? ''), 'Invalid schema name')
  assertRequest(format.schema?.type === 'object', 'Invalid schema: the root must be an object')
  const banned = ['allOf', 'oneOf', 'not', 'if', 'prefixItems', 'propertyNames', 'uniqueItems']
  if (format.strict) checkStrictSchema(format.schema, { banned, allRequired: true })
}

export function splitInHalf(text: string): string[] {
  return [text.slice(0, text.length >> 1), text.slice(text.length >> 1)]
}

export function formatDataEvent(event: unknown): string {
  return `data: ${typeof event === 'string' ? event : JSON.stringify(event)}\n\n`
}

export function formatNamedEvent(event: any): string {
  return `event: ${event.type}\n${formatDataEvent(event)}`
}
