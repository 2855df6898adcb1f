import { writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { buildDecision, waitUntil } from '../../support/harness'
import type { SiteGroup } from './injection-sites'
import { CALLBACK_SITES } from './team'
import { buildValue } from './values'

const CASE_TIMEOUT_MS = 20_000

/** Approves and resumes until the run ends or reports another blocked reason. Returns that status. */
async function driveRun(handle) {
  let status
  const isSettled = async () => {
    status = await handle.status()
    if (!['running', 'suspended'].includes(status.state)) return true
    expect(status.message ?? '').not.toMatch(/workflow task has failed/i)
    if (/No worker/.test(status.message)) return true
    const requests = await handle.approvals()
    for (const request of requests) if (!request.queuedDecision) await handle.decide(buildDecision(request))
    if (status.paused) await handle.resume()
    return (
      status.state === 'suspended' && !status.paused && status.pendingApprovals.length === 0 && Boolean(status.message)
    )
  }
  await waitUntil(isSettled, CASE_TIMEOUT_MS).catch((error) => {
    throw new Error(`The run is ${status?.state} (${status?.message}): ${error.message.slice(0, 300)}`)
  })
  return status
}

/** Starts one worker process. Returns a function that sends one value to one site, and checks the run and the worker. */
export async function startCaseRunner(setUp, { sites }: SiteGroup) {
  let replies: unknown[] = []
  const t = await setUp(() => {
    t.model.requests.length = 0
    return replies.shift() ?? 'Done.'
  })
  const writeCase = (current: object) => writeFileSync(join(t.directory, 'ledger.case'), JSON.stringify(current))
  writeCase({})
  const worker = await t.startWorker({
    hasTeamScenario: true,
    optionsModule: join(__dirname, 'team.js'),
    overrides: { heartbeatTimeoutMs: 10_000 },
  })
  const client = t.createClient()
  const context = {
    client,
    rawClient: await t.createRawClient(),
    taskQueue: t.fleet.taskQueue,
    setReplies: (...newReplies: unknown[]) => (replies = newReplies),
  }

  return async function runCase(site: string, valueName: string) {
    writeCase({ site, valueName })
    const handle = await sites[site](buildValue(valueName), context)
    if (!handle) return
    const { state } = await driveRun(handle)
    if (!['running', 'suspended'].includes(state)) {
      const { errorInfo, taskResults = new Map() } = await handle.result()
      for (const error of [errorInfo, ...[...taskResults.values()].map((result) => result.errorInfo)])
        if (['INTERNAL_ERROR', 'WORKFLOW_FAILED', 'WORKER_LOST'].includes(error?.code))
          throw new Error(`The run ended with ${error.code}: ${error.message}`)
    }
    if (CALLBACK_SITES.includes(site)) expect(t.readEffectLog()).toContainEqual({ site, valueName })

    writeCase({})
    replies = []
    expect([worker.child.exitCode, worker.child.signalCode]).toEqual([null, null])
    const healthy = await client.startAgent({ team: 'ops', agent: 'operator' }, 'Go.')
    await driveRun(healthy).then(({ state }) => expect(state).not.toMatch(/running|suspended/))
    expect(await healthy.result()).toMatchObject({ success: true, output: 'Done.' })
  }
}
