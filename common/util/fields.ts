import type { JsonObject } from '../conversation/messages.ts'
import { FermataError } from './errors.ts'
import { formatNames, formatSuggestion } from './text.ts'

/** Workflow code checks its own input, and zod would triple the size of its bundle. */
export interface Field {
  accepts(value: unknown): boolean
  expected: string
  /** The same rule for editors, in JSON Schema. */
  schema?: JsonObject
  required?: boolean
  /** Checks an object's own fields, and returns the normalized value. */
  refine?(value: unknown, code: string, subject: string): unknown
}

export type Fields<Value> = Record<keyof Value, Field>

export function isRecord(value: unknown): value is Record<string, unknown> {
  return typeof value === 'object' && value !== null && !Array.isArray(value)
}

function ofType(type: string, expected: string, accepts: Field['accepts']): Field {
  return { accepts, expected, schema: { type } }
}

export const required = (field: Field): Field => ({ ...field, required: true })
export const anything: Field = { accepts: () => true, expected: 'JSON', schema: {} }
export const anyText = ofType('string', 'a string', (value) => typeof value === 'string')
export const flag = ofType('boolean', 'true or false', (value) => typeof value === 'boolean')
export const record = ofType('object', 'an object', isRecord)
export const list = ofType('array', 'an array', Array.isArray)

export const textList: Field = {
  accepts: (value) => Array.isArray(value) && value.every(anyText.accepts),
  expected: 'an array of strings',
  schema: { type: 'array', items: { type: 'string' } },
}

export function text(maxChars?: number): Field {
  return {
    accepts: (value) => typeof value === 'string' && /\S/.test(value) && value.length <= (maxChars ?? Infinity),
    expected: maxChars ? `a string of 1 to ${maxChars} characters` : 'a string that is not blank',
    schema: { type: 'string', pattern: '\\S', ...(maxChars && { maxLength: maxChars }) },
  }
}

export function number(min: number, max: number): Field {
  return {
    accepts: (value) => typeof value === 'number' && value >= min && value <= max,
    expected: `a number from ${min} to ${max}`,
    schema: { type: 'number', minimum: min, maximum: max },
  }
}

export function wholeNumber(min: number, max: number): Field {
  return {
    accepts: (value) => Number.isInteger(value) && number(min, max).accepts(value),
    expected: `a whole number from ${min} to ${max}`,
    schema: { type: 'integer', minimum: min, maximum: max },
  }
}

export function oneOf(...choices: string[]): Field {
  return {
    accepts: (value) => choices.includes(value as string),
    expected: `one of ${formatNames(choices)}`,
    schema: { enum: choices },
  }
}

export function either(...choices: Field[]): Field {
  return {
    accepts: (value) => choices.some((choice) => choice.accepts(value)),
    expected: choices.map((choice) => choice.expected).join(', or '),
    schema: { anyOf: choices.map((choice) => choice.schema ?? {}) },
    refine: (value, ...about) => choices.find((choice) => choice.accepts(value))?.refine?.(value, ...about) ?? value,
  }
}

export function objectOf<Value>(fields: Fields<Value>): Field {
  const entries = Object.entries<Field>(fields)
  return {
    ...record,
    refine: (value, code, subject) => checkFields(value, fields, code, subject),
    schema: {
      type: 'object',
      properties: Object.fromEntries(entries.map(([key, field]) => [key, field.schema ?? {}])),
      required: entries.flatMap(([key, field]) => (field.required ? key : [])),
      additionalProperties: false,
    },
  }
}

/** Returns a copy without null fields, which is how other languages and strict models represent an absent value. */
export function checkFields<T>(value: unknown, fields: Fields<T>, code: string, subject: string): T {
  const createFieldError = (detail: string): FermataError => new FermataError(code, `${subject} ${detail}.`)
  if (!isRecord(value)) throw createFieldError('must be an object')
  for (const key of Object.keys(value)) {
    if (Object.hasOwn(fields, key) || value[key] === undefined) continue
    const known = Object.keys(fields)
    throw createFieldError(
      `has the unknown field ${formatNames([key])}.${formatSuggestion(key, known)} Its fields are ${formatNames(known)}`,
    )
  }
  const checked: Record<string, unknown> = {}
  for (const key in fields) {
    const [field, given] = [fields[key], value[key] ?? undefined]
    if (given === undefined && !field.required) continue
    if (!field.accepts(given)) throw createFieldError(`needs "${key}" to be ${field.expected}`)
    checked[key] = field.refine ? field.refine(given, code, `${subject}'s "${key}"`) : given
  }
  return checked as T
}

export function nestsDeeperThan(value: unknown, levels: number): boolean {
  if (typeof value !== 'object' || value === null) return false
  return levels === 0 || Object.values(value).some((inner) => nestsDeeperThan(inner, levels - 1))
}
