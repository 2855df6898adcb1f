import { DEFAULT_TASK_QUEUE } from '../common/protocol/run-input.ts'
import { FermataError } from '../common/util/errors.ts'
import { TemporalConnection } from '../history/connection/temporal-connection.ts'
import { resolveTarget } from '../history/connection/temporal-options.ts'
import { loadHostWorkerModule } from '../platform/native-runtime.ts'
import type { FermataOptions, TeamConfig } from './config/config.ts'
import { createHostDataConverter } from './host-converter.ts'
import type { Listeners } from './listeners.ts'
import { Registry } from './registry.ts'
import { RunningActivities } from './running-activities.ts'
import { onShutdownSignal } from './shutdown-signals.ts'
import { startSweeping } from './sweep-chunks.ts'
import { TemporalWorker } from './temporal-worker.ts'
import { connectWorkerParts, type WorkerParts } from './worker-parts.ts'

export interface WorkerConfig extends Omit<FermataOptions, keyof Listeners> {
  teams: TeamConfig[]
}

export interface FermataWorker extends AsyncDisposable {
  readonly taskQueue: string
  /** Resolves when the worker has stopped, after `close()`, SIGINT or SIGTERM. Rejects if the worker fails. */
  run(): Promise<void>
  /** Waits up to `shutdownTimeoutMs` for in-flight side effects, reports each task's steps, and disconnects. */
  close(): Promise<void>
}

/** Starts a worker that executes the runs of `config.teams` on its task queue. Multiple workers can share a queue. */
export async function createWorker(config: WorkerConfig): Promise<FermataWorker> {
  const { registry, connection } = await connectRegistry(config)
  const taskQueue = connection.target.taskQueue ?? DEFAULT_TASK_QUEUE
  const worker = await TemporalWorker.start(connection, registry, taskQueue).catch(closeOnError(connection))
  const close = (): Promise<void> => worker.drain().then(() => stopped)
  const stopListening = onShutdownSignal(async () => ((await worker.drain()) === 'stopped' ? 'stay' : 'exit'))
  const stopped = worker.stopped
    .then(() => undefined)
    .finally(() => {
      stopListening()
      return connection.close()
    })
  return { taskQueue, run: () => stopped, close, [Symbol.asyncDispose]: close }
}

/**
 * For a Temporal worker of your own: spread `options` into `Worker.create`, and export `teamRun` and `fermataObserver`
 * from `fermata-agents/workflows` in your workflows file. Call `close` after your worker has stopped.
 */
export async function createWorkerParts(
  config: WorkerConfig,
): Promise<{ options: WorkerParts; close(): Promise<void> } & AsyncDisposable> {
  const { registry, connection } = await connectRegistry(config)
  const options = await connectWorkerParts(connection, registry, {
    workerModule: loadHostWorkerModule(),
    dataConverter: createHostDataConverter(connection),
    running: new RunningActivities(config.shutdownTimeoutMs),
  }).catch(closeOnError(connection))
  const stopSweeping = startSweeping(connection)
  const release = registry.open()
  const close = async (): Promise<void> => {
    await Promise.all([options.connection.close(), release(), stopSweeping()]).finally(() => connection.close())
  }
  return { options, close, [Symbol.asyncDispose]: close }
}

function closeOnError(connection: TemporalConnection): (error: unknown) => Promise<never> {
  return async (error) => {
    await connection.close()
    throw error
  }
}

async function connectRegistry({
  teams,
  ...options
}: WorkerConfig): Promise<{ registry: Registry; connection: TemporalConnection }> {
  if (!Array.isArray(teams) || teams.length === 0) {
    throw new FermataError('INVALID_CONFIG', 'A worker needs `teams`: an array of at least one { name, agents }.')
  }
  const registry = new Registry(options, true)
  for (const team of teams) registry.addTeam(team)
  return { registry, connection: await TemporalConnection.connect(resolveTarget(options.temporal)) }
}
