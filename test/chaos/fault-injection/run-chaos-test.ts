import { randomUUID } from 'node:crypto'
import { mkdtempSync, readFileSync, rmSync, writeFileSync } from 'node:fs'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { verifyRun } from '../../../dist/client'
import { joinEmbeddedServer } from '../../../dist/worker/embedded-server/join-server'
import { API_KEY, sleep, useEngine } from '../../support/harness'
import { applyMutation, CLIENT_MUTATIONS } from '../../support/mutations'
import { createRandom, range } from '../../support/random'
import { EffectLog } from './effect-log'
import type { Evidence } from './evidence'
import { buildFallbackScenario, FALLBACK_SUFFIX } from './fallback-scenario'
import { startFaultyNetwork } from './network-faults'
import { findViolations, HEARTBEAT_TIMEOUT_MS } from './oracle'
import { reviewApprovals, STRICT_POLICY } from './reviewer'
import { buildScenario, type Scenario } from './scenario'
import { buildReply, readRequest } from './scripted-model'
import { steerRun } from './steering'
import { buildTeamScenario } from './team-scenario'

/** A kind's frequency is the number of times that it is listed. */
const PROCESS_FAULTS = [
  'kill worker',
  'kill worker',
  'kill worker, then deliver stale heartbeats',
  'kill worker, then deliver stale heartbeats',
  'freeze worker',
  'freeze worker',
  'stop worker',
  'kill server',
] as const
/** These happen during the next process fault. A run that is terminated or cancelled is then forked. */
const RUN_FAULTS = ['reset run', 'reset run', 'terminate run', 'cancel run', 'reset and cancel run'] as const
export const ALL_KINDS = [...PROCESS_FAULTS, ...RUN_FAULTS]

export type Fault = (typeof ALL_KINDS)[number]

export interface ChaosPlan {
  seed: string
  /** How many faults to inject, apart from those of the model server and the network. */
  faults: number
  kinds?: Fault[]
  /** Runs use these in round-robin order. */
  scenarios?: ((runId: string) => Scenario)[]
  mutation?: string
  /** The test ends as soon as a finished run has a violation that matches. */
  expectedViolation?: RegExp
}

const MODEL_FAULTS = {
  'model drops': { text: 'Half', fault: 'drop' },
  'model stalls': { text: 'Half', fault: 'stall' },
  'model answers 429': { status: 429, headers: { 'retry-after-ms': '200' } },
}
const ALL_SCENARIOS = [buildScenario, buildTeamScenario, buildFallbackScenario]
const RUN_CONCURRENCY = 5
/** How long a fault that targets a side effect waits for one. */
const EFFECT_TIMEOUT_MS = 1500
/** After fault injection ends, a run that makes no progress for this long is stuck. */
const SETTLE_MS = 120_000

