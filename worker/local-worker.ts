import { randomUUID } from 'node:crypto'
import { endBackendSessions } from '../activities/agent/drivers/external/idle-sessions.ts'
import type { Team as BuiltTeam } from '../activities/team.ts'
import { createAbortableHandle } from '../client/abortable-handle.ts'
import type { LocalRunner } from '../client/run-client.ts'
import type { BuildResult, RunHandle } from '../client/run-handle.ts'
import {
  buildRunRequest,
  type RunOptions,
  type RunSpec,
  startRun,
  type TeamRunOptions,
} from '../client/runs/start-run.ts'
import type { ScheduledRun } from '../client/schedules/schedules.ts'
import { getTaskQueue } from '../client/status/worker-liveness.ts'
import { assertStartable } from '../common/policy/check-start.ts'
import { PRIVATE_QUEUE_PREFIX } from '../common/protocol/run-input.ts'
import { FermataError } from '../common/util/errors.ts'
import { isRecord } from '../common/util/fields.ts'
import { formatNames } from '../common/util/text.ts'
import { LazyConnection } from '../history/connection/lazy-connection.ts'
import { TemporalConnection } from '../history/connection/temporal-connection.ts'
import { resolveTarget } from '../history/connection/temporal-options.ts'
import { RunReader } from '../history/reader/run-reader.ts'
import type { AgentRunResult, TeamRunResult } from '../history/views/results.ts'
import { buildAgentRunResult, buildTeamResult } from '../history/views/run-views.ts'
import type { AgentConfig, FermataOptions, TeamConfig } from './config/config.ts'
import { type Overrides, replaceMembersWithNames, splitOverrides } from './config/overrides.ts'
import { DEFAULT_DATA_DIR } from './embedded-server/data-directory.ts'
import { type EmbeddedServer, joinEmbeddedServer } from './embedded-server/join-server.ts'
import { createListener } from './listeners.ts'
import { RunMigrator } from './migrate-run.ts'
import { Registry } from './registry.ts'
import { onShutdownSignal } from './shutdown-signals.ts'
import { TemporalWorker } from './temporal-worker.ts'

/** What a run executes: a registered team, or one agent. */
type RunTarget = TeamConfig | AgentConfig

export interface RestoreOptions extends Overrides {
  runId: string
  /** Cancels the run. */
  abortSignal?: AbortSignal
}

/** The worker of a `Fermata`: its registry of teams, its Temporal worker and, with no address, the embedded server. */
export class LocalWorker implements LocalRunner<TeamConfig, Overrides, string | AgentConfig> {
  readonly connection = new LazyConnection(() => this.connect())
  readonly registry: Registry
  private readonly options: FermataOptions
  /** Without `temporal.taskQueue`, this is a private queue that only this instance polls. */
  private readonly taskQueue: string
  private migrator?: RunMigrator
  private embeddedServer?: EmbeddedServer
  private worker?: Promise<TemporalWorker>
  private removeSignalHandler?: () => void
  private closing?: Promise<void>

  constructor(options: FermataOptions) {
    this.options = options
    this.registry = new Registry(options)
    if (options.workerDeploymentOptions?.useWorkerVersioning && options.temporal?.taskQueue === undefined) {
      throw new FermataError(
        'INVALID_CONFIG',
        'useWorkerVersioning needs temporal.taskQueue. Each private queue would count toward the limit of task queues in the deployment version.',
      )
    }
    this.taskQueue = options.temporal?.taskQueue ?? `${PRIVATE_QUEUE_PREFIX}${randomUUID()}`
  }

  async startTeamRun<Result>(
    team: TeamConfig,
    spec: RunSpec<string | AgentConfig>,
    options: (RunOptions & Overrides) | undefined,
    buildResult: BuildResult<Result>,
  ): Promise<RunHandle<Result>> {
    return this.startRun(this.getRegisteredTeam(team), spec, options, buildResult)
  }

