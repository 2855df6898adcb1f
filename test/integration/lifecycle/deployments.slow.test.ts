import { randomUUID } from 'node:crypto'
import { createWorker, createWorkerParts } from '../../../dist/worker'
import { createWorkspace } from '../../support/cli'
import { buildCall, buildDecision, replyByTask, useEngine, waitUntil } from '../../support/harness'
import { NAMESPACE } from '../../support/shared-server'
import { advanceClock, closeAfterTest, GATED, ONE_TASK } from './support'

const setUp = useEngine()

async function setUpDeployment() {
  const t = await setUp(replyByTask({ a: [[buildCall('pay', 'p')]] }))
  const raw = await t.createRawClient()
  const deploymentName = randomUUID()
  const buildOptions = (buildId: string, taskQueue = t.fleet.taskQueue): any => ({
    ...t.options,
    temporal: { ...t.fleet, taskQueue },
    workerDeploymentOptions: {
      version: { deploymentName, buildId },
      useWorkerVersioning: true,
      defaultVersioningBehavior: 'PINNED',
    },
  })
  return {
    ...t,
    buildOptions,
    startVersion: async (buildId: string) =>
      closeAfterTest(await createWorker({ ...buildOptions(buildId), teams: [t.buildOpsTeam()] })),
    // The server knows a version only after its first poll.
    setCurrentVersion: (buildId: string) =>
      waitUntil(() =>
        raw.workflowService
          .setWorkerDeploymentCurrentVersion({ namespace: NAMESPACE, deploymentName, buildId })
          .catch(() => undefined),
      ),
    async getBuildId(runId: string) {
      const { workflowExecutionInfo } = (await raw.workflow.getHandle(runId).describe()).raw
      return workflowExecutionInfo?.versioningInfo?.deploymentVersion?.buildId
    },
  }
}

test('a pinned run is served only by its own version, also after restore', async () => {
  const t = await setUpDeployment()
  const first = await t.startVersion('1')
  await t.setCurrentVersion('1')
  const handle = await t.createClient().startTasks('ops', ONE_TASK, GATED)
  const [request] = (await handle.settled()).pendingApprovals
  expect(await t.getBuildId(handle.id)).toBe('1')

  await first.close()
  await t.startVersion('2')
  await t.setCurrentVersion('2')
  await handle.decide(buildDecision(request))
  advanceClock(35_000)
  expect((await handle.settled()).status.message).toMatch(/deployment version ".*\.1", to which the run is pinned/)
  jest.restoreAllMocks()

  const { fermata, team } = t.createLocalTeam({}, t.buildOptions('1', randomUUID()))
  expect((await fermata.restore(team, { runId: handle.id })).status).toEqual({ code: 'ok' })
  expect(await t.getBuildId(handle.id)).toBe('1')
})

test('a versioned Fermata runs both restored unversioned runs and new runs', async () => {
  const t = await setUpDeployment()
  const script = t.createLocalTeam()
  const { identity, pendingApprovals } = await script.fermata.runTasks(script.team, ONE_TASK, GATED)
  await script.fermata.close()

  const { fermata, team } = t.createLocalTeam({}, t.buildOptions('1'))
  const own = await fermata.startTasks(team, [{ title: 'b' }])
  await t.setCurrentVersion('1')
  await fermata.getRun(identity.runId).decide(buildDecision(pendingApprovals[0]))
  expect((await fermata.restore(team, { runId: identity.runId })).status).toEqual({ code: 'ok' })
  expect((await own.result()).success).toBe(true)
  expect([await t.getBuildId(identity.runId), await t.getBuildId(own.id)]).toEqual(['1', '1'])
})

test("the worker command takes the deployment options from a team file's orchestrator", async () => {
  const t = await setUpDeployment()
  const { start, write } = createWorkspace()
  write('team.json', { orchestrator: t.buildOptions('1'), team: { name: 'ops', agents: [{ name: 'operator' }] } })
  await start('worker', '--team', 'team.json').waitForOutput('Ready', 'stderr')
  await t.setCurrentVersion('1')
  const { success, identity } = await t.createClient().runTasks('ops', [{ title: 'b' }])
  expect([success, await t.getBuildId(identity.runId)]).toEqual([true, '1'])
})

test('createWorkerParts forwards the deployment options', async () => {
  const t = await setUpDeployment()
  const config = { ...t.buildOptions('1'), teams: [t.buildOpsTeam()] }
  const { options } = closeAfterTest(await createWorkerParts(config))
  expect(options.workerDeploymentOptions).toEqual(config.workerDeploymentOptions)
})

test('versioning needs a named task queue', async () => {
  const t = await setUpDeployment()
  expect(() => t.createFermata({ ...t.buildOptions('1'), temporal: t.options.temporal })).toThrow('temporal.taskQueue')
})
