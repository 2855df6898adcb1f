import { defaultPayloadConverter, type Payload, type StorageDriver, StorageDriverClaim } from '@temporalio/common'
import stableStringify from 'fast-json-stable-stringify'
import { LRUCache } from 'lru-cache'
import pLimit from 'p-limit'
import type { Stored } from '../../common/protocol/steps.ts'
import { decrypt, encrypt } from '../encryption/cipher.ts'
import type { Key } from '../encryption/keys.ts'

const REFERENCE_TYPE = 'temporal.api.sdk.v1.ExternalStorageReference'
const CACHE_BYTES = 96 * 1024 * 1024
const MAX_CONCURRENT_REQUESTS = 8
const utf8 = new TextDecoder()

/** Decodes payloads, and reads and writes large values. Returned values are shared and must not be mutated. */
export class PayloadStore {
  readonly driver: StorageDriver
  private readonly namespace: string
  readonly keys: readonly Key[]
  private readonly limit = pLimit(MAX_CONCURRENT_REQUESTS)
  private readonly limiter = { permit: <Result>(_item: unknown, request: () => Promise<Result>) => this.limit(request) }
  private readonly cache = new LRUCache<string, { value: unknown; bytes: number }, Stored>({
    maxSize: CACHE_BYTES,
    sizeCalculation: ({ bytes }) => bytes,
    ignoreFetchAbort: true,
    fetchMethod: async (_key, _stale, { context }) => {
      const payload = decrypt(this.keys, await this.getPayload(context))
      return { value: fromPayload(payload), bytes: payload.data?.length || 1 }
    },
  })

  constructor(driver: StorageDriver, namespace: string, keys: readonly Key[]) {
    this.driver = driver
    this.namespace = namespace
    this.keys = keys
  }

  async put(runId: string, value: unknown): Promise<Stored> {
    const { namespace, limiter } = this
    const context = { namespace, limiter, target: { kind: 'workflow', namespace, id: runId } } as const
    const [key] = this.keys
    const payload = toPayload(value)
    const [claim] = await this.driver.store(context, [key ? encrypt(key, payload, runId) : payload])
    if (!claim) throw new Error(`The storage driver "${this.driver.name}" returned no claim`)
    return { claim: claim.claimData }
  }

  async get<Value>(stored: Stored): Promise<Value> {
    return (await this.cache.forceFetch(getClaimKey(stored), { context: stored })).value as Value
  }

  /** Not async, since nearly every payload is inline and a history has thousands. */
  decode<Value>(payload: Payload | null | undefined): Value | undefined | Promise<Value> {
    if (!payload) return undefined
    const stored = findStorageReference(payload)
    return stored ? this.get<Value>(stored) : (fromPayload(decrypt(this.keys, payload)) as Value)
  }

  /** Returns the payload of `stored` without decrypting it. */
  async getPayload(stored: Stored): Promise<Payload> {
    const [payload] = await this.driver.retrieve({ limiter: this.limiter }, [new StorageDriverClaim(stored.claim)])
    if (!payload) throw new Error(`The storage driver "${this.driver.name}" returned no payload`)
    return payload
  }
}

export function getClaimKey({ claim }: Stored): string {
  return stableStringify(claim)
}

/** Returns the claim in `payload` if the SDK moved its data to external storage. */
export function findStorageReference(payload: Payload): Stored | undefined {
  if (decodeUtf8(payload.metadata?.messageType) !== REFERENCE_TYPE) return undefined
  return { claim: JSON.parse(decodeUtf8(payload.data)).claimData }
}

function toPayload(value: unknown): Payload {
  return { metadata: { encoding: Buffer.from('json/plain') }, data: Buffer.from(JSON.stringify(value)) }
}

/** The SDK's converter decodes text in JavaScript, which takes seconds over a large history. */
function fromPayload(payload: Payload): unknown {
  const isJson = decodeUtf8(payload.metadata?.encoding) === 'json/plain'
  return isJson ? JSON.parse(decodeUtf8(payload.data)) : defaultPayloadConverter.fromPayload(payload)
}

function decodeUtf8(bytes: Uint8Array | null | undefined): string {
  return bytes?.length ? utf8.decode(bytes) : ''
}
