import { hkdfSync } from 'node:crypto'
import { KEYS_VARIABLE } from '../../common/protocol/encryption.ts'
import { FermataError } from '../../common/util/errors.ts'

export interface EncryptionOptions {
  /**
   * Keys of 32 random bytes in base64 or hex, newest first. The first encrypts and all decrypt.
   * The default is the comma-separated list in FERMATA_ENCRYPTION_KEYS.
   */
  encryptionKeys?: readonly string[]
}

/** A configured key. Each use has its own derived subkey, from which the key cannot be recovered. */
export class Key {
  readonly id: string
  // Private at run time too, so that logging an object never prints the key material.
  readonly #material: Buffer
  readonly #derived = new Map<string, Buffer>()

  constructor(material: Buffer) {
    this.#material = material
    this.id = this.deriveSubkey('id').toString('hex', 0, 6)
  }

  deriveSubkey(use: 'id' | 'cipher' | 'salt' | 'codec path'): Buffer {
    const bytes = this.#derived.get(use) ?? Buffer.from(hkdfSync('sha256', this.#material, '', `fermata ${use}`, 32))
    this.#derived.set(use, bytes)
    return bytes
  }
}

/** Returns the configured key strings without validating them. */
export function getConfiguredKeys({ encryptionKeys }: EncryptionOptions = {}): readonly string[] | undefined {
  return encryptionKeys ?? process.env[KEYS_VARIABLE]?.split(',').map((text) => text.trim())
}

/** Returns [] when encryption is off. Throws on an empty setting, which means that a secret failed to load. */
export function resolveKeys(options: EncryptionOptions = {}): Key[] {
  const texts = getConfiguredKeys(options)
  if (texts === undefined) return []
  const source = options.encryptionKeys ? 'encryptionKeys' : KEYS_VARIABLE
  if (!Array.isArray(texts) || texts.length === 0) throw createKeyError(`${source} must be a list of at least one key.`)
  return texts.map((text, index) => {
    const material = parseKeyMaterial(text)
    if (!material) throw createKeyError(`Key ${index + 1} of ${source} is not 32 bytes in base64 or hex.`)
    if (isPatterned(material))
      throw createKeyError(`Key ${index + 1} of ${source} is text or a pattern, so it is weak.`)
    return new Key(material)
  })
}

export function requireKeys(options: EncryptionOptions): [Key, ...Key[]] {
  const [newest, ...older] = resolveKeys(options)
  if (!newest)
    throw createKeyError(`No encryption key is set. Give the runs' keys in ${KEYS_VARIABLE} or encryptionKeys.`)
  return [newest, ...older]
}

function parseKeyMaterial(text: unknown): Buffer | undefined {
  if (typeof text !== 'string') return undefined
  if (/^[0-9a-f]{64}$/i.test(text)) return Buffer.from(text, 'hex')
  return /^[\w+/-]{43}=?$/.test(text) ? Buffer.from(text, 'base64') : undefined
}

/** A random key has about 30 distinct deltas between adjacent bytes, and 1 in 10^13 is entirely printable. */
function isPatterned(material: Buffer): boolean {
  const deltas = new Set(material.map((byte, index) => byte - (material[index - 1] ?? 0)))
  return deltas.size < 18 || material.every((byte) => byte >= 0x20 && byte < 0x7f)
}

function createKeyError(reason: string): FermataError {
  return new FermataError('INVALID_ENCRYPTION_KEY', `${reason} Generate a key with: openssl rand -base64 32`)
}
