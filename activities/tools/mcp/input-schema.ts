import type { ErrorObject, ValidateFunction } from 'ajv'
import type { JsonObject } from '../../../common/conversation/messages.ts'
import type { Schema } from '../schema.ts'
import { loadAjv } from './sdk.ts'

const AJV_OPTIONS = {
  strict: false,
  validateSchema: false,
  validateFormats: false,
  allErrors: true,
  logger: false,
} as const

/** Returns a validator for `jsonSchema`, so that invalid input is rejected before approval is requested. */
export function buildInputSchema(jsonSchema: JsonObject): Schema<JsonObject> {
  let validateInput: ValidateFunction | undefined
  return {
    '~standard': {
      version: 1,
      vendor: 'fermata',
      validate(value) {
        // Compiled lazily, because a server may list hundreds of tools that are never called.
        validateInput ??= compileSchema(jsonSchema)
        return validateInput(value)
          ? { value: value as JsonObject }
          : { issues: (validateInput.errors ?? []).map(toIssue) }
      },
    },
  }
}

function compileSchema(schema: JsonObject): ValidateFunction {
  const isLegacyDraft = /draft-0\d/.test(String(schema.$schema))
  for (const dialect of isLegacyDraft ? (['draft-07'] as const) : (['2020-12', 'draft-07'] as const)) {
    const Ajv = loadAjv(dialect)
    try {
      return new Ajv(AJV_OPTIONS).compile(schema)
    } catch {
      // Servers often use draft 7 without declaring it. If neither dialect compiles, the server validates the input.
    }
  }
  return new (loadAjv('draft-07'))(AJV_OPTIONS).compile({ type: 'object' })
}

function toIssue({ message = 'is not valid', instancePath, params }: ErrorObject): { message: string; path: string[] } {
  const detail: unknown = params.additionalProperty ?? params.allowedValues
  return {
    message: detail === undefined ? message : `${message}: ${JSON.stringify(detail)}`,
    path: instancePath.split('/').slice(1),
  }
}
