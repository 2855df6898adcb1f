/** The payload metadata that names the key. It stays on a payload that a worker has decrypted. */
export const KEY_ID_FIELD = 'encryption-key-id'

export const KEY_MISSING = 'ENCRYPTION_KEY_MISSING'
export const KEYS_VARIABLE = 'FERMATA_ENCRYPTION_KEYS'

interface Labelled {
  metadata?: Record<string, Uint8Array> | null
}

/** Returns the key id in a payload's `metadata`. It is untrusted input, so it is sanitized for output. */
export function getKeyId({ metadata }: Labelled): string | undefined {
  const bytes = metadata?.[KEY_ID_FIELD]
  if (!bytes) return undefined
  const id = String.fromCharCode(...bytes.subarray(0, 13))
  return /^[0-9a-f]{12}$/.test(id) ? id : 'invalid'
}

/**
 * A run accepts only signals that are unencrypted or use `runKeyId`. If it accepted any decryptable signal, a worker
 * with other keys would replay it differently.
 */
export function isForeignSignal(payload: Labelled, runKeyId: string | undefined): boolean {
  return (getKeyId(payload) ?? runKeyId) !== runKeyId
}

export function formatMissingKey(keyId: string): string {
  return `The encryption key ${keyId} is needed and is not set. Add it to temporal.encryptionKeys or ${KEYS_VARIABLE}.`
}

/** Parses the key id from a `formatMissingKey` message. For some failures, Temporal propagates only the message. */
export function parseMissingKeyId(message: string | null | undefined): string | undefined {
  return /The encryption key (\w+) is needed and is not set\./.exec(message ?? '')?.[1]
}
