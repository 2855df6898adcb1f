import { randomUUID } from 'node:crypto'
import { join } from 'node:path'
import { FermataClient } from '../../../dist/client'
import { generateKey } from '../../support/encryption-keys'
import { buildCall, decodeExportText, listEvents, replyByTask, useEngine, waitUntil } from '../../support/harness'
import { closeAfterTest, ONE_TASK, startScenario } from './support'

const setUp = useEngine()

async function startHost(respond, temporalOptions = {}) {
  const t = await setUp(respond)
  const temporal = { ...t.fleet, ...temporalOptions }
  const options = { ...t.options, temporal, shutdownTimeoutMs: 500 }
  const host = startScenario('hostWorker', { options, effectLogPath: join(t.directory, 'ledger') })
  const raw = await t.createRawClient()
  const callActivity = (...args: unknown[]) =>
    raw.workflow.start('callActivity', { workflowId: randomUUID(), taskQueue: t.fleet.taskQueue, args })
  return { ...t, ...host, temporal, callActivity, client: closeAfterTest(new FermataClient({ temporal })) }
}

test("SIGTERM drains the host's worker even if a tool never returns", async () => {
  const t = await startHost(replyByTask({ a: [[buildCall('write', 'w', { firstTime: 'hang' })]] }))
  const [workflow] = await Promise.all([t.callActivity('outlastSignal'), t.client.startTasks('ops', ONE_TASK)])
  await waitUntil(() => t.messages.includes('activity started') && t.readEffectLog().length === 1, 50_000)
  t.child.kill('SIGTERM')
  expect(await t.exited).toEqual([0, null])
  expect(t.messages).toContain('closed')
  expect((await workflow.fetchHistory()).events?.some((event) => event.activityTaskCompletedEventAttributes)).toBe(true)
})

test("a plain client can read the host's results and failures while runs are encrypted and offloaded", async () => {
  const answer = 'confidential '.repeat(250_000)
  const t = await startHost(() => answer, { encryptionKeys: [generateKey()] })
  expect(await (await t.callActivity('repeat', 300_000)).result()).toHaveLength(300_000)
  await expect((await t.callActivity('fail', 'Out of stock')).result()).rejects.toMatchObject({
    cause: { cause: { message: 'Out of stock' } },
  })

  const handle = await t.client.startTasks('ops', [{ title: 'a', description: 'confidential '.repeat(30_000) }])
  expect((await handle.result()).taskResults.get('task-1')?.output.length).toBeGreaterThan(3_000_000)
  expect(decodeExportText(await handle.history()).includes('confidential')).toBe(false)
})

test("the failure text of a run's activity is encrypted", async () => {
  const t = await setUp(replyByTask({}))
  const temporal = { ...t.options.temporal, encryptionKeys: [generateKey()] }
  const payloads: any[] = []
  let failureCount = 0
  const storageDriver = {
    name: 'flaky',
    type: 'flaky',
    async store(_context, stored) {
      // The lone surrogate would stop the worker if it reached a failure's message.
      if (failureCount++ === 0) throw new Error('confidential \ud83d')
      return stored.map((payload) => ({ claimData: { index: `${payloads.push(payload) - 1}` } }))
    },
    retrieve: async (_context, claims) => claims.map(({ claimData }) => payloads[claimData.index]),
  }
  const { fermata, team } = t.createLocalTeam({}, { temporal: { ...temporal, storageDriver }, maxHistoryEvents: 20 })
  const titles = [...'abcde']
  const tasks = titles.map((title, index) => ({ title, dependsOn: titles.slice(0, index) }))
  const handle = await fermata.startTasks(team, tasks)
  expect((await handle.result()).success).toBe(true)

  const history = await handle.history()
  const failures = listEvents(history).flatMap((event) => event.activityTaskStartedEventAttributes?.lastFailure ?? [])
  expect(failures).toMatchObject([{ message: 'Encoded failure' }])
  expect(decodeExportText(history)).not.toContain('confidential')
})