/** Runs random graphs on two workers while it injects faults, then checks each run against external evidence. */
export function useChaosTest() {
  const dataDir = mkdtempSync(join(tmpdir(), 'fermata-campaign-'))
  const cleanups: (() => unknown)[] = []
  const setUp = useEngine(async () => {
    const server = await joinEmbeddedServer({ dataDir })
    return {
      temporal: { address: server.address },
      close: () => server.leave().then(() => rmSync(dataDir, { recursive: true })),
    }
  })

  afterEach(() => Promise.all(cleanups.splice(0).map((cleanup) => cleanup())))

  return async function runChaosTest(plan: ChaosPlan) {
    const { seed, faults, kinds = ALL_KINDS, scenarios = ALL_SCENARIOS, mutation, expectedViolation } = plan
    const runs = new Map<string, Evidence>()
    const open = new Set<string>()
    const injected: Record<string, number> = {}
    const violations: string[] = []
    const countFault = (fault) => (injected[fault] = (injected[fault] ?? 0) + 1)
    const forks = { refused: 0, started: 0 }
    let faultsEndedAt: number | undefined
    const hasExpectedViolation = () => violations.some((line) => expectedViolation?.test(line))
    const isFaulty = () => !faultsEndedAt && !mutation

    let hasMutationRun = false
    const isClientMutation = CLIENT_MUTATIONS.includes(mutation)
    if (isClientMutation) cleanups.push(applyMutation(mutation, () => (hasMutationRun = true)))

    // Each worker has its own key, so the model server can distinguish a resumed worker's last request from a repeat.
    const lateUntil = new Map<string, number>()
    const modelRandom = createRandom(`${seed}/model`)
    const t = await setUp((request) => {
      const parsedRequest = readRequest(request)
      const [scenarioId] = parsedRequest.title.split('/')
      const run = runs.get(getForkId(scenarioId)) ?? runs.get(scenarioId)!
      const late = Date.now() < (lateUntil.get(request.headers.authorization) ?? 0)
      if (!run.requests.some(({ title, turn }) => title === parsedRequest.title && turn === parsedRequest.turn))
        run.lastProgressAt = Date.now()
      const number = run.requests.push({ ...parsedRequest, at: Date.now(), late }) - 1
      t.model.requests.length = 0
      if (isFaulty() && modelRandom.chance(0.05)) {
        const fault = modelRandom.pick(Object.keys(MODEL_FAULTS))
        countFault(fault)
        return MODEL_FAULTS[fault]
      }
      return { delayMs: modelRandom.between(0, 150), ...buildReply(parsedRequest, number, run.scenario) }
    })
    const client = t.createClient()
    const raw = await t.createRawClient()

    const effectLog = new EffectLog(join(t.directory, 'ledger'))

    const allWorkers: any[] = []
    async function startWorker(slot: number) {
      const key = `${API_KEY}-${allWorkers.length}-${randomUUID()}`
      const team = { agent: { idleTimeoutMs: 1500, maxModelAttempts: 20 } }
      const temporal = { ...t.fleet, address: networks[slot].address }
      const overrides = { temporal, defaultApiKey: key, maxHistoryEvents: 60, heartbeatTimeoutMs: HEARTBEAT_TIMEOUT_MS }
      const teams = { strictPolicy: STRICT_POLICY, hasTeamScenario: true, hasFallback: true }
      const start = () =>
        t.startWorker({ team, overrides, mutation: isClientMutation ? undefined : mutation, ...teams })
      // A mutation with no target makes the worker exit, which a retry would only hide.
      const worker = { ...(await (mutation ? start() : retryOnError(start))), key }
      allWorkers.push(worker)
      return worker
    }
    const networks = await Promise.all(
      range(2).map((slot) =>
        startFaultyNetwork(t.fleet.address, {
          seed: `${seed}/network/${slot}`,
          isFaulty,
          onFault: countFault,
          onStaleHeartbeat(taskToken, at) {
            for (const run of runs.values())
              if (!run.result && taskToken.includes(run.runId)) run.staleHeartbeatTimes.push(at)
          },
        }),
      ),
    )
    cleanups.push(...networks.map(({ close }) => close))
    const workers = await Promise.all(range(2).map(startWorker))

    const freezes: { pid: number; from: number; to: number }[] = []
    const listEffects = (runId: string) =>
      effectLog.readEntries().flatMap((line) => {
        if (line.runId !== runId) return []
        const late = freezes.some(({ pid, from, to }) => pid === line.pid && from <= line.at && line.at <= to)
        return { ...line, late }
      })

    function addEvidence(runId: string, scenario: Scenario, parent?: Evidence): Evidence {
      const notes = { requests: [], effects: [], decisions: [], sent: [], pauses: [], staleHeartbeatTimes: [] }
      const run = { runId, scenario, parent, ...notes, lastProgressAt: Date.now(), wasReset: false, secret: API_KEY }
      runs.set(runId, run)
      return run
    }

    async function runScenario(scenario: Scenario) {
      const { runId, team, tasks, requireApproval } = scenario
      const run = addEvidence(runId, scenario)
      const handle = await retryOnError(() => client.startTasks(team, tasks, { runId, requireApproval }))
      await driveRun(run, handle)
      if (run.wasStopped && run.result?.success === false) await forkRun(run, handle)
    }

    /**
     * Forks without `redoEffects`. If that is rejected, supplies an output for each task with effects and forks again.
     */
    async function forkRun(parent: Evidence, handle) {
      const run = addEvidence(getForkId(parent.runId), parent.scenario, parent)
      const tryFork = (tasks = {}) =>
        retryOnError(() =>
          handle.fork({ runId: run.runId, edits: { tasks } }).catch((error) => {
            if (error.code !== 'FORK_REDOES_EFFECTS') throw error
            forks.refused++
          }),
        )
      let fork = await tryFork()
      if (!fork) {
        const { effects, rerun } = await retryOnError<any>(() => handle.previewFork())
        const taskIds = rerun.filter((id) => effects.some(({ task }) => task === id))
        fork = await tryFork(Object.fromEntries(taskIds.map((id) => [id, { output: 'Done by hand.' }])))
      }
      if (!fork) return void runs.delete(run.runId)
      forks.started++
      await driveRun(run, fork)
    }

    async function driveRun(run: Evidence, handle) {
      const { runId } = run
      open.add(runId)
      for (;;) {
        if (hasExpectedViolation()) return
        const status = await retryOnError(() => handle.status())
        // A reset in progress removes the run from `open`, and may make it run again.
        if (!['running', 'suspended'].includes(status.state) && open.delete(runId)) {
          if (!['running', 'suspended'].includes((await retryOnError(() => handle.status())).state)) break
          open.add(runId)
        }
        if (faultsEndedAt && Date.now() > Math.max(faultsEndedAt, run.lastProgressAt) + SETTLE_MS)
          return void violations.push(...findViolations({ ...run, effects: listEffects(runId), status }))
        if (!run.parent) await steerRun(run, handle, status).catch(() => undefined)
        await reviewApprovals(run, handle, (decision) =>
          raw.workflow.getHandle(runId).signal('approval', decision),
        ).catch(() => undefined)
        await sleep(250)
      }
      run.result = await retryOnError(() => handle.result())
      run.effects = listEffects(runId)
      if (expectedViolation) violations.push(...findViolations(run))
    }

    const random = createRandom(`${seed}/faults`)

    /** Applies `fault` to a run that is beginning a side effect, or else to a random one. */
    async function injectRunFault(fault: (run: Evidence) => Promise<unknown>) {
      // The first run of each scenario is exempt, so that a short chaos test completes each scenario.
      const exemptIds = range(scenarios.length).map((index) => `${seed}-${index}`)
      const isEligible = (runId: string) =>
        open.has(runId) && !runs.get(runId)!.wasStopped && !exemptIds.includes(runId)
      const effect = await effectLog.waitForEffect(({ runId }) => isEligible(runId), EFFECT_TIMEOUT_MS)
      const runId = effect?.runId ?? random.pick([...open].filter(isEligible))
      if (!open.delete(runId)) throw new Error('No run is open')
      await fault(runs.get(runId)!).finally(() => open.add(runId))
    }

    async function resetRun(run: Evidence) {
      const { events } = await raw.workflow.getHandle(run.runId).fetchHistory()
      const points = events!.filter((event) => event.workflowTaskCompletedEventAttributes)
      const workflowTaskFinishEventId = random.pick(points).eventId
      run.wasReset = true
      const request = { namespace: 'default', workflowExecution: { workflowId: run.runId }, workflowTaskFinishEventId }
      await raw.workflowService.resetWorkflowExecution({ ...request, reason: 'campaign', requestId: randomUUID() })
    }

    function stopRun(run: Evidence, method: 'terminate' | 'cancel') {
      run.wasStopped = true
      return raw.workflow.getHandle(run.runId)[method]()
    }

    const inject: Record<Fault, (slot: number) => Promise<unknown>> = {
      async 'kill worker'(slot) {
        await workers[slot].kill()
        workers[slot] = await startWorker(slot)
      },
      async 'kill worker, then deliver stale heartbeats'(slot) {
        const held = networks[slot].holdHeartbeats()
        const isExposed = ({ pid, runId }) => pid === workers[slot].child.pid && held.wouldEraseIntent(runId)
        await effectLog.waitForEffect(isExposed, EFFECT_TIMEOUT_MS)
        await workers[slot].kill()
        held.release()
        workers[slot] = await startWorker(slot)
      },
      async 'stop worker'(slot) {
        await workers[slot].kill('SIGTERM')
        workers[slot] = await startWorker(slot)
      },
      async 'freeze worker'(slot) {
        const { child, key } = workers[slot]
        lateUntil.set(`Bearer ${key}`, Infinity)
        const from = Date.now()
        child.kill('SIGSTOP')
        await sleep(random.between(300, 4000))
        child.kill('SIGCONT')
        lateUntil.set(`Bearer ${key}`, Date.now() + 2000)
        freezes.push({ pid: child.pid!, from, to: Date.now() + 2000 })
      },
      async 'kill server'() {
        process.kill(JSON.parse(readFileSync(join(dataDir, 'last-server.json'), 'utf8')).pid, 'SIGKILL')
        await sleep(500)
        await retryOnError(() => raw.workflowService.getSystemInfo({}))
        await sleep(1500)
      },
      'reset run': () => injectRunFault(resetRun),
      'terminate run': () => injectRunFault((run) => stopRun(run, 'terminate')),
      'cancel run': () => injectRunFault((run) => stopRun(run, 'cancel')),
      'reset and cancel run': () => injectRunFault((run) => resetRun(run).then(() => stopRun(run, 'cancel'))),
    }

    let started = 0
    const runLoops = range(RUN_CONCURRENCY).map(async () => {
      while (!faultsEndedAt && !hasExpectedViolation())
        await runScenario(scenarios[started % scenarios.length](`${seed}-${started++}`))
    })
    let faultCount = 0
    let runFault: { kind: Fault; ended: Promise<unknown> } | undefined
    const recordFault = (kind: Fault) => countFault(kind) && faultCount++
    while (faultCount < faults && !hasExpectedViolation()) {
      // Each kind is injected once before random selection starts, so that a short chaos test covers them all.
      const kind = kinds.find((each) => !injected[each] && each !== runFault?.kind) ?? random.pick(kinds)
      const isRunFault = RUN_FAULTS.some((each) => each === kind)
      if (isRunFault) await runFault?.ended
      await sleep(random.between(100, 600))
      const injection = inject[kind](random.between(0, 1)).then(() => recordFault(kind))
      // A run fault can lose a race with continue-as-new or an outage. Only faults that took effect are counted.
      if (isRunFault) runFault = { kind, ended: injection.catch(() => undefined) }
      else await injection
    }
    await runFault?.ended
    faultsEndedAt = Date.now()
    await Promise.all(runLoops)

    hasMutationRun ||= allWorkers.some((worker) => worker.log().includes(`Mutation ran: ${mutation}`))
    if (mutation && !hasMutationRun) throw new Error(`The mutation "${mutation}" never changed the engine's behaviour`)

    let continueAsNewCount = 0
    for (const [runId, run] of expectedViolation ? [] : runs) {
      if (!run.result) continue
      // Read again, because a previously frozen worker may have had an effect after the run ended.
      run.effects = listEffects(runId)
      const handle = client.getRun(runId)
      const exported = await handle.history()
      continueAsNewCount += exported.executions.length - 1
      const runViolations = findViolations({ ...run, exported, verification: await verifyRun(exported) })
      if (runViolations.length > 0)
        violations.push(...runViolations, `${runId}: its record is in ${saveEvidence(run, exported)}`)
    }
    if (allWorkers.some((worker) => worker.log().includes(API_KEY))) violations.push("[6] the key is in a worker's log")

    const all = [...runs.values()]
    const decisions = all.flatMap((run) => run.decisions)
    const uncertain = decisions.filter(({ request }) => request.scope === 'uncertain_effect').length
    const modelCalls = all.reduce((sum, run) => sum + run.requests.length, 0)
    return {
      violations,
      injected: Object.fromEntries(Object.entries(injected).sort()),
      forks,
      runs: runs.size,
      modelCalls,
      toolRuns: effectLog.readEntries().filter(({ tool }) => !['notify', 'tally', 'census'].includes(tool)).length,
      decisions: decisions.length,
      uncertain,
      edits: decisions.filter(({ edit }) => edit).length,
      expired: all.flatMap((run) => run.result?.approvalDecisions ?? []).filter(({ expired }) => expired).length,
      continueAsNewCount: continueAsNewCount,
      teamActivity: countTeamActivity(all),
    }
  }
}

