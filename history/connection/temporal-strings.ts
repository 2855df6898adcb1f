// The rules for strings that Temporal receives outside a payload. They must be valid UTF-8: the server answers an
// ill-formed one with an internal error, and the native worker shuts down.
import { FermataError } from '../../common/util/errors.ts'
import { type Field, text } from '../../common/util/fields.ts'

export function printableText(maxChars: number): Field {
  return {
    accepts: (value) => text(maxChars).accepts(value) && !/[\p{Cs}\p{Cc}]/u.test(String(value)),
    expected: `a string of 1 to ${maxChars} characters with no control character or lone surrogate`,
  }
}

/** A URL cannot have "." or ".." as a path segment, so HTTP and the Web UI could not address such a run. */
export const runIdField: Field = {
  accepts: (value) => printableText(128).accepts(value) && value !== '.' && value !== '..',
  expected: `${printableText(128).expected}, and not "." or ".."`,
}

export const fairnessKeyField: Field = {
  accepts: (value) => printableText(64).accepts(value) && Buffer.byteLength(String(value)) <= 64,
  expected: 'a string of 1 to 64 bytes with no control character or lone surrogate',
}

/** Throws if any string in `value`, a gRPC request or one of its fields, has a lone surrogate. */
export function assertWellFormedRequest(value: unknown, fieldName = 'request'): void {
  if (typeof value === 'string' && !value.isWellFormed()) {
    throw new FermataError(
      'INVALID_INPUT',
      `The ${fieldName} ${JSON.stringify(value.slice(0, 200))} has a lone surrogate, which Temporal cannot store.`,
    )
  }
  if (typeof value !== 'object' || value === null || ArrayBuffer.isView(value)) return
  for (const [name, field] of Object.entries(value)) assertWellFormedRequest(field, name)
}
