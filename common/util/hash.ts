import { sha256 } from '@noble/hashes/sha2.js'
import { bytesToHex, utf8ToBytes } from '@noble/hashes/utils.js'
import stableStringify from 'fast-json-stable-stringify'

export function hashText(text: string): string {
  return bytesToHex(sha256(utf8ToBytes(text)))
}

/** SHA-256 of key-sorted JSON, in hex. */
export function hashJson(value: unknown): string {
  return hashText(stableStringify(value))
}
