import type { Json, JsonObject } from '../common/conversation/messages.ts'
import type { Decision, PendingApproval } from '../common/protocol/approvals.ts'
import { MESSAGE_SIGNAL, PAUSE_SIGNAL, RESUME_SIGNAL, WRITE_SIGNAL } from '../common/protocol/run-input.ts'
import { checkPost, checkWrite } from '../common/team/commands.ts'
import { FermataError } from '../common/util/errors.ts'
import { findDiskFullError, getDataDirectory } from '../history/connection/disk-space.ts'
import { hasCode, retryWhileUnavailable, type TemporalConnection } from '../history/connection/temporal-connection.ts'
import { getAddress } from '../history/connection/temporal-options.ts'
import type { RunExport } from '../history/reader/export-reader.ts'
import type { RunProjection } from '../history/reader/run-projection.ts'
import { RunReader } from '../history/reader/run-reader.ts'
import { buildPendingApprovals } from '../history/views/approval-views.ts'
import type { DecisionOutcome, RunOutcome, RunStatus, TeamRunResult } from '../history/views/results.ts'
import type { RunEvent } from '../history/views/run-event.ts'
import type { RunSource } from '../history/views/run-source.ts'
import { buildStatus, buildTeamResult } from '../history/views/run-views.ts'
import type { TraceOptions } from '../history/views/spans/run-spans.ts'
import { assertReachableRecipient, buildTeamSnapshot, type TeamSnapshot } from '../history/views/team-view.ts'
import { EventCursor } from './events/event-cursor.ts'
import { EventDispatcher } from './events/event-dispatcher.ts'
import { watchEvents } from './events/watch-events.ts'
import { submitDecision } from './runs/decisions.ts'
import { type ForkOptions, type ForkPreview, planFork, prepareFork } from './runs/fork-run.ts'
import type { RunOptions, RunSpec } from './runs/start-run.ts'
import { getBlockedReason, getStallMessage } from './status/blocked-reason.ts'
import { followRun } from './status/follow-run.ts'
import { buildTraceRecords, type TraceRecord } from './trace/records.ts'
import { exportRun } from './verify/export-run.ts'
import { buildReceipt, type RunReceipt } from './verify/hash-chain.ts'
import { type ListedCall, listCalls, readCall, type SeenCall } from './verify/model-calls.ts'
import { type Verification, type VerifyOptions, verifyExport } from './verify/verify-run.ts'

export type BuildResult<Result> = (source: RunSource) => Promise<Result>

export type StartFork<Result> = (spec: RunSpec, options: RunOptions, teamName: string) => Promise<RunHandle<Result>>

export interface HandleOptions<Result> {
  connect(): Promise<TemporalConnection>
  buildResult: BuildResult<Result>
  reader?: RunReader
  startFork?: StartFork<Result>
  onEvent?: (event: RunEvent) => unknown
  onEnd?: () => void
  /** Called when no worker polls `taskQueue`. Resolves to `true` if this process has reclaimed the run. */
  reclaim?: (taskQueue: string) => Promise<boolean>
}

/** A handle to one run, usable from any process. The run needs a worker to progress, but the handle needs none. */
export class RunHandle<Result = TeamRunResult> {
  readonly id: string
  private reader?: RunReader
  private readonly handleOptions: HandleOptions<Result>
  private readonly dispatcher?: Promise<EventDispatcher | undefined>

  constructor(id: string, handleOptions: HandleOptions<Result>) {
    this.id = id
    this.reader = handleOptions.reader
    this.handleOptions = handleOptions
    const { onEvent } = handleOptions
    this.dispatcher =
      onEvent &&
      this.open().then(
        ({ connection, reader }) => new EventDispatcher(connection, reader, onEvent),
        () => undefined,
      )
  }

  /** Waits for the run to end, including any time spent on pending approvals. */
  result(): Promise<Result> {
    return this.waitForResult(false)
  }

  /** Waits for the run to end, or to be suspended: it needs a person, a worker or another release to continue. */
  settled(): Promise<Result> {
    return this.waitForResult(true)
  }

