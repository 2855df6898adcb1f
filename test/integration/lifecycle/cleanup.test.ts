import { TemporalConnection } from '../../../dist/history/connection/temporal-connection'
import { resolveTarget } from '../../../dist/history/connection/temporal-options'
import { createWorker } from '../../../dist/worker'
import { sweepChunks } from '../../../dist/worker/sweep-chunks'
import { buildCall, collect, replyByTask, useEngine, waitUntil } from '../../support/harness'
import { closeAfterTest, GATED, startScenario } from './support'

const setUp = useEngine()
const LARGE_TASK = [{ title: 'a', description: 'x'.repeat(300_000) }]

async function countOpenChunks(raw, runId: string): Promise<number> {
  const query = `WorkflowId STARTS_WITH 'fermata-chunk/${runId}/' AND ExecutionStatus = 'Running'`
  return (await collect(raw.workflow.list({ query }))).length
}

test('a Fermata retains no state for ended runs that are not awaited', async () => {
  const { options } = await setUp(() => '')
  const { messages } = startScenario('unawaitedRuns', { options })
  expect(await waitUntil(() => messages[0])).toEqual({ adapterCount: 5, listenerCount: 5 })
  await waitUntil(() => messages.some(({ adapterCount, listenerCount }) => adapterCount + listenerCount === 0))
})

test('close() sweeps the large values of only the ended runs of a script', async () => {
  const t = await setUp(replyByTask({ b: [[buildCall('pay', 'p')]] }))
  const [{ fermata, team }, raw] = [t.createLocalTeam(), await t.createRawClient()]
  const ended = (await fermata.runTasks(team, LARGE_TASK)).identity.runId
  const open = (await fermata.runTasks(team, [{ ...LARGE_TASK[0], title: 'b' }], GATED)).identity.runId
  await waitUntil(async () => (await countOpenChunks(raw, ended)) > 0 && (await countOpenChunks(raw, open)) > 0)
  await fermata.close()
  await waitUntil(async () => (await countOpenChunks(raw, ended)) === 0)
  expect(await countOpenChunks(raw, open)).toBeGreaterThan(0)
})

test('a worker sweeps when it starts', async () => {
  const t = await setUp(replyByTask({}))
  const raw = await t.createRawClient()
  const { id } = await t.createClient().startTasks('ops', LARGE_TASK)
  await raw.workflow.getHandle(id).terminate()
  await waitUntil(async () => (await countOpenChunks(raw, id)) > 0)
  closeAfterTest(await createWorker({ ...t.options, temporal: t.fleet, teams: [t.buildOpsTeam()] } as any))
  await waitUntil(async () => (await countOpenChunks(raw, id)) === 0)
})

test('a sweep keeps the input of a run that has not started yet', async () => {
  const t = await setUp(replyByTask({}))
  const [server, raw] = [
    closeAfterTest(await TemporalConnection.connect(resolveTarget(t.fleet))),
    await t.createRawClient(),
  ]
  await server.payloadStore.put('starting', 'input')
  await waitUntil(async () => (await countOpenChunks(raw, 'starting')) > 0)
  await sweepChunks(server)
  const [chunk]: any[] = await collect(raw.workflow.list({ query: `WorkflowId STARTS_WITH 'fermata-chunk/starting/'` }))
  expect((await raw.workflow.getHandle(chunk.workflowId).describe()).status.name).toBe('RUNNING')
})
