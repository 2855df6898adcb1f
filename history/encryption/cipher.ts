import { createCipheriv, createDecipheriv, createHmac, randomBytes } from 'node:crypto'
import type { Payload } from '@temporalio/common'
import proto from '@temporalio/proto'
import { formatMissingKey, getKeyId, KEY_ID_FIELD, KEY_MISSING } from '../../common/protocol/encryption.ts'
import { FermataError } from '../../common/util/errors.ts'
import type { Key } from './keys.ts'

const ALGORITHM = 'aes-256-gcm'
const ENCODING = Buffer.from('binary/encrypted')
const SALT_BYTES = 24
const TAG_BYTES = 16
const { Payload: PayloadMessage } = proto.temporal.api.common.v1

/**
 * Encrypts `payload`, including its metadata, as salt, ciphertext and tag. If `runId` (a run id) is set, the salt
 * is derived from the content, so equal values in that run have equal ciphertext and are stored once.
 */
export function encrypt(key: Key, payload: Payload, runId?: string): Payload {
  const plaintext = PayloadMessage.encode(payload).finish()
  const salt = runId === undefined ? randomBytes(SALT_BYTES) : computeSalt(key, runId, plaintext)
  const cipher = createCipheriv(ALGORITHM, ...deriveKeyAndNonce(key, salt))
  return {
    metadata: { encoding: ENCODING, [KEY_ID_FIELD]: Buffer.from(key.id) },
    data: Buffer.concat([salt, cipher.update(plaintext), cipher.final(), cipher.getAuthTag()]),
  }
}

/** Returns an unencrypted `payload` unchanged: it predates encryption, or its sender has no codec. */
export function decrypt(keys: readonly Key[], payload: Payload): Payload {
  const id = getKeyId(payload)
  if (id === undefined) return payload
  const key = findKey(keys, id)
  try {
    const data = payload.data ?? new Uint8Array()
    const secrets = deriveKeyAndNonce(key, data.subarray(0, SALT_BYTES))
    const decipher = createDecipheriv(ALGORITHM, ...secrets, { authTagLength: TAG_BYTES })
    decipher.setAuthTag(data.subarray(-TAG_BYTES))
    return PayloadMessage.decode(
      Buffer.concat([decipher.update(data.subarray(SALT_BYTES, -TAG_BYTES)), decipher.final()]),
    )
  } catch {
    throw new FermataError('RECORD_DAMAGED', `A value encrypted with the key ${id} is truncated or modified.`, {
      kind: 'store',
    })
  }
}

export function findKey(keys: readonly Key[], id: string): Key {
  const key = keys.find((each) => each.id === id)
  if (!key) throw new FermataError(KEY_MISSING, formatMissingKey(id))
  return key
}

function computeSalt(key: Key, runId: string, plaintext: Uint8Array): Buffer {
  const hmac = createHmac('sha256', key.deriveSubkey('salt')).update(JSON.stringify(runId)).update(plaintext)
  return hmac.digest().subarray(0, SALT_BYTES)
}

/** Derives a per-value key from half of `salt`: heartbeats could exceed GCM's limit of 2^32 messages per key. */
function deriveKeyAndNonce(key: Key, salt: Uint8Array): [key: Buffer, nonce: Uint8Array] {
  return [createHmac('sha256', key.deriveSubkey('cipher')).update(salt.subarray(0, 12)).digest(), salt.subarray(12)]
}
