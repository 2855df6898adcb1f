import { createRequire } from 'node:module'
import type { Json, JsonObject } from '../../../common/conversation/messages.ts'
import type { ModelCall } from '../model-call.ts'
import { isJsonObject } from './json.ts'
import { encodeToolName } from './tool-names.ts'

const require = createRequire(import.meta.url)

type NamedSchema = { name: string; schema: JsonObject }

function hasMatchingNode(node: Json, predicate: (node: JsonObject) => boolean): boolean {
  if (typeof node !== 'object' || node === null) return false
  return (
    (isJsonObject(node) && predicate(node)) || Object.values(node).some((child) => hasMatchingNode(child, predicate))
  )
}

/** True for a map or free-form object, which strict mode would force to be empty by forbidding extra properties. */
function isOpenObject(node: JsonObject): boolean {
  if (![node.type].flat().includes('object')) return false
  return node.additionalProperties === undefined ? !node.properties : node.additionalProperties !== false
}

function toStrictSchema<Strict>(schema: JsonObject, transform: (schema: JsonObject) => Strict): Strict | undefined {
  try {
    return hasMatchingNode(schema, isOpenObject) ? undefined : transform(schema)
  } catch {
    // The SDK throws for a schema that its provider cannot enforce. The caller always validates the reply.
    return undefined
  }
}

/** Returns the schema to send, if any. Most servers enforce it with a grammar that also prevents tool calls. */
export function selectSchemaToEnforce(call: ModelCall, worksWithTools: boolean | undefined): NamedSchema | undefined {
  const { responseSchema, tools } = call.request
  if (responseSchema?.schema.type !== 'object' || (tools.length > 0 && !worksWithTools)) return undefined
  const { $schema, ...schema } = responseSchema.schema
  // An official endpoint's rejection applies to one schema. A compatible server's applies to all schemas.
  const variant = call.endpoint.isOfficial ? JSON.stringify(schema) : ''
  if (!call.featureFallback.tryFeature('structured output', variant)) return undefined
  return { name: encodeToolName(responseSchema.name), schema }
}

export function toOpenAIFormat({ name, schema }: NamedSchema): NamedSchema & { strict: boolean } {
  const { toStrictJsonSchema }: typeof import('openai/lib/transform') = require('openai/lib/transform')
  const strict = toStrictSchema(schema, toStrictJsonSchema) as JsonObject | undefined
  return { name, schema: strict ?? schema, strict: strict !== undefined }
}

/** Returns the strict form of `schema`, or undefined. Claude supports only strict, non-recursive schemas. */
export function toClaudeSchema({ schema }: NamedSchema): JsonObject | undefined {
  const sdk: typeof import('@anthropic-ai/sdk/lib/transform-json-schema') = require('@anthropic-ai/sdk/lib/transform-json-schema')
  const hasReference = (node: Json) => hasMatchingNode(node, ({ $ref }) => typeof $ref === 'string')
  const mayRecurse = hasReference(schema.$defs ?? null) || hasMatchingNode(schema, ({ $ref }) => $ref === '#')
  return mayRecurse ? undefined : toStrictSchema(schema, sdk.transformJSONSchema)
}
