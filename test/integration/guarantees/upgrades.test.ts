import { readFileSync } from 'node:fs'
import { Worker } from '@temporalio/worker'
import { createActivities } from '../../../dist/activities/create-activities'
import { createWorkerParts } from '../../../dist/worker'
import { buildCall, buildDecision, replyByTask, useEngine, waitForApprovals, waitUntil } from '../../support/harness'
import { expectVerified, ONE_TASK } from './support'

const setUp = useEngine()

/** Runs `work` while a worker with one edit in its workflow code is polling, to simulate another release. */
async function withEditedRelease(t, [original, replacement], work) {
  const code = readFileSync(require.resolve('../../../dist/workflow-bundle.js'), 'utf8')
  expect(code).toContain(original)
  const parts = await createWorkerParts({ ...t.options, teams: [t.buildOpsTeam()] })
  const workflowBundle = { code: code.replace(original, replacement) }
  const worker = await Worker.create({ ...parts.options, workflowBundle, taskQueue: t.fleet.taskQueue })
  return worker.runUntil(work).finally(() => parts.close())
}

const waitForMessage = (run, pattern) => waitUntil(async () => pattern.test((await run.status()).message ?? ''))

test('a bug in workflow code suspends the run until a fixed release', async () => {
  const t = await setUp(replyByTask({ a: [[buildCall('pay', 'p')]] }))
  const run = await t.createClient().startTasks('ops', ONE_TASK)
  await withEditedRelease(t, ['this.openTaskCount--;', 'this.absent.openTaskCount--;'], async () => {
    await waitForMessage(run, /Cannot read properties of undefined/)
    expect((await run.settled()).status.code).toBe('suspended')
  })
  await t.startWorker()
  expect((await run.result()).success).toBe(true)
  expect(t.listEffectIds()).toEqual(['p'])
  await expectVerified(run)
})

test('a run of a newer format waits for a newer worker', async () => {
  const t = await setUp(replyByTask({}))
  const newerRelease = ['FORMAT_VERSION = 2', 'FORMAT_VERSION = 3'] as [string, string]
  const run = await t.createClient().startTasks('ops', ONE_TASK, { requireApproval: { plan: true } })
  const [request] = await withEditedRelease(t, newerRelease, () => waitForApprovals(run))

  const older = await t.startWorker()
  await run.decide(buildDecision(request, 'reject'))
  const workflow = (await t.createRawClient()).workflow.getHandle(run.id)
  await waitUntil(async () => ((await workflow.describe()).raw.pendingWorkflowTask?.attempt ?? 0) > 1)
  await waitForMessage(run, /stored format 3/)
  await expect(run.verify()).rejects.toThrow(/stored format 3.*Upgrade/)
  await older.kill()

  expect((await withEditedRelease(t, newerRelease, () => run.result())).status.code).toBe('rejected')
})

test('an activity of a newer format is not executed', async () => {
  const findTeam = jest.fn()
  const { fermataTask, fermataGate } = createActivities(findTeam, {} as any, {} as any)
  const missing = { type: 'missing', what: expect.stringContaining('stored format 3') }
  expect(await fermataTask({ formatVersion: 3 } as any)).toEqual({ stop: missing })
  expect(await fermataGate({ formatVersion: 3 } as any)).toEqual(missing)
  expect(findTeam).not.toHaveBeenCalled()
})
