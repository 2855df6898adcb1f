import type { StandardJSONSchemaV1, StandardSchemaV1 } from '@standard-schema/spec'
import type { JsonObject } from '../../common/conversation/messages.ts'
import { FermataError, getErrorMessage } from '../../common/util/errors.ts'
import { DEFAULT_CALLBACK_TIMEOUT_MS, withTimeout } from '../../platform/timeouts.ts'

/** A schema from any library that follows Standard Schema, such as zod, Valibot or ArkType. */
export type Schema<Output = unknown> = StandardSchemaV1<unknown, Output>

const MAX_ISSUES = 20
const NO_JSON_SCHEMA =
  "Its library gives no JSON Schema. Use zod 4.2 or later (not zod/mini), wrap it with its library's converter or, for a tool, pass jsonSchema too."

export function isSchema(value: unknown): value is Schema {
  return typeof (value as Partial<Schema> | undefined)?.['~standard']?.validate === 'function'
}

/** Returns the JSON Schema of the input of `schema`. `subject` identifies the schema in error messages. */
export function toJsonSchema(schema: Schema, subject: string): JsonObject {
  try {
    const { jsonSchema } = schema['~standard'] as Partial<StandardJSONSchemaV1.Props>
    if (!jsonSchema) throw new Error(NO_JSON_SCHEMA)
    const { $schema: _, ...converted } = jsonSchema.input({ target: 'draft-2020-12' })
    return converted as JsonObject
  } catch (error) {
    throw new FermataError('INVALID_CONFIG', `${subject} must describe JSON. ${getErrorMessage(error)}`)
  }
}

/** Validates `value` against `schema`. An exception or a timeout is returned as a validation error in `fault`. */
export async function validate<Output>(
  schema: Schema<Output>,
  value: unknown,
): Promise<{ value: Output } | { validationError: string }> {
  try {
    const validation = schema['~standard'].validate(value)
    // Most schemas are synchronous, and need no timer.
    const result =
      'then' in validation ? await withTimeout(() => validation, DEFAULT_CALLBACK_TIMEOUT_MS, 'the limit') : validation
    return result.issues
      ? { validationError: result.issues.slice(0, MAX_ISSUES).map(formatIssue).join('\n') }
      : { value: result.value }
  } catch (error) {
    return { validationError: getErrorMessage(error) }
  }
}

function formatIssue({ message, path = [] }: StandardSchemaV1.Issue): string {
  const keys = Array.from(path, (segment) => String(typeof segment === 'object' ? segment.key : segment))
  return keys.length > 0 ? `${message} (at ${keys.join('.')})` : message
}