  /** Starts a run, or joins the one with the same `runId`, and binds its team in the registry until it ends. */
  async startRun<Result>(
    target: RunTarget,
    spec: RunSpec<string | AgentConfig>,
    options: (RunOptions & Overrides) | undefined,
    buildResult: BuildResult<Result>,
  ): Promise<RunHandle<Result>> {
    const [overrides, runOptions] = splitOverrides(options ?? {})
    if (spec.fixedPlan && overrides.recovery?.mode === 'repairable')
      throw new FermataError(
        'INVALID_INPUT',
        'A stored plan is fixed, so recovery.mode cannot be "repairable". Pass its tasks to runTasks.',
      )
    const config = 'agents' in target ? target : { name: '', agents: [target] }
    const namedSpec = replaceMembersWithNames(spec, config, overrides)
    const team = this.buildTeam(target, overrides)
    const stream = this.options.onAgentStream && true
    const request = buildRunRequest({ stream, ...namedSpec, team: team.name }, runOptions)
    const { runId, input } = request
    assertStartable(input, team.manifest)
    const [connection, worker] = await Promise.all([this.connection.get(), this.getWorker()])
    const unbind = this.registry.bind(runId, team)
    const { reader, joined } = await startRun(connection, request, this.taskQueue, worker.localClient).catch(
      (error) => {
        unbind()
        throw error
      },
    )
    const migrator = this.getMigrator(connection, worker)
    const joinedQueue = joined ? getTaskQueue(reader.description) : undefined
    const handle = createAbortableHandle(connection, request, {
      connect: this.connection.get,
      buildResult,
      reader,
      onEnd: () => releaseRun(runId, unbind),
      onEvent: createListener(this.options, runId),
      startFork: this.createForkStarter(target, overrides, buildResult),
      // A run that this process joined on a named task queue stays with that queue's workers.
      reclaim: async (taskQueue) =>
        (taskQueue !== joinedQueue || taskQueue.startsWith(PRIVATE_QUEUE_PREFIX)) && migrator.reclaim(runId, taskQueue),
    })
    if (joined) await migrator.migrateIfOrphaned(reader)
    return handle
  }

  async startFork(spec: RunSpec, options: RunOptions, teamName: string): Promise<RunHandle> {
    const team = this.registry.getTeamConfig(teamName)
    if (team) return this.createForkStarter(team, {}, buildTeamResult)(spec, options)
    throw new FermataError(
      'UNKNOWN_TEAM',
      `This run belongs to "${teamName}", which is not registered on this Fermata. Call createTeam first, or fork the handle that started the run.`,
    )
  }

  /** Migrates the run `options.runId` to this worker's task queue. */
  async restoreRun(
    target: RunTarget,
    options: RestoreOptions,
  ): Promise<RunHandle<TeamRunResult | AgentRunResult<unknown>>> {
    const { runId } = options
    const [overrides] = splitOverrides(options)
    const isTeam = isRecord(target) && 'agents' in target
    const team = this.buildTeam(isTeam ? this.getRegisteredTeam(target) : target, overrides)
    const connection = await this.connection.get()
    const reader = new RunReader(connection, runId)
    const recordedName = (await reader.sync()).input?.team ?? team.name
    if (recordedName !== team.name) {
      throw new FermataError(
        'WRONG_TEAM',
        `The run "${runId}" belongs to "${recordedName}", not "${team.name}". Pass that team or agent to restore.`,
      )
    }
    const migrator = this.getMigrator(connection, await this.getWorker())
    const unbind = this.registry.bind(runId, team)
    const handle = createAbortableHandle<TeamRunResult | AgentRunResult<unknown>>(connection, options, {
      connect: this.connection.get,
      buildResult: isTeam ? buildTeamResult : buildAgentRunResult,
      reader,
      onEnd: () => releaseRun(runId, unbind),
      onEvent: createListener(this.options, runId),
      reclaim: (taskQueue) => migrator.reclaim(runId, taskQueue),
    })
    await migrator.migrateRun(reader)
    return handle
  }

  buildScheduledRun(team: TeamConfig, spec: RunSpec, options: TeamRunOptions & Overrides): ScheduledRun {
    const config = this.getRegisteredTeam(team)
    const { taskQueue } = this
    if (taskQueue.startsWith(PRIVATE_QUEUE_PREFIX)) {
      throw new FermataError(
        'INVALID_SCHEDULE',
        'A schedule outlives this process, and this Fermata has a private task queue that no other process polls. Set temporal.taskQueue.',
      )
    }
    const [overrides, runOptions] = splitOverrides(options)
    const namedSpec = replaceMembersWithNames(spec, config, overrides)
    if (Object.keys(overrides).length > 0) {
      throw new FermataError(
        'INVALID_SCHEDULE',
        `A schedule cannot store ${formatNames(Object.keys(overrides))}, which would exist only in this process. Set that on the team, and pass judges by name.`,
      )
    }
    const request = buildRunRequest({ ...namedSpec, team: config.name }, runOptions)
    assertStartable(request.input, this.buildTeam(config, {}).manifest)
    return { request, taskQueue }
  }

