import { request as httpRequest } from 'node:http'
import { createWorkspace } from '../../support/cli'
import { generateKey } from '../../support/encryption-keys'

const KEY = generateKey()
const UI = 'http://localhost:8233'
const PLAIN = { payloads: [{ metadata: { encoding: btoa('json/plain') }, data: btoa('"hello"') }] }

test('fermata codec serves only the local Web UI, at the path that it prints', async () => {
  const command = createWorkspace({ FERMATA_ENCRYPTION_KEYS: KEY }).start('codec', '--port', '0')
  await command.waitForOutput('}')
  const { endpoint } = JSON.parse(command.text.stdout)
  const getStatus = (headers: object, base = endpoint, method = 'POST') =>
    new Promise((resolve, reject) => {
      httpRequest(`${base}/decode`, { method, agent: false, headers: { ...headers } }, (response) =>
        resolve(response.resume().statusCode),
      )
        .on('error', reject)
        .end(method === 'POST' ? JSON.stringify(PLAIN) : undefined)
    })
  expect(await getStatus({ origin: UI })).toBe(200)
  expect(await getStatus({ origin: 'https://other.example' })).toBe(403)
  expect(await getStatus({ origin: UI, host: 'other.example' })).toBe(403)
  expect(await getStatus({ origin: UI }, new URL(endpoint).origin)).toBe(401)
  expect(await getStatus({})).toBe(401)
  expect(await getStatus({ origin: UI }, endpoint, 'OPTIONS')).toBe(204)
  command.child.kill('SIGTERM')
  expect((await command.done).code).toBe(0)
})
