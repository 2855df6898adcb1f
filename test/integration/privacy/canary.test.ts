import { mkdtempSync, readdirSync, readFileSync, rmSync } from 'node:fs'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { FermataClient, verifyRun } from '../../../dist/client'
import { joinEmbeddedServer } from '../../../dist/worker/embedded-server/join-server'
import { generateKey, matchMissingKeyError } from '../../support/encryption-keys'
import {
  buildCall,
  buildDecision,
  decodeExportText,
  getTaskTitle,
  useEngine,
  waitForApprovals,
  waitUntil,
} from '../../support/harness'

const dataDir = mkdtempSync(join(tmpdir(), 'fermata-canary-'))
const setUp = useEngine(async () => {
  const { address, leave } = await joinEmbeddedServer({ dataDir })
  return { temporal: { address }, close: () => leave().then(() => rmSync(dataDir, { recursive: true })) }
})

const LOCATIONS = ['prompt', 'title', 'input', 'result', 'large', 'draft', 'reason', 'failure']

function findLocationsOnDisk(canary: string): string[] {
  const files = readdirSync(dataDir).filter((name) => /^(temporal\.db|server\.log)/.test(name))
  expect(files).toEqual(expect.arrayContaining(['temporal.db', 'temporal.db-wal']))
  const contents = files.map((name) => readFileSync(join(dataDir, name)))
  return LOCATIONS.filter((location) => contents.some((bytes) => bytes.includes(`${canary}${location}`)))
}

/** A run that has `canary` in every location, continues as new, loses a worker while it streams, and fails. */
async function runWithCanary(canary: string, encryptionKeys?: string[]) {
  let stalled = false
  const { fleet, startWorker, createRawClient } = await setUp((request) => {
    if (getTaskTitle(request) === 'last') return { status: 400, error: `${canary}failure` }
    if (request.turn === 0) return { calls: [buildCall('write', `${canary}result`)] }
    if (request.turn === 1) return { calls: [buildCall('pay', `${canary}input`)] }
    if (stalled) return `${canary}large `.repeat(25_000)
    stalled = true
    return { text: [`${canary}draft`, ' and more'], fault: 'stall' }
  })
  const temporal = { ...fleet, encryptionKeys }
  const overrides = { temporal, maxHistoryEvents: 20, heartbeatTimeoutMs: 1000 }
  const worker = await startWorker({ overrides })
  const client = new FermataClient({ temporal })
  try {
    const title = `${canary}title`
    const tasks = [
      { title, description: `${canary}prompt `.repeat(20_000) },
      { title: 'last', dependsOn: [title] },
    ]
    const handle = await client.startTasks('ops', tasks, { requireApproval: { tools: ['pay'] }, stream: true })
    const [request] = await waitForApprovals(handle)
    await handle.decide(buildDecision(request, 'reject', { reason: `${canary}reason` }))
    // Another process streams, so the partial reply has passed through a heartbeat.
    for await (const event of handle.events()) if (JSON.stringify(event).includes(`${canary}draft`)) break
    await worker.kill()
    await startWorker({ overrides })

    const result = await handle.result()
    expect(JSON.stringify(result.status)).toContain(`${canary}failure`)
    expect(result.tasks.map((task) => task.status)).toEqual(['completed', 'failed'])
    const raw = await createRawClient()
    await waitUntil(async () => (await raw.workflow.count('ExecutionStatus = "Failed"')).count > 0)
    return { exported: await handle.history(), verification: encryptionKeys && (await handle.verify()) }
  } finally {
    await client.close()
  }
}

test('with a key, no plaintext content reaches the database or an export', async () => {
  const key = generateKey()
  const { exported, verification } = await runWithCanary('zqsealed', [key])
  expect(findLocationsOnDisk('zqsealed')).toEqual([])
  expect(decodeExportText(exported)).not.toContain('zqsealed')
  expect(verification).toMatchObject({ ok: true, failures: [] })
  await expect(verifyRun(exported)).rejects.toMatchObject(matchMissingKeyError(key))
  await expect(verifyRun(exported, { encryptionKeys: [generateKey()] })).rejects.toMatchObject(
    matchMissingKeyError(key),
  )

  const inputs = exported.executions.map(({ history }: any) => {
    const [{ data }] = history.events[0].workflowExecutionStartedEventAttributes.input.payloads
    return JSON.parse(atob(data)).claimData.sha256
  })
  expect(inputs.length).toBeGreaterThan(1)
  expect(new Set(inputs)).toEqual(new Set([expect.stringMatching(/^\w{64}$/)]))
})

test('without a key, the same search finds the canary in every location', async () => {
  await runWithCanary('zqopened')
  expect(findLocationsOnDisk('zqopened')).toEqual(LOCATIONS)
})
