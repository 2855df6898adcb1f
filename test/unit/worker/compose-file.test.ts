import { readFileSync } from 'node:fs'
import { join } from 'node:path'
import { load } from 'js-yaml'
import { DYNAMIC_CONFIG, RETENTION_DAYS } from '../../../worker/embedded-server/server-flags'

const compose: any = load(readFileSync(join(__dirname, '../../../docker-compose.temporal.yml'), 'utf8'))

test('has the dynamic config of the embedded server', () => {
  const expected = Object.entries(DYNAMIC_CONFIG).map(([key, value]) => [key, [{ value }]])
  expect(load(compose.configs['dynamic-config'].content)).toEqual(Object.fromEntries(expected))
})

test('has the retention period of the embedded server', () => {
  expect(compose.services.namespace.command[0]).toContain(`--retention ${RETENTION_DAYS}d `)
})

test('publishes the server and the UI on loopback only', () => {
  const ports = Object.values<any>(compose.services).flatMap((service) => service.ports ?? [])
  expect(ports).toEqual([
    expect.stringMatching(/^127\.0\.0\.1:.*:7233$/),
    expect.stringMatching(/^127\.0\.0\.1:.*:8080$/),
  ])
})
