import { FermataError } from '../util/errors.ts'
import { type Field, record } from '../util/fields.ts'
import { isSecretName, redact } from '../util/redact.ts'
import { formatNames, truncate } from '../util/text.ts'

type Scalar = string | number | boolean
export type Metadata = Record<string, Scalar | string[] | number[] | boolean[]>

interface Rules {
  maxKeys: number
  maxItems: number
  getKeyError(key: string): string | undefined
  clean(text: string): string
}

export const runMetadata = metadataField({
  maxKeys: 32,
  maxItems: Infinity,
  getKeyError: (key) =>
    /^[a-z0-9_.]{1,64}$/.test(key) && !key.startsWith('fermata.')
      ? undefined
      : 'must be 1 to 64 of a-z, 0-9, "_" and ".", outside "fermata."',
  clean: (text) => truncate(text, 1024),
})

/** Gates and traces expose task metadata, so it must not contain credentials. */
export const taskMetadata = metadataField({
  maxKeys: 16,
  maxItems: 16,
  getKeyError(key) {
    if (!/^[A-Za-z][\w.-]{0,63}$/.test(key)) return 'must be a letter and up to 63 letters, digits, ".", "_" or "-"'
    return isSecretName(key) ? "names a credential. Put it in the agent's credentials" : undefined
  },
  clean: (text) => truncate(redact(text), 1024),
})

function metadataField({ maxKeys, maxItems, getKeyError, clean }: Rules): Field {
  const refine = (metadata: unknown, code: string, subject: string): Metadata => {
    const entries = Object.entries(metadata as Metadata)
    if (entries.length > maxKeys)
      throw new FermataError(code, `${subject} has ${entries.length} keys, and the limit is ${maxKeys}.`)
    const normalizeMetadata = (value: unknown): unknown => (typeof value === 'string' ? clean(value) : value)
    const checked = entries.map(([key, value]) => {
      const errorMessage = getKeyError(key) ?? getValueError(Array.isArray(value) ? value : [value], maxItems)
      if (errorMessage) throw new FermataError(code, `${subject} key ${formatNames([key])} ${errorMessage}.`)
      return [key, Array.isArray(value) ? value.map(normalizeMetadata) : normalizeMetadata(value)]
    })
    return Object.fromEntries(checked)
  }
  return { ...record, refine }
}

function getValueError(values: unknown[], maxItems: number): string | undefined {
  if (values.length > maxItems) return `has ${values.length} values, and the limit is ${maxItems}`
  const isScalar = (item: unknown): boolean => ['string', 'boolean'].includes(typeof item) || Number.isFinite(item)
  return values.every((item) => isScalar(item) && typeof item === typeof values[0])
    ? undefined
    : 'must hold a string, number or boolean, or an array of one of these'
}