  async status(): Promise<RunStatus> {
    const { connection, reader, source } = await this.open()
    await reader.sync()
    const blocked = await getBlockedReason(connection, reader)
    const status = await buildStatus(source())
    if (status.state !== 'running' && status.state !== 'suspended') return status
    const diskFull = findDiskFullError(getDataDirectory(getAddress(connection.target)))
    const message = (diskFull ?? blocked)?.message ?? getStallMessage(reader.description) ?? status.message
    return { ...status, state: blocked ? 'suspended' : status.state, message }
  }

  async approvals(): Promise<PendingApproval[]> {
    const { reader, source } = await this.open()
    await reader.sync()
    return buildPendingApprovals(source())
  }

  async decide(decision: Omit<Decision, 'decisionId'>): Promise<DecisionOutcome> {
    const { connection, reader } = await this.open()
    return submitDecision(connection, reader, decision)
  }

  /**
   * Yields the run's events, from the start or from the cursor `after`, until the run ends or `signal` aborts. A run
   * started with `stream` also yields its text and tool calls as they arrive.
   */
  async *events({ after, signal }: { after?: string; signal?: AbortSignal } = {}): AsyncGenerator<RunEvent> {
    const { connection, reader } = await this.open()
    yield* watchEvents(connection, reader, new EventCursor(connection.payloadStore, after), { signal })
  }

  /** Cancels model calls and tool calls, and keeps completed results. No-op if the run has ended. */
  async cancel(): Promise<void> {
    const { connection, reader } = await this.open()
    try {
      await reader.describe()
      await connection.call(this.id, () => connection.client.workflow.getHandle(this.id).cancel())
    } catch (error) {
      if (!hasCode(error, 'RUN_NOT_FOUND') || !(await reader.sync()).end) throw error
    }
  }

  /** Lets the calls in flight finish, and starts no more. The run is then `suspended`. */
  pause(): Promise<void> {
    return this.signal(PAUSE_SIGNAL, {})
  }

  resume(): Promise<void> {
    return this.signal(RESUME_SIGNAL, {})
  }

  /**
   * Sends a message. `to` is an agent name, a task id, or `*` to broadcast. A running agent receives it when its
   * current call ends, and an idle agent with its next task.
   */
  async send(to: string, payload: Json, { type }: { type?: string } = {}): Promise<void> {
    const { act: _, ...message } = checkPost({ to, type, payload })
    if (payload === undefined || payload === '') throw new FermataError('INVALID_INPUT', 'The message is empty.')
    await this.signal(MESSAGE_SIGNAL, message, (projection) => assertReachableRecipient(projection, to))
  }

  /** Writes `value` to shared memory. Deletes `key` if `value` is undefined. */
  async remember(key: string, value?: Json, { ttlTurns }: { ttlTurns?: number } = {}): Promise<void> {
    const { act: _, ...write } = checkWrite({ key, value, ttlTurns })
    await this.signal(WRITE_SIGNAL, write)
  }

  /** Returns the memory, board, teams and messages. `at` selects the `version` of an earlier event. */
  async teamState({ at }: { at?: number } = {}): Promise<TeamSnapshot> {
    return buildTeamSnapshot(await this.source(), at)
  }

  async memory(options?: { at?: number }): Promise<JsonObject> {
    return (await this.teamState(options)).memory
  }

  /** What `fork` would run again and reuse, and the side effects that might then be repeated. */
  async previewFork(options: ForkOptions = {}): Promise<ForkPreview> {
    return (await planFork(await this.source(), options)).preview
  }

