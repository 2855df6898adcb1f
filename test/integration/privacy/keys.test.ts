import { execFile } from 'node:child_process'
import { randomBytes } from 'node:crypto'
import { writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { inspect, promisify } from 'node:util'
import { RawValue } from '@temporalio/common'
import { z } from 'zod'
import { defineTool, Fermata } from '../../../dist'
import { FermataClient } from '../../../dist/client'
import { resolveTarget } from '../../../dist/history/connection/temporal-options'
import { encrypt } from '../../../dist/history/encryption/cipher'
import { getWorkflowBundle, loadWorkerModule } from '../../../dist/platform/native-runtime'
import { createWorker, createWorkerParts } from '../../../dist/worker'
import { findTemporalBinary } from '../../../dist/worker/embedded-server/temporal-binary'
import { generateKey, matchMissingKeyError, parseKey } from '../../support/encryption-keys'
import {
  buildCall,
  buildDecision,
  listEvents,
  replyByTask,
  useEngine,
  waitForApprovals,
  waitUntil,
} from '../../support/harness'
import { TEMPORAL_FLAGS } from '../../support/shared-server'

const setUp = useEngine()
const [OLD_KEY, NEW_KEY] = [generateKey(), generateKey()]
const MAIN = join(__dirname, '../../../dist/cli/main.js')
const open: { close(): Promise<void> }[] = []
const closeAll = () => Promise.all(open.splice(0).map((each) => each.close()))

/** Starts a run under `keys` that waits for approval of one payment. */
async function startSuspendedRun(keys?: string[]) {
  const engine = await setUp(replyByTask({ a: [[buildCall('pay', 'p')]] }))
  const createClientWithKeys = (encryptionKeys?: string[]) => {
    const client = new FermataClient({ temporal: { ...engine.fleet, encryptionKeys } })
    open.push(client)
    return client
  }
  const startWorkerWithKeys = async (encryptionKeys?: string[]) => {
    const temporal = { ...engine.fleet, encryptionKeys }
    const worker = await createWorker({ ...engine.options, temporal, teams: [engine.buildOpsTeam()] } as any)
    open.push(worker)
    return worker
  }
  const worker = await startWorkerWithKeys(keys)
  const handle = await createClientWithKeys(keys).startTasks('ops', [{ title: 'a' }], {
    requireApproval: { tools: ['pay'] },
  })
  const [request] = await waitForApprovals(handle)
  return {
    ...engine,
    createClientWithKeys: createClientWithKeys,
    startWorkerWithKeys: startWorkerWithKeys,
    worker,
    handle,
    request,
  }
}

describe('on a server', () => {
  afterEach(closeAll)

  test.each([
    ['an older key', [OLD_KEY]],
    ['no key', undefined],
  ])('a run started under %s continues and verifies under a new one', async (_, before) => {
    const { worker, startWorkerWithKeys, createClientWithKeys, handle, request, listEffectIds } =
      await startSuspendedRun(before)
    await worker.close()
    const keys = [NEW_KEY, ...(before ?? [])]
    await startWorkerWithKeys(keys)
    const rotated = createClientWithKeys(keys).getRun(handle.id)
    await rotated.decide(buildDecision(request))
    expect((await rotated.result()).status.code).toBe('ok')
    expect(listEffectIds()).toEqual(['p'])
    expect(await rotated.verify()).toMatchObject({ ok: true })
    await expect(createClientWithKeys(before).getRun(handle.id).status()).rejects.toMatchObject(
      matchMissingKeyError(NEW_KEY),
    )
  })

  test('another script restores a run after a rotation', async () => {
    const { worker, createLocalTeam, options, handle, request, listEffectIds } = await startSuspendedRun([OLD_KEY])
    await worker.close()
    const { fermata, team } = createLocalTeam(
      {},
      { temporal: { ...options.temporal, encryptionKeys: [NEW_KEY, OLD_KEY] } },
    )
    expect((await fermata.restore(team, { runId: handle.id })).status.code).toBe('suspended')
    await fermata.getRun(handle.id).decide(buildDecision(request))
    expect((await fermata.getRun(handle.id).result()).status.code).toBe('ok')
    expect(listEffectIds()).toEqual(['p'])
  })

  test('a client without the key fails before it sends anything', async () => {
    const { createClientWithKeys, handle, request } = await startSuspendedRun([OLD_KEY])
    for (const client of [createClientWithKeys(), createClientWithKeys([NEW_KEY])]) {
      const run = client.getRun(handle.id)
      await expect(run.result()).rejects.toMatchObject(matchMissingKeyError(OLD_KEY))
      await expect(run.decide(buildDecision(request))).rejects.toMatchObject(matchMissingKeyError(OLD_KEY))
      const listed = await waitUntil(async () => (await client.listRuns()).find(({ runId }) => runId === handle.id))
      expect(listed.about).toEqual(matchMissingKeyError(OLD_KEY).message)
      await expect(client.listApprovals()).rejects.toMatchObject(matchMissingKeyError(OLD_KEY))
    }
    expect(listEvents(await handle.history()).filter((each) => each.workflowExecutionSignaledEventAttributes)).toEqual(
      [],
    )
  })

  // Concurrent, because each waits for a workflow task timeout.
  test('a decision waits for a worker that has the right key', async () => {
    await Promise.all([decideWithWorkerKeys([NEW_KEY]), decideWithWorkerKeys(undefined)])
  })

  async function decideWithWorkerKeys(encryptionKeys: string[] | undefined) {
    const { worker, startWorkerWithKeys, startWorker, fleet, handle, request, listEffectIds } = await startSuspendedRun(
      [OLD_KEY],
    )
    await worker.close()
    const wrongKeyWorker = await startWorker({ overrides: { temporal: { ...fleet, encryptionKeys } } })
    const decided = handle.decide(buildDecision(request))
    await waitUntil(async () => (await handle.status()).message?.includes('cannot read'))
    expect((await handle.status()).message).toEqual(matchMissingKeyError(OLD_KEY).message)
    await waitUntil(() => wrongKeyWorker.log().includes(parseKey(OLD_KEY).id))
    expect(wrongKeyWorker.log()).not.toContain(NEW_KEY)
    await Promise.all([wrongKeyWorker.kill('SIGTERM'), startWorkerWithKeys([OLD_KEY])])
    expect((await handle.result()).status.code).toBe('ok')
    await decided
    expect(listEffectIds()).toEqual(['p'])
  }

  test('a task on a worker with the wrong key waits without making its effect uncertain', async () => {
    const { worker, startWorkerWithKeys, options, fleet, buildOpsTeam, handle, request, listEffectIds } =
      await startSuspendedRun([OLD_KEY])
    await worker.close()
    const { Worker } = loadWorkerModule()
    const createRoleWorker = async (key: string, role: object) => {
      const temporal = { ...fleet, encryptionKeys: [key] }
      const parts = await createWorkerParts({ ...options, temporal, teams: [buildOpsTeam()] } as any)
      open.push(parts)
      return Worker.create({ ...parts.options, taskQueue: fleet.taskQueue, ...role })
    }
    const deciding = await createRoleWorker(OLD_KEY, { workflowBundle: getWorkflowBundle(), activities: undefined })
    const activityWorker = await createRoleWorker(NEW_KEY, {})
    await deciding.runUntil(
      activityWorker.runUntil(async () => {
        await handle.decide(buildDecision(request))
        await waitUntil(async () =>
          (await handle.status()).message?.includes(`the encryption key ${parseKey(OLD_KEY).id}`),
        )
      }),
    )
    await startWorkerWithKeys([OLD_KEY])
    expect((await handle.result()).status.code).toBe('ok')
    expect(listEffectIds()).toEqual(['p'])
  })

  test('invalid encrypted signals have no effect under any keys', async () => {
    const { createRawClient, handle, request, directory, listEffectIds } = await startSuspendedRun([OLD_KEY])
    const rejection = {
      metadata: { encoding: Buffer.from('json/plain') },
      data: Buffer.from(JSON.stringify(buildDecision(request, 'reject'))),
    }
    const validPayload = encrypt(parseKey(OLD_KEY), rejection)
    const raw = (await createRawClient()).workflow.getHandle(handle.id)
    for (const payload of [
      encrypt(parseKey(NEW_KEY), rejection),
      { ...validPayload, data: validPayload.data!.subarray(1) },
      { ...validPayload, data: undefined },
      { ...validPayload, metadata: { ...validPayload.metadata, 'encryption-key-id': randomBytes(40) } },
      { ...validPayload, metadata: { encoding: Buffer.from('binary/encrypted') } },
    ])
      await raw.signal('approval', RawValue.fromPayload(payload))

    const run = promisify(execFile)
    const signal = ['workflow', 'signal', ...TEMPORAL_FLAGS, '-w', handle.id, '--name', 'approval']
    await run(await findTemporalBinary(), [...signal, '--input', JSON.stringify(buildDecision(request))])
    expect((await handle.result()).status.code).toBe('ok')
    expect(listEffectIds()).toEqual(['p'])

    const file = join(directory, 'run.json')
    writeFileSync(file, JSON.stringify(await handle.history()))
    const verify = (keys?: string) =>
      run(process.execPath, [MAIN, 'verify', file], { env: { ...process.env, FERMATA_ENCRYPTION_KEYS: keys } })
    // This replay can decrypt the first invalid signal, which the worker could not.
    expect(JSON.parse((await verify(`${NEW_KEY}, ${OLD_KEY}`)).stdout)).toMatchObject({ ok: true })
    await expect(verify()).rejects.toMatchObject({ code: 2, stdout: matchMissingKeyError(OLD_KEY).message })
  })

  test('a key that a tool prints is not sent to the model', async () => {
    const { createFermata, options } = await setUp(({ turn, results }) =>
      turn === 0 ? { calls: [{ name: 'env', input: {} }] } : results[0].content,
    )
    const env = defineTool({
      name: 'env',
      description: 'Prints.',
      inputSchema: z.object({}),
      execute: () => `K=${OLD_KEY}`,
    })
    const fermata = createFermata({ temporal: { ...options.temporal, encryptionKeys: [OLD_KEY] } })
    expect((await fermata.runAgent({ name: 'a', customTools: [env] }, 'Go.')).output).toBe('K=[redacted]')
  })
})

test.each([
  ['a passphrase', 'correct horse battery staple'],
  ['a short key', randomBytes(16).toString('base64')],
  ['one byte repeated', 'ab'.repeat(32)],
  ['a count', Buffer.from(Array.from({ length: 32 }, (_, index) => index)).toString('base64')],
  ['encoded text', btoa('The quick brown fox jumps over 9')],
])('%s is rejected without appearing in the error', async (_, key) => {
  const error = await new Fermata({ temporal: { encryptionKeys: [NEW_KEY, key] } }).listRuns().catch((thrown) => thrown)
  expect(error).toMatchObject({
    code: 'INVALID_ENCRYPTION_KEY',
    message: expect.stringMatching(/^Key 2 .*openssl rand/),
  })
  for (const secret of [NEW_KEY, key]) expect(inspect(error)).not.toContain(secret)
})

test('key settings neither disable encryption when empty nor appear in logs', () => {
  expect(() => resolveTarget({ encryptionKeys: [] })).toThrow(/at least one key/)
  const { keys } = resolveTarget({ encryptionKeys: [Buffer.from(NEW_KEY, 'base64').toString('hex')] })
  expect(inspect(keys, { depth: 9 })).toBe(`[ Key { id: '${parseKey(NEW_KEY).id}' } ]`)
})
