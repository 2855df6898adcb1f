import { randomBytes } from 'node:crypto'
import { resolveKeys } from '../../dist/history/encryption/keys'

export const generateKey = (): string => randomBytes(32).toString('base64')
export const parseKey = (text: string) => resolveKeys({ encryptionKeys: [text] })[0]!
export const matchMissingKeyError = (text: string) => ({
  code: 'ENCRYPTION_KEY_MISSING',
  message: expect.stringMatching(new RegExp(`key ${parseKey(text).id} .*FERMATA_ENCRYPTION_KEYS`)),
})
