import { createCodecHandler } from '../../../dist/client'
import { createCodec } from '../../../dist/history/encryption/codec'
import { generateKey, matchMissingKeyError, parseKey } from '../../support/encryption-keys'

const KEY = generateKey()
const UI = 'http://localhost:8233'
const PLAIN = { payloads: [{ metadata: { encoding: btoa('json/plain') }, data: btoa('"hello"') }] }

function post(options: object, action: string, body: unknown, headers = {}): Promise<Response> {
  const handle = createCodecHandler({ encryptionKeys: [KEY], origins: [UI], authorize: () => true, ...options })
  return handle(
    new Request(`http://localhost/codec/${action}`, { method: 'POST', headers, body: JSON.stringify(body) }),
  )
}

test('only large values of one run encrypt to equal bytes', async () => {
  const encodePayload = async (size: number, workflowId: string) => {
    const context = { type: 'workflow', namespace: 'default', workflowId } as const
    const [payload] = await createCodec([parseKey(KEY)]).encode([{ data: Buffer.alloc(size) }], context)
    return Buffer.from(payload!.data!).toString('hex', 0, 64)
  }
  expect(await encodePayload(300_000, 'a')).toBe(await encodePayload(300_000, 'a'))
  expect(await encodePayload(300_000, 'a')).not.toBe(await encodePayload(300_000, 'b'))
  expect(await encodePayload(100, 'a')).not.toBe(await encodePayload(100, 'a'))
})

test('the handler decodes what it encoded if it has the key, also after a rotation', async () => {
  const encoded: any = await (await post({}, 'encode', PLAIN)).json()
  expect(atob(encoded.payloads[0].data)).not.toContain('hello')
  const response = await post({ encryptionKeys: [generateKey(), KEY] }, 'decode', encoded, { origin: UI })
  expect(response.headers.get('access-control-allow-origin')).toBe(UI)
  expect(await response.json()).toEqual(PLAIN)
  const refused = await post({ encryptionKeys: [generateKey()] }, 'decode', encoded)
  expect(await refused.json()).toEqual({ message: matchMissingKeyError(KEY).message })
})

test('the handler rejects invalid and unauthorized requests', async () => {
  expect(() => createCodecHandler({ encryptionKeys: [KEY] } as any)).toThrow(/authorize/)
  expect(() => post({ origins: ['*'] }, 'decode', PLAIN)).toThrow(/not an origin/)
  const responses = await Promise.all([
    post({ authorize: async () => false }, 'decode', PLAIN),
    post({ authorize: () => 'denied' }, 'decode', PLAIN),
    post({}, 'decode', PLAIN, { origin: 'http://localhost:9' }),
    post({}, 'other', PLAIN),
    post({}, 'decode', { payloads: [{ data: 7 }] }),
    post({}, 'decode', 'x'.repeat(13 * 1024 * 1024)),
  ])
  expect(responses.map(({ status }) => status)).toEqual([401, 401, 403, 404, 400, 413])
})
