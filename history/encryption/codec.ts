import { hash } from 'node:crypto'
import type { Payload, PayloadCodec, SerializationContext } from '@temporalio/common'
import { getKeyId, KEY_ID_FIELD } from '../../common/protocol/encryption.ts'
import { getErrorMessage } from '../../common/util/errors.ts'
import { LARGE_PAYLOAD_BYTES } from '../../common/util/limits.ts'
import { findStorageReference } from '../storage/payload-store.ts'
import { decrypt, encrypt } from './cipher.ts'
import type { Key } from './keys.ts'

/** The SDK applies its size threshold after encryption, which adds about 170 bytes. */
const OFFLOAD_THRESHOLD_BYTES = LARGE_PAYLOAD_BYTES - 1024
const CHECKSUM_METADATA_KEY = 'fermata'

/**
 * Encrypts with the first key, if there is one, and decrypts with any.
 *
 * An undecryptable payload must fail the workflow task, so that the run waits for a worker with the key. But an
 * undecryptable signal would then block the run permanently, and a codec cannot identify signals. So Fermata marks the
 * payloads it writes for a run, and passes other undecryptable ones to the workflow, which records them and continues.
 */
export function createCodec(keys: readonly Key[]): PayloadCodec {
  const [newest] = keys
  return {
    encode: async (payloads, context) => (newest ? payloads.map((each) => encode(newest, each, context)) : payloads),
    decode: async (payloads, context) => payloads.map((each) => decode(keys, each, context)),
  }
}

function encode(key: Key, payload: Payload, context: SerializationContext | undefined): Payload {
  // A reference holds no content, and stays readable so that a run's large values can be deleted without its key.
  if (findStorageReference(payload)) return payload
  const runId = context && 'workflowId' in context ? context.workflowId : undefined
  const isLarge = (payload.data?.length ?? 0) >= OFFLOAD_THRESHOLD_BYTES
  const encrypted = encrypt(key, payload, isLarge ? runId : undefined)
  if (context?.type !== 'workflow') return encrypted
  return {
    ...encrypted,
    metadata: { ...encrypted.metadata, [CHECKSUM_METADATA_KEY]: computeChecksum(key.id, context.workflowId) },
  }
}

function decode(keys: readonly Key[], payload: Payload, context: SerializationContext | undefined): Payload {
  const id = getKeyId(payload)
  if (id === undefined) return payload
  const label = { [KEY_ID_FIELD]: Buffer.from(id) }
  try {
    const { metadata, data } = decrypt(keys, payload)
    return { metadata: { ...metadata, ...label }, data }
  } catch (error) {
    if (context?.type !== 'workflow') throw error
    const isOwn = computeChecksum(id, context.workflowId).equals(
      Buffer.from(payload.metadata?.[CHECKSUM_METADATA_KEY] ?? []),
    )
    // If this worker has the key, the payload is corrupt and no other worker could decrypt it.
    if (isOwn && !keys.some((key) => key.id === id)) throw error
    // The SDK's error for an unknown encoding includes the encoding, so this message reaches the history.
    return { metadata: { encoding: Buffer.from(getErrorMessage(error)), ...label } }
  }
}

/** An unkeyed checksum. It does not match if a payload's key id is corrupt or the payload is from another run. */
function computeChecksum(keyId: string, runId: string): Buffer {
  return hash('sha256', `${keyId}/${runId}`, 'buffer').subarray(0, 6)
}
