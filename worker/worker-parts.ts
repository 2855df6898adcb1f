import { CompleteAsyncError } from '@temporalio/activity'
import {
  CancelledFailure,
  type DataConverter,
  DefaultFailureConverter,
  defaultPayloadConverter,
  ensureApplicationFailure,
} from '@temporalio/common'
import { isAbortError } from '@temporalio/common/lib/type-helpers'
import type { WorkerOptions } from '@temporalio/worker'
import { createActivities } from '../activities/create-activities.ts'
import type { Activities } from '../common/protocol/activities.ts'
import { parseMissingKeyId } from '../common/protocol/encryption.ts'
import { getErrorMessage } from '../common/util/errors.ts'
import { LIMITS } from '../common/util/limits.ts'
import type { TemporalConnection } from '../history/connection/temporal-connection.ts'
import { isLocalAddress } from '../history/connection/temporal-options.ts'
import { TemporalHistoryReader } from '../history/reader/temporal-history-reader.ts'
import type { WorkerModule } from '../platform/native-runtime.ts'
import { createObserverActivities } from './observer/activities.ts'
import type { ObserverJobTracker } from './observer/job-tracker.ts'
import { createJobs } from './observer/jobs.ts'
import type { Registry } from './registry.ts'
import { type RunningActivities, wrapActivities } from './running-activities.ts'

/** The Temporal worker options for running Fermata's workflow. */
export type WorkerParts = Required<Pick<WorkerOptions, 'connection' | 'namespace' | 'activities' | 'dataConverter'>> &
  Pick<
    WorkerOptions,
    | 'stickyQueueScheduleToStartTimeout'
    | 'maxConcurrentActivityTaskExecutions'
    | 'maxEagerActivityReservationsPerWorkflowTask'
    | 'workerDeploymentOptions'
  >

interface PartsOptions {
  workerModule: WorkerModule
  dataConverter: DataConverter
  running: RunningActivities
  /** Records the runs for which this worker executes activities. */
  backlog?: ObserverJobTracker
}

const converter = new DefaultFailureConverter({ encodeCommonAttributes: true })

/** The caller closes `connection`. */
export async function connectWorkerParts(
  connection: TemporalConnection,
  registry: Registry,
  { workerModule, dataConverter, running, backlog }: PartsOptions,
): Promise<WorkerParts> {
  const { namespace, target } = connection
  const { workerSlots, workerDeploymentOptions } = registry.options
  // The native worker's own error for a missing namespace is hard to read.
  await connection.call(undefined, () => connection.service.describeNamespace({ namespace }))
  const nativeConnection = await workerModule.NativeConnection.connect({
    ...target.connection,
    // On one machine, compressing each request costs more than it saves.
    grpcCompression: { codec: isLocalAddress(target) ? 'none' : 'gzip' },
  })
  const runActivities = createRunActivities(connection, registry)
  const activities = {
    ...(backlog?.trackActivities(runActivities) ?? runActivities),
    ...createObserverActivities(connection, createJobs(registry.options)),
  }
  return {
    connection: nativeConnection,
    namespace,
    activities: wrapActivities(activities, (execute) =>
      running.track(execute).catch((error) => {
        throw target.keys.length > 0 ? encodeFailureText(error) : error
      }),
    ),
    dataConverter,
    // After a crash, this is how long a run waits for the worker that had it cached.
    stickyQueueScheduleToStartTimeout: 1000,
    // An agent activity mostly waits for model responses, so one worker can run many concurrently.
    maxConcurrentActivityTaskExecutions: workerSlots ?? 2 * LIMITS.concurrency,
    maxEagerActivityReservationsPerWorkflowTask: LIMITS.concurrency,
    ...(workerDeploymentOptions && { workerDeploymentOptions }),
  }
}

function createRunActivities(connection: TemporalConnection, registry: Registry): Activities {
  const activities = createActivities(registry.findTeam, new TemporalHistoryReader(connection), connection.localStreams)
  const keyId = connection.target.keys[0]?.id
  if (!keyId) return activities
  return {
    ...activities,
    async fermataSetup(request) {
      const found = await activities.fermataSetup(request)
      return found.type === 'setup' ? { ...found, setup: { ...found.setup, keyId } } : found
    },
  }
}

/**
 * Moves the text of an activity's `error` into a payload, where the codec encrypts it. The worker's failure converter
 * sends the `failure` property unchanged, so the failures of a host's own activities need no other converter.
 *
 * A missing-key error stays in plaintext: if this worker's key encrypted it, the run's other workers could not read it.
 */
export function encodeFailureText(error: unknown): unknown {
  const isControlFlow = error instanceof CompleteAsyncError || error instanceof CancelledFailure || isAbortError(error)
  if (isControlFlow || parseMissingKeyId(getErrorMessage(error))) return error
  const failure = ensureApplicationFailure(error)
  failure.failure = converter.errorToFailure(failure, defaultPayloadConverter)
  return failure
}