  /** Forks this ended run. Reruns the tasks in `from`, edited and incomplete tasks, and their dependents. */
  async fork(options: ForkOptions = {}): Promise<RunHandle<Result>> {
    const { reader } = await this.open()
    const { priorityKey, fairnessKey, fairnessWeight } = (await reader.describe()).workflowExecutionInfo?.priority ?? {}
    // Temporal represents an unset field as 0 or an empty string.
    const inheritedPriority = {
      priorityKey: priorityKey || undefined,
      fairnessKey: fairnessKey || undefined,
      fairnessWeight: fairnessWeight || undefined,
    }
    const priority =
      options?.priority ?? (Object.values(inheritedPriority).some(Boolean) ? inheritedPriority : undefined)
    const source = await this.source()
    const spec = await prepareFork(source, { ...options, priority })
    const startFork = this.handleOptions.startFork as StartFork<Result>
    const runOptions = { runId: options?.runId, abortSignal: options?.abortSignal, priority }
    return startFork(spec, runOptions, source.projection.input?.team ?? '')
  }

  async trace(options?: TraceOptions): Promise<TraceRecord[]> {
    return buildTraceRecords(await this.source(), options)
  }

  /** Returns the run's URL in Temporal's Web UI, or `undefined` if `uiUrl` is unknown. */
  async url(): Promise<string | undefined> {
    const { namespace, target } = await this.handleOptions.connect()
    const path = `namespaces/${encodeURIComponent(namespace)}/workflows/${encodeURIComponent(this.id)}`
    return target.uiUrl && `${target.uiUrl.replace(/\/$/, '')}/${path}`
  }

  /** Exports the run as JSON: the history of every execution, and every large payload. */
  async history(): Promise<RunExport> {
    const { connection, reader } = await this.open()
    return exportRun(connection, await reader.describe())
  }

  async verify(options?: VerifyOptions): Promise<Verification> {
    return verifyExport((await this.handleOptions.connect()).target.keys, await this.history(), options)
  }

  /** Returns the execution receipt, with the hash chain `head` that detects later changes to the record. */
  async receipt(): Promise<RunReceipt> {
    // Use a new reader: this handle's projection is mutated while following, and shares objects with its results.
    return buildReceipt(
      await new RunHandle(this.id, { connect: this.handleOptions.connect, buildResult: buildTeamResult }).source(),
    )
  }

  /** Lists every model call with a recorded outcome. */
  async calls(): Promise<ListedCall[]> {
    return listCalls(await this.source())
  }

  /** Returns the exact request of the model call `id`, as listed by `calls()`. */
  async call(id: string): Promise<SeenCall> {
    return readCall(await this.source(), id)
  }

  /**
   * Returns the run's current projection, from which every view is built.
   * @internal
   */
  async source(): Promise<RunSource> {
    const { reader, source } = await this.open()
    await reader.sync()
    return source()
  }

  private async open(): Promise<{ connection: TemporalConnection; reader: RunReader; source(): RunSource }> {
    const connection = await this.handleOptions.connect()
    this.reader ??= new RunReader(connection, this.id)
    const { reader } = this
    return {
      connection,
      reader,
      source: () => ({
        projection: reader.projection,
        signalled: reader.signalled,
        payloadStore: connection.payloadStore,
      }),
    }
  }

  private async signal(name: string, value: object, check?: (projection: RunProjection) => void): Promise<void> {
    const { connection, reader } = await this.open()
    const assertNotEnded = async (): Promise<void> => {
      const { end } = await reader.sync()
      if (end)
        throw new FermataError('RUN_ENDED', `The run "${this.id}" has ended as ${end.code}. Fork it to continue.`)
    }
    await assertNotEnded()
    check?.(reader.projection)
    await connection.signal(this.id, name, value, reader.keyId).catch(async (error) => {
      await assertNotEnded()
      throw error
    })
  }

  private async waitForResult(untilSuspended: boolean): Promise<Result> {
    const { connection, reader, source } = await this.open()
    const blocked = await followRun(connection, reader, {
      untilSuspended,
      reclaim: this.handleOptions.reclaim,
    })
    await (await this.dispatcher)?.waitUntilDispatched()
    if (reader.projection.end) this.handleOptions.onEnd?.()
    const result = await retryWhileUnavailable(connection, () =>
      connection.call(undefined, () => this.handleOptions.buildResult(source())),
    )
    const { status } = result as RunOutcome
    if (blocked && status.code === 'suspended') status.message = blocked.message
    return result
  }
}
