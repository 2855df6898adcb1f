import { createTestEnvironment, type TestEnvironment } from 'fermata-agents/testing'
import config from './scripted.ts'

let environment: TestEnvironment

// The first run on a machine may install Temporal's server.
beforeAll(async () => {
  environment = await createTestEnvironment()
}, 300_000)

afterAll(() => environment?.close())

test('the review has the findings of both reviewers', async () => {
  const fermata = environment.createFermata()
  const result = await fermata.runTeam(fermata.createTeam(config.name, config), 'Review the change.', { mode: 'team' })
  expect(result.success).toBe(true)
  expect(result.output).toContain('Reads past the end')
  expect(result.output).toContain('No test covers src/cart.js')
})
