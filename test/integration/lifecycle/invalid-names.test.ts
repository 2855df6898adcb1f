import { FermataClient } from '../../../dist/client'
import { createWorker } from '../../../dist/worker'
import { useEngine } from '../../support/harness'
import { closeAfterTest, ONE_TASK } from './support'

const setUp = useEngine()
const ILL_FORMED = ['a\ud83d', '\udc00a', 'a\nb', 'a\0b']
const buildError = (code: string, text: string) => ({ code, message: expect.stringContaining(text) })

test('only a missing run is RUN_NOT_FOUND, whatever its id contains', async () => {
  const t = await setUp(() => '')
  for (const runId of ['my-namespace-run', 'Namespace default is not found.'])
    await expect(t.createClient().getRun(runId).status()).rejects.toMatchObject({ code: 'RUN_NOT_FOUND' })
  const client = closeAfterTest(new FermataClient({ temporal: { ...t.fleet, namespace: 'absent' } }))
  for (const request of [() => client.getRun('a').status(), () => client.startTasks('ops', ONE_TASK)])
    await expect(request()).rejects.toMatchObject({ code: 'NAMESPACE_NOT_FOUND' })
})

test('a start rejects a runId or fairnessKey that is invalid in Temporal or a URL', async () => {
  const { fermata, team } = (await setUp(() => '')).createLocalTeam()
  for (const runId of ['.', '..', ...ILL_FORMED])
    await expect(fermata.startTasks(team, ONE_TASK, { runId })).rejects.toMatchObject(
      buildError('INVALID_INPUT', 'runId'),
    )
  for (const fairnessKey of ILL_FORMED) {
    const start = fermata.startTasks(team, ONE_TASK, { priority: { fairnessKey } })
    await expect(start).rejects.toMatchObject(buildError('INVALID_INPUT', 'fairnessKey'))
  }
})

test('a lookup names the lone surrogate in its id', async () => {
  const client = (await setUp(() => '')).createClient()
  const lookups = [
    (id) => client.getRun(id).status(),
    (id) => client.getRun(id).cancel(),
    (id) => client.deleteRun(id),
    (id) => client.queryRuns({ runId: id }),
    (id) => client.schedules.get(id),
  ]
  for (const lookup of lookups)
    await expect(lookup('a\ud83d')).rejects.toMatchObject(buildError('INVALID_INPUT', 'lone surrogate'))
})

test.each(['taskQueue', 'namespace'])('clients and workers reject an ill-formed %s', async (option) => {
  const t = await setUp(() => '')
  for (const name of ILL_FORMED) {
    const temporal = { ...t.fleet, [option]: name }
    const error = buildError('INVALID_CONFIG', option)
    await expect(new FermataClient({ temporal }).startTasks('ops', ONE_TASK)).rejects.toMatchObject(error)
    await expect(createWorker({ ...t.options, temporal, teams: [t.buildOpsTeam()] } as any)).rejects.toMatchObject(
      error,
    )
  }
})

test('a lone surrogate in the text of a summary or in metadata does not stop the worker', async () => {
  const { fermata, team } = (await setUp(() => 'Done.')).createLocalTeam()
  const options = { mode: 'single', metadata: { note: 'a\ud83d' } } as const
  expect((await fermata.runTeam(team, 'Say \ud83d', options)).success).toBe(true)
})
