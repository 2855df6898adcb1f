import { existsSync, mkdtempSync, readFileSync, rmSync } from 'node:fs'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { createTestEnvironment, type TestEnvironment } from 'fermata-agents/testing'
import config from './scripted.ts'

const directory = mkdtempSync(join(tmpdir(), 'newsroom-'))
let environment: TestEnvironment

// The first run on a machine may install Temporal's server.
beforeAll(async () => {
  environment = await createTestEnvironment()
}, 300_000)

afterAll(async () => {
  await environment?.close()
  rmSync(directory, { recursive: true })
})

test('the announcement is published only once it is approved', async () => {
  const announcement = join(directory, 'announcement.md')
  const fermata = environment.createFermata({ defaultCwd: directory })
  const run = await fermata.startTeam(fermata.createTeam(config.name, config), 'Announce it.', { mode: 'team' })

  const [{ id, requestHash, content }] = (await run.settled()).pendingApprovals
  expect(content.toolName).toBe('publish')
  expect(existsSync(announcement)).toBe(false)

  await run.decide({ requestId: id, requestHash, decision: 'approve', reviewer: { id: 'editor' } })
  expect((await run.result()).success).toBe(true)
  expect(readFileSync(announcement, 'utf8')).toContain('Search works offline.')
})
