import { ApplicationFailure, Context } from '@temporalio/activity'
import pLimit from 'p-limit'
import { getObserverId, type Observed, type ObserverActivities } from '../../common/protocol/observer.ts'
import { getErrorMessage } from '../../common/util/errors.ts'
import { ignoreNotFound, type TemporalConnection } from '../../history/connection/temporal-connection.ts'
import { RunReader } from '../../history/reader/run-reader.ts'
import { redactMessage } from '../../history/views/spans/span.ts'
import type { Job } from './job.ts'

/** Per-job limits, so that a hung job cannot occupy the activity slots of runs. Excess attempts wait on the server. */
const MAX_CONCURRENT_ATTEMPTS = 16
const MAX_QUEUED_ATTEMPTS = 84

export function createObserverActivities(connection: TemporalConnection, jobs: Job[]): ObserverActivities {
  const queues = new Map(jobs.map((job) => [job.name, { job, limit: pLimit(MAX_CONCURRENT_ATTEMPTS) }]))
  return {
    fermataFindJobs: async (observed) => ((await isLastObserver(connection, observed)) ? [...queues.keys()] : []),
    async fermataDoJob({ runId, job }) {
      const queue = queues.get(job)
      if (!queue) throw createRetryableFailure(`This worker has no job "${job}".`)
      if (queue.limit.pendingCount >= MAX_QUEUED_ATTEMPTS)
        throw createRetryableFailure(`This worker is busy with "${job}".`)
      const context = Context.current()
      const timer = setInterval(() => context.heartbeat(), (context.info.heartbeatTimeoutMs ?? 0) / 5)
      await queue.limit(() => runJobAttempt(connection, queue.job, runId, context)).finally(() => clearInterval(timer))
    },
  }
}

/** Each execution in a chain starts an observer, unless it is terminated first. The last observer runs the jobs. */
async function isLastObserver(connection: TemporalConnection, observed: Observed): Promise<boolean> {
  const getGenerationId = (generation: number): string => getObserverId({ ...observed, generation })
  // Describe the run before the next observer: a closed run starts no more observers.
  const run = (await connection.describe(observed.runId).catch(ignoreNotFound))?.workflowExecutionInfo
  if (!run || (await connection.describe(getGenerationId(observed.generation + 1)).catch(ignoreNotFound))) return false
  if (!run.closeTime) throw createRetryableFailure('The run has not ended yet.')

  // A restored run may have left earlier observers on a task queue that has no worker.
  for (let generation = 0; generation < observed.generation; generation++) {
    const earlier = connection.client.workflow.getHandle(getGenerationId(generation))
    await connection
      .call(earlier.workflowId, () => earlier.terminate('Replaced by a later observer'))
      .catch(ignoreNotFound)
  }
  return true
}

async function runJobAttempt(connection: TemporalConnection, job: Job, runId: string, context: Context): Promise<void> {
  const signal = context.cancellationSignal
  const runJob = async (): Promise<void> => {
    signal.throwIfAborted()
    const reader = new RunReader(connection, runId)
    const projection = await reader.sync().catch(ignoreNotFound)
    if (!projection) return
    if (!projection.end) throw createRetryableFailure('The run has been reset, and has not ended again.')
    await job.run({
      source: { projection, payloadStore: connection.payloadStore, signalled: reader.signalled },
      connection,
      signal,
    })
  }
  try {
    await Promise.race([runJob(), context.cancelled])
  } catch (error) {
    if (signal.aborted) throw error
    // The failure is recorded in workflow history, and an exporter's error may contain its credentials.
    const message = redactMessage(getErrorMessage(error))
    if (context.info.attempt === 1) process.emitWarning(`The ${job.name} failed for "${runId}": ${message}`)
    throw ApplicationFailure.create({
      message,
      nonRetryable: error instanceof ApplicationFailure && error.nonRetryable === true,
    })
  }
}

function createRetryableFailure(message: string): ApplicationFailure {
  return ApplicationFailure.create({ message, category: 'BENIGN' })
}
