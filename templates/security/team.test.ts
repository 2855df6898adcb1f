import { createTestEnvironment, type TestEnvironment } from 'fermata-agents/testing'
import config from './scripted.ts'

let environment: TestEnvironment

// The first run on a machine may install Temporal's server.
beforeAll(async () => {
  environment = await createTestEnvironment()
}, 300_000)

afterAll(() => environment?.close())

test('the report locates each finding, and repeats no secret', async () => {
  const fermata = environment.createFermata()
  const result = await fermata.runTeam(fermata.createTeam(config.name, config), 'Audit the code.', { mode: 'team' })
  expect(result.success).toBe(true)
  expect(result.output?.match(/orders\.py:\d+/g)).toEqual(['orders.py:4', 'orders.py:8', 'orders.py:12'])
  expect(result.output).not.toContain('example-only')
})
