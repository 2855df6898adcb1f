import { createHash } from 'node:crypto'
import { readdirSync, readFileSync } from 'node:fs'
import { join, relative } from 'node:path'
import { verifyRun } from '../../../dist'
import { Replayer } from '../../../dist/client/verify/replay'
import { verifyWithReplayer } from '../../../dist/client/verify/verify-run'
import { buildExportSource, openExport } from '../../../dist/history/reader/export-reader'
import { buildStatus, buildTeamResult } from '../../../dist/history/views/run-views'
import {
  FIXTURE_DIRECTORY,
  listExports,
  readFixture,
  readHead,
  readJsonFixture,
  TEST_ENCRYPTION_KEY,
} from '../../support/format-1'

const EDITABLE_FILES = ['README.md', 'SHA256SUMS', 'teams.js']
const expectedResults = readJsonFixture('results.json')
// One replay thread for all unencrypted exports, because starting it takes longer than a replay.
const replayer = new Replayer()
afterAll(() => replayer.close())

test('every recorded file has the checksum in SHA256SUMS', () => {
  const checksumLines = readdirSync(FIXTURE_DIRECTORY, { recursive: true, withFileTypes: true })
    .filter((entry) => entry.isFile())
    .map((entry) => relative(FIXTURE_DIRECTORY, join(entry.parentPath, entry.name)))
    .filter((path) => !EDITABLE_FILES.includes(path))
    .sort()
    .map(
      (path) =>
        `${createHash('sha256')
          .update(readFileSync(join(FIXTURE_DIRECTORY, path)))
          .digest('hex')}  ${path}`,
    )
  expect(checksumLines).toEqual(readFixture('SHA256SUMS').toString().trimEnd().split('\n'))
})

describe.each(listExports())('the export $name', ({ name, path }) => {
  const options = name.startsWith('encrypted') ? { encryptionKeys: [TEST_ENCRYPTION_KEY] } : {}

  test('replays and verifies against its saved head', async () => {
    const head = readHead(name)
    const exported = readJsonFixture(path)
    const verification = options.encryptionKeys
      ? await verifyRun(exported, { ...options, head })
      : await verifyWithReplayer(replayer, openExport(exported, []), head)
    expect(verification.failures).toEqual([])
    expect(verification.head).toBe(head)
  })

  test('gives the same views as the release that recorded it', async () => {
    const source = await buildExportSource(readJsonFixture(path), options)
    const { state, pendingApprovals } = await buildStatus(source)
    const result = await buildTeamResult(source)
    expect({
      state,
      errorCode: result.errorInfo?.code,
      output: result.output,
      tokens: result.totalTokenUsage.input_tokens + result.totalTokenUsage.output_tokens,
      tasks: result.tasks.map(
        ({ id, status }) => `${id} ${status}: ${result.taskResults.get(id)?.output.slice(0, 200) ?? ''}`,
      ),
      pending: pendingApprovals.map(({ id, scope }) => `${id} ${scope}`),
      decisions: result.approvalDecisions.map(({ requestId, decision }) => `${requestId} ${decision}`),
    }).toEqual(expectedResults[name])
  })
})
