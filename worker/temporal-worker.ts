import { Client } from '@temporalio/client'
import type { DataConverter, Logger } from '@temporalio/common'
import type { Worker } from '@temporalio/worker'
import { createActivities } from '../activities/create-activities.ts'
import { getTaskQueue } from '../client/status/worker-liveness.ts'
import { PRIVATE_QUEUE_PREFIX } from '../common/protocol/run-input.ts'
import { FermataError, getErrorMessage } from '../common/util/errors.ts'
import type { Description, TemporalConnection } from '../history/connection/temporal-connection.ts'
import { createCodec } from '../history/encryption/codec.ts'
import { TemporalHistoryReader } from '../history/reader/temporal-history-reader.ts'
import { getWorkflowBundle, loadWorkerModule } from '../platform/native-runtime.ts'
import { waitWithTimeout } from '../platform/timeouts.ts'
import { ObserverJobTracker } from './observer/job-tracker.ts'
import { isObserved } from './observer/jobs.ts'
import type { Registry } from './registry.ts'
import { RunningActivities } from './running-activities.ts'
import { startSweeping } from './sweep-chunks.ts'
import { connectWorkerParts, type WorkerParts } from './worker-parts.ts'

/** Time for aborted activities to report their steps, after the shutdown timeout. */
const REPORT_TIMEOUT_MS = 3000
/** The report timeout for a failed worker, whose activities have already returned. */
const FAILED_REPORT_TIMEOUT_MS = 1000
/** Timeout for ending shells and backend sessions. */
const RELEASE_TIMEOUT_MS = 15_000

/** A Temporal worker for one task queue, with its native connection. */
export class TemporalWorker {
  private readonly connection: TemporalConnection
  private readonly parts: WorkerParts
  private readonly worker: Worker
  private readonly running: RunningActivities
  private readonly backlog: ObserverJobTracker | undefined
  /** Starts runs eagerly on this worker, bypassing the task queue. */
  readonly localClient: Client
  /**
   * Rejects with `WORKER_FAILED` if the worker fails. After `abandoned`, the native worker has not stopped and can keep
   * the process alive.
   */
  readonly stopped: Promise<'stopped' | 'abandoned'>
  /** Like `stopped`, before the cleanup. */
  private readonly finished: TemporalWorker['stopped']
  private readonly abandonment = Promise.withResolvers<'abandoned'>()
  private readonly stopSweeping: () => Promise<void>
  /** The calls of `pollTaskQueueDuring` in progress, whose workers hold the connection open. */
  private readonly secondaryPolls = new Set<Promise<void>>()
  private readonly closing = new AbortController()
  private draining?: Promise<void>

  private constructor(
    connection: TemporalConnection,
    parts: WorkerParts,
    worker: Worker,
    running: RunningActivities,
    backlog: ObserverJobTracker | undefined,
    release: () => Promise<void>,
  ) {
    this.connection = connection
    this.parts = parts
    this.worker = worker
    this.running = running
    this.backlog = backlog
    const { connection: nativeConnection, namespace, workerDeploymentOptions } = parts
    const { taskQueue } = worker.options
    this.localClient = new Client({ connection: nativeConnection, namespace, dataConverter: connection.dataConverter })
    this.stopSweeping = startSweeping(connection)
    // The server may route none of a queue's runs to a versioned worker.
    if (!workerDeploymentOptions?.useWorkerVersioning) connection.localTaskQueues.add(taskQueue)

    const finished = worker.run().finally(() => this.closeConnection())
    const failed = waitForFailure(worker, finished).then(async (error) => {
      running.abortAfter(running.shutdownTimeoutMs)
      await waitWithTimeout(running.waitUntilIdle(), running.shutdownTimeoutMs + REPORT_TIMEOUT_MS)
      await waitWithTimeout(Promise.allSettled([finished]), FAILED_REPORT_TIMEOUT_MS)
      throw error
    })
    const succeeded = finished.then(
      () => 'stopped' as const,
      () => failed,
    )
    this.finished = Promise.race([succeeded, failed, this.abandonment.promise])
    this.stopped = this.finished.finally(async () => {
      connection.localTaskQueues.delete(taskQueue)
      await Promise.all([waitWithTimeout(release(), RELEASE_TIMEOUT_MS), this.stopSweeping()])
    })
  }

  static async start(connection: TemporalConnection, registry: Registry, taskQueue: string): Promise<TemporalWorker> {
    const backlog = isObserved(registry.options) ? new ObserverJobTracker(connection) : undefined
    const running = new RunningActivities(registry.options.shutdownTimeoutMs)
    const workerModule = loadWorkerModule()
    const dataConverter = buildDataConverter(connection)
    const parts = await connectWorkerParts(connection, registry, { workerModule, dataConverter, running, backlog })
    try {
      const worker = await workerModule.Worker.create({ ...parts, taskQueue, workflowBundle: getWorkflowBundle() })
      return new TemporalWorker(connection, parts, worker, running, backlog, registry.open())
    } catch (error) {
      await parts.connection.close()
      throw error
    }
  }

