import { setMaxListeners } from 'node:events'
import { setTimeout as delay } from 'node:timers/promises'
import { Client, Connection, isGrpcServiceError, WorkflowClient } from '@temporalio/client'
import { type DataConverter, ExternalStorage, type PayloadCodec, type StorageDriver } from '@temporalio/common'
import type { temporal } from '@temporalio/proto'
import { FermataError, getErrorMessage, toWellFormedError } from '../../common/util/errors.ts'
import { LARGE_PAYLOAD_BYTES } from '../../common/util/limits.ts'
import { findKey } from '../encryption/cipher.ts'
import { createCodec } from '../encryption/codec.ts'
import type { Key } from '../encryption/keys.ts'
import { ChunkDriver } from '../storage/chunk-driver.ts'
import { PayloadStore } from '../storage/payload-store.ts'
import { StreamHub } from '../streams/local-streams.ts'
import { RemoteStreams } from '../streams/remote-streams.ts'
import { findDiskFullError, getDataDirectory } from './disk-space.ts'
import { retryRequests } from './retry-requests.ts'
import { getAddress, type TemporalTarget } from './temporal-options.ts'

export const OUTAGE_RETRY_MS = 500
const CONNECT_TIMEOUT_MS = 4000
/** How often a pending request to the embedded server checks its disk. */
const DISK_CHECK_MS = 2000
const CHANNEL_ARGS = {
  // A history page can be many times larger than the default of 4 MiB.
  'grpc.max_receive_message_length': 128 * 1024 * 1024,
  // The default backoff delays reconnection by up to two minutes after the server recovers.
  'grpc.max_reconnect_backoff_ms': 2000,
}
const GRPC = { DEADLINE_EXCEEDED: 4, NOT_FOUND: 5, RESOURCE_EXHAUSTED: 8, INTERNAL: 13, UNAVAILABLE: 14 }

export type Description = temporal.api.workflowservice.v1.IDescribeWorkflowExecutionResponse

/** A connection to one Temporal namespace, with its payload store. */
export class TemporalConnection {
  readonly target: TemporalTarget
  private readonly channel: Connection
  readonly client: Client
  readonly payloadStore: PayloadStore
  readonly dataConverter: DataConverter
  readonly localStreams = new StreamHub()
  readonly remoteStreams: RemoteStreams = new RemoteStreams(this)
  /** The task queues that a running worker on this connection polls. */
  readonly localTaskQueues = new Set<string>()
  private readonly closing = new AbortController()
  private readonly closeListeners = new Set<() => void>()

  private constructor(target: TemporalTarget, connection: Connection) {
    this.target = target
    this.channel = connection
    const driver = target.storageDriver
      ? guardDriver(target.storageDriver)
      : new ChunkDriver(connection.workflowService, target.namespace)
    this.payloadStore = new PayloadStore(driver, target.namespace, target.keys)
    this.dataConverter = {
      payloadCodecs: createCodecs(target.keys),
      externalStorage: new ExternalStorage({ drivers: [driver], payloadSizeThreshold: LARGE_PAYLOAD_BYTES }),
    }
    this.client = new Client({ connection, namespace: target.namespace, dataConverter: this.dataConverter })
    setMaxListeners(0, this.closing.signal)
    retryRequests(connection.workflowService, this.closed)
  }

  static async connect(target: TemporalTarget): Promise<TemporalConnection> {
    let connection: Connection | undefined
    try {
      connection = Connection.lazy({
        ...target.connection,
        connectTimeout: CONNECT_TIMEOUT_MS,
        channelArgs: CHANNEL_ARGS,
        interceptors: [],
      })
      await connection.ensureConnected()
      return new TemporalConnection(target, connection)
    } catch (error) {
      await connection?.close()
      throw createUnreachableError(target, error)
    }
  }

  get service(): Connection['workflowService'] {
    return this.channel.workflowService
  }

  get namespace(): string {
    return this.target.namespace
  }

  get closed(): AbortSignal {
    return this.closing.signal
  }

  /** Runs `request`, aborting it if the connection closes or the embedded server's disk is full. Maps its errors. */
  async call<Result>(runId: string | undefined, request: (signal: AbortSignal) => Promise<Result>): Promise<Result> {
    const dataDir = getDataDirectory(getAddress(this.target))
    const controller = new AbortController()
    const checkDisk = (): void => {
      const error = findDiskFullError(dataDir)
      if (error) controller.abort(error)
    }
    const timer = dataDir === undefined ? undefined : setInterval(checkDisk, DISK_CHECK_MS).unref()
    try {
      return await this.callWithSignal(this.closed, request, controller)
    } catch (error) {
      const translated = controller.signal.reason ?? this.translateError(error, runId)
      throw (hasCode(translated, 'SERVER_UNREACHABLE') && findDiskFullError(dataDir)) || translated
    } finally {
      clearInterval(timer)
    }
  }