  async startPolling(taskQueue: string): Promise<void> {
    if (taskQueue === this.taskQueue) await this.getWorker()
  }

  close(): Promise<void> {
    this.closing ??= this.connection.close(this.drainWorker()).then(() => this.embeddedServer?.leave())
    return this.closing
  }

  private async connect(): Promise<TemporalConnection> {
    const target = resolveTarget(this.options.temporal)
    if (target.connection.address) return TemporalConnection.connect(target)
    if (target.namespace !== 'default') {
      throw new FermataError(
        'INVALID_CONFIG',
        `The namespace "${target.namespace}" needs a Temporal address. The embedded server has only "default".`,
      )
    }
    this.embeddedServer ??= await joinEmbeddedServer({ dataDir: this.options.dataDir ?? DEFAULT_DATA_DIR })
    return TemporalConnection.connect({
      ...target,
      connection: { address: this.embeddedServer.address },
      uiUrl: this.embeddedServer.uiUrl,
    })
  }

  private getRegisteredTeam(team: unknown): TeamConfig {
    const config = isRecord(team) ? this.registry.getTeamConfig(String(team.name)) : undefined
    if (config) return config
    throw new FermataError('UNKNOWN_TEAM', "The first argument must be a team from this Fermata's createTeam().")
  }

  private buildTeam(target: RunTarget, overrides: Overrides): BuiltTeam {
    return 'agents' in target
      ? (this.registry.getTeam(target.name, overrides) as BuiltTeam)
      : this.registry.buildSingleAgentTeam(target, overrides)
  }

  /** A fork may request models that `alternateModels` lacks. They are added, because the caller owns the worker. */
  private createForkStarter<Result>(
    target: RunTarget,
    overrides: Overrides,
    buildResult: BuildResult<Result>,
  ): (spec: RunSpec, options: RunOptions) => Promise<RunHandle<Result>> {
    return (spec, options) => {
      const allowedModels = ('agents' in target && target.alternateModels) || this.options.alternateModels || []
      const newModels = [spec, ...(spec.tasks ?? [])].flatMap(({ model }) =>
        model && !allowedModels.includes(model) ? model : [],
      )
      const extension = newModels.length > 0 && { alternateModels: [...new Set([...allowedModels, ...newModels])] }
      return this.startRun(target, spec, { ...overrides, ...options, ...extension }, buildResult)
    }
  }

  private getMigrator(connection: TemporalConnection, worker: TemporalWorker): RunMigrator {
    this.migrator ??= new RunMigrator(connection, worker, this.taskQueue)
    return this.migrator
  }

  /** Starts the worker lazily, so that a process that only reads runs loads no native code. */
  private getWorker(): Promise<TemporalWorker> {
    this.worker ??= this.startWorker().catch((error) => {
      this.worker = undefined
      throw error
    })
    return this.worker
  }

  private async startWorker(): Promise<TemporalWorker> {
    const worker = await TemporalWorker.start(await this.connection.get(), this.registry, this.taskQueue)
    worker.stopped.catch((error: FermataError) => {
      this.connection.failure = error
      process.emitWarning(error.message)
      this.close().catch(() => undefined)
    })
    this.removeSignalHandler = onShutdownSignal(async ({ appHandlesIt }) => {
      if (!appHandlesIt) await worker.drain()
      return 'exit'
    })
    return worker
  }

  private async drainWorker(): Promise<void> {
    // A worker failure is already reported to pending calls and as a process warning.
    await this.worker?.then((worker) => worker.drain()).catch(() => undefined)
    this.removeSignalHandler?.()
  }
}

/** Also ends the run's backend sessions: cancellation during a permission request leaves the process running. */
function releaseRun(runId: string, unbind: () => void): void {
  unbind()
  void endBackendSessions(runId)
}