  /**
   * Waits for the tracing and scoring of ended runs and for in-flight side effects, then reports each task's steps.
   * Activities still running at `shutdownTimeoutMs` are aborted.
   */
  drain(): TemporalWorker['stopped'] {
    this.draining ??= this.shutDown()
    return this.stopped
  }

  /**
   * Polls the task queue in `description` for workflow tasks while `work` runs. It does not poll for activities, so
   * other runs on that queue incur no cost and never call this process's functions.
   */
  async pollTaskQueueDuring(description: Description, work: (signal: AbortSignal) => Promise<void>): Promise<void> {
    if (this.closing.signal.aborted) return
    const poll = this.runSecondaryWorker(description, work)
    this.secondaryPolls.add(poll)
    await poll.finally(() => this.secondaryPolls.delete(poll))
  }

  private async runSecondaryWorker(
    description: Description,
    work: (signal: AbortSignal) => Promise<void>,
  ): Promise<void> {
    const { connection, parts } = this
    const taskQueue = getTaskQueue(description)
    // A versioned poller adds the queue to its deployment version, and gets no task of an unversioned queue.
    const isVersioned =
      !taskQueue.startsWith(PRIVATE_QUEUE_PREFIX) && description.workflowExecutionInfo?.versioningInfo?.behavior
    const worker = await loadWorkerModule().Worker.create({
      connection: parts.connection,
      namespace: parts.namespace,
      taskQueue,
      dataConverter: parts.dataConverter,
      workflowBundle: getWorkflowBundle(),
      activities: createActivities(() => undefined, new TemporalHistoryReader(connection), connection.localStreams),
      enableNonLocalActivities: false,
      maxEagerActivityReservationsPerWorkflowTask: 0,
      stickyQueueScheduleToStartTimeout: 1000,
      workerDeploymentOptions: isVersioned ? parts.workerDeploymentOptions : undefined,
    })
    const cancellation = new AbortController()
    const signal = AbortSignal.any([cancellation.signal, this.closing.signal])
    const finished = worker.runUntil(() => work(signal).then(undefined, (error) => ({ error })))
    const failed = waitForFailure(worker, finished).then((error) => ({ error }))
    const outcome = await Promise.race([finished.catch(() => failed), failed]).finally(() => cancellation.abort())
    if (outcome) throw outcome.error
  }

  private async closeConnection(): Promise<void> {
    this.closing.abort()
    await Promise.allSettled(this.secondaryPolls)
    await this.parts.connection.close()
  }

  private async shutDown(): Promise<void> {
    const { worker, running, backlog } = this
    const deadline = performance.now() + running.shutdownTimeoutMs
    if (backlog && worker.getState() === 'RUNNING')
      await waitWithTimeout(backlog.waitForJobs(), running.shutdownTimeoutMs)
    if (worker.getState() === 'RUNNING') worker.shutdown()
    void this.stopSweeping()
    const remainingMs = Math.max(0, deadline - performance.now())
    running.abortAfter(remainingMs)
    const timer = setTimeout(() => {
      process.emitWarning(
        `Fermata's worker did not stop within shutdownTimeoutMs (${running.shutdownTimeoutMs}). Its runs continue on the next worker, as after a crash.`,
      )
      this.abandonment.resolve('abandoned')
    }, remainingMs + REPORT_TIMEOUT_MS)
    await Promise.allSettled([this.finished])
    clearTimeout(timer)
  }
}

/** Installs the codec even if `keys` is empty. Otherwise the SDK would fail an encrypted run for invalid input. */
function buildDataConverter({ dataConverter, target: { keys } }: TemporalConnection): DataConverter {
  return { ...dataConverter, payloadCodecs: [createCodec(keys)] }
}

/**
 * After the native worker has rejected a completion, `finished` never settles, because the shutdown waits for that
 * completion. The SDK shows this only on protected members, which its exact version in package.json makes safe to read.
 */
function waitForFailure(worker: Worker, finished: Promise<unknown>): Promise<FermataError> {
  const { promise, resolve } = Promise.withResolvers<unknown>()
  finished.catch(resolve)
  Reflect.get(worker, 'unexpectedErrorSubject').subscribe({ error: resolve })
  // After other failures, the SDK logs the cause, and an error in its cleanup replaces that in `finished`.
  const logger: Logger = Reflect.get(worker, 'logger')
  const logError = logger.error.bind(logger)
  logger.error = (message, meta) => {
    if (message === 'Worker failed') resolve(meta?.error)
    logError(message, meta)
  }
  return promise.then(
    (cause) =>
      new FermataError(
        'WORKER_FAILED',
        `The worker on task queue "${worker.options.taskQueue}" has failed: ${getErrorMessage(cause)}. Restart this process. No run is cancelled.`,
        { kind: 'framework' },
      ),
  )
}