const getForkId = (runId: string) => `${runId}-fork`

/**
 * Saves a run's evidence, because the server's data is deleted after the test and the timing may not be reproducible.
 */
function saveEvidence({ requests, effects, decisions, sent, pauses }: Evidence, exported: unknown): string {
  const directory = mkdtempSync(join(tmpdir(), 'fermata-violation-'))
  writeFileSync(join(directory, 'run.json'), JSON.stringify(exported))
  writeFileSync(join(directory, 'evidence.json'), JSON.stringify({ requests, effects, decisions, sent, pauses }))
  return directory
}

/** Counts the observed uses of each team feature. */
function countTeamActivity(runs: Evidence[]) {
  const countDistinct = (of: (run: Evidence) => unknown[]) => runs.reduce((sum, run) => sum + new Set(of(run)).size, 0)
  const countTitles = (pattern: RegExp) =>
    countDistinct(({ requests }) => requests.map(({ title }) => title).filter((title) => pattern.test(title)))
  return {
    mail: countDistinct(({ requests }) => requests.flatMap(({ mail }) => mail)),
    publicationsAndWrites: countDistinct(({ effects }) =>
      effects.flatMap(({ tool, id }) => (tool === 'tally' ? id : [])),
    ),
    children: countTitles(/child-\d$/),
    judges: countTitles(/judge$/),
    revisions: countTitles(/\+again$/),
    fallbacks: countTitles(new RegExp(`\\${FALLBACK_SUFFIX}$`)),
    patches: countDistinct(({ result }) => result?.planRevisions ?? []),
    sentFromOutside: countDistinct(({ sent }) => sent.filter(({ acceptedAt }) => acceptedAt)),
    pauses: countDistinct(({ pauses }) => pauses.filter(({ idleAt }) => idleAt)),
  }
}

/** Retries `attempt`, because the injected outages also affect the harness's own calls. */
async function retryOnError<T>(attempt: () => Promise<T>): Promise<T> {
  for (let retriesLeft = 40; ; retriesLeft--) {
    try {
      return await attempt()
    } catch (error) {
      if (retriesLeft === 0) throw error
      await sleep(500)
    }
  }
}