  /** The SDK never removes a request's abort listener, so a long-lived `signal` would retain every request. */
  async callWithSignal<Result>(
    signal: AbortSignal,
    request: (signal: AbortSignal) => Promise<Result>,
    controller = new AbortController(),
  ): Promise<Result> {
    signal.throwIfAborted()
    setMaxListeners(0, controller.signal)
    const abort = (): void => controller.abort(signal.reason)
    signal.addEventListener('abort', abort)
    try {
      return await this.channel.withAbortSignal(controller.signal, () => request(controller.signal))
    } finally {
      signal.removeEventListener('abort', abort)
    }
  }

  describe(runId: string, executionId?: string): Promise<Description> {
    return this.call(runId, () =>
      this.service.describeWorkflowExecution({
        namespace: this.namespace,
        execution: { workflowId: runId, runId: executionId },
      }),
    )
  }

  /** Sends a signal, encrypted if `keyId` is set. `keyId` must be the run's key, which may not be the newest. */
  async signal(runId: string, name: string, value: unknown, keyId?: string): Promise<void> {
    const payloadCodecs = createCodecs(keyId ? [findKey(this.target.keys, keyId)] : [])
    const { channel: connection, namespace } = this
    const client = new WorkflowClient({
      connection,
      namespace,
      dataConverter: { ...this.dataConverter, payloadCodecs },
    })
    await this.call(runId, () => client.getHandle(runId).signal(name, value))
  }

  /** Returns an unsubscribe function. Adding a listener takes constant time, unlike adding one to `closed`. */
  onClose(listener: () => void): () => void {
    this.closeListeners.add(listener)
    return () => void this.closeListeners.delete(listener)
  }

  /** Pending and later calls reject with `reason`. */
  async close(reason?: FermataError): Promise<void> {
    if (this.closed.aborted) return
    this.closing.abort(
      reason ??
        new FermataError('CLOSED', 'The client was closed. Its runs are not cancelled: find them again by id.', {
          kind: 'framework',
        }),
    )
    for (const listener of this.closeListeners) listener()
    await this.channel.close()
  }

  private translateError(error: unknown, runId: string | undefined): unknown {
    if (this.closed.aborted) return this.closed.reason
    let cause = error
    while (cause instanceof Error && !isGrpcServiceError(cause) && cause.cause) cause = cause.cause
    if (hasCode(cause, 'INVALID_INPUT')) return cause
    const notFound = isGrpcServiceError(cause)
      ? cause.code === GRPC.NOT_FOUND
      : /NotFoundError$/.test((cause as Error)?.name)
    // The message for a missing workflow includes its id, which can contain any word.
    if (notFound && /^namespace\b/i.test(isGrpcServiceError(cause) ? cause.details : getErrorMessage(cause))) {
      return new FermataError(
        'NAMESPACE_NOT_FOUND',
        `Temporal has no namespace "${this.namespace}". Create it, or name another.`,
      )
    }
    if (notFound && runId !== undefined) {
      return new FermataError(
        'RUN_NOT_FOUND',
        `There is no run "${runId}" at ${getAddress(this.target)}. Check the id, and the server or data directory.`,
      )
    }
    return isGrpcServiceError(cause) && Object.values(GRPC).includes(cause.code)
      ? createUnreachableError(this.target, cause)
      : error
  }
}

export function hasCode(error: unknown, code: string): boolean {
  return error instanceof FermataError && error.code === code
}

/** The SDK copies a driver's error into a failure, where an ill-formed message would stop the worker. */
function guardDriver(driver: StorageDriver): StorageDriver {
  const guard = async <Result>(operation: () => Promise<Result>): Promise<Result> => {
    try {
      return await operation()
    } catch (error) {
      throw toWellFormedError(error)
    }
  }
  return {
    name: driver.name,
    type: driver.type,
    store: (context, payloads) => guard(() => driver.store(context, payloads)),
    retrieve: (context, claims) => guard(() => driver.retrieve(context, claims)),
  }
}

function createCodecs(keys: Key[]): PayloadCodec[] {
  return keys.length > 0 ? [createCodec(keys)] : []
}

function createUnreachableError(target: TemporalTarget, error: unknown): FermataError {
  return new FermataError(
    'SERVER_UNREACHABLE',
    `Temporal is unreachable at ${getAddress(target)} (${getErrorMessage(error)}). Start it, or correct the address.`,
    { kind: 'store', retryable: true },
  )
}

/** A `catch` handler that returns undefined for `RUN_NOT_FOUND` and rethrows any other error. */
export function ignoreNotFound(error: unknown): undefined {
  if (!hasCode(error, 'RUN_NOT_FOUND')) throw error
}

/** Retries `attempt` while it fails with `SERVER_UNREACHABLE`, because a run survives a server outage. */
export async function retryWhileUnavailable<Result>(
  connection: TemporalConnection,
  attempt: () => Promise<Result>,
): Promise<Result> {
  for (;;) {
    try {
      return await attempt()
    } catch (error) {
      if (!hasCode(error, 'SERVER_UNREACHABLE')) throw error
      await connection.call(undefined, () => delay(OUTAGE_RETRY_MS, undefined, { signal: connection.closed }))
    }
  }
}
