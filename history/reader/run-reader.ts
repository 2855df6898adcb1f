import { parseMissingKeyId } from '../../common/protocol/encryption.ts'
import { WORKFLOW_TYPE } from '../../common/protocol/run-input.ts'
import { FermataError } from '../../common/util/errors.ts'
import { type Description, hasCode, type TemporalConnection } from '../connection/temporal-connection.ts'
import type { SignalledDecision } from './journal.ts'
import { LiveJournal } from './live-journal.ts'
import type { RunProjection } from './run-projection.ts'
import { RunReducer } from './run-reducer.ts'

/** Keeps one run's projection up to date across continue-as-new and resets. Requires no worker. */
export class RunReader {
  private readonly connection: TemporalConnection
  readonly runId: string
  /** From the last `sync`. */
  description?: Description
  reads = 0
  private reducer: RunReducer
  private journal?: LiveJournal
  private readonly passedExecutionIds = new Set<string>()
  /** The id of the current execution's last event that has been applied to `projection`. */
  private appliedEventId = 0
  private advancing?: Promise<void>

  constructor(connection: TemporalConnection, runId: string, executionId?: string) {
    this.connection = connection
    this.runId = runId
    this.reducer = new RunReducer(runId, connection.payloadStore)
    if (executionId) this.read(executionId)
  }

  get projection(): RunProjection {
    return this.reducer.projection
  }

  get signalled(): SignalledDecision[] {
    return this.journal?.signalled ?? []
  }

  /** The id of the key with which signals to this run are encrypted. */
  get keyId(): string | undefined {
    return this.journal?.manifest?.keyId
  }

  get missingKeyId(): string | undefined {
    return parseMissingKeyId(this.workflowTaskFailure)
  }

  get workflowTaskFailure(): string | undefined {
    return this.journal?.workflowTaskFailure
  }

  /** True if more events can be read without waiting: the last page was full, or reading has not started. */
  get isBehind(): boolean {
    return this.journal?.lastPageWasFull ?? true
  }

  /** Reads all events recorded so far. */
  async sync(): Promise<RunProjection> {
    const description = await this.describe()
    const latest = getExecutionId(description)
    const length = Number(description.workflowExecutionInfo?.historyLength)
    const isReadingLatest = (): boolean => this.journal?.execution.runId === latest
    while (!this.passedExecutionIds.has(latest) && !(isReadingLatest() && this.appliedEventId >= length)) {
      if (!this.journal || (this.projection.end && !isReadingLatest())) this.resetProjection(latest)
      else if (this.projection.end) break
      await this.advance()
    }
    this.description = description
    return this.projection
  }

  /** Reads the next page, long-polling if there are no new events. Concurrent callers share one read. */
  advance(): Promise<void> {
    this.advancing ??= this.readNextPage().finally(() => {
      this.advancing = undefined
      this.reads++
    })
    return this.advancing
  }

  private async readNextPage(): Promise<void> {
    const journal = this.journal ?? this.read(getExecutionId(await this.describe()))
    try {
      await journal.next()
    } catch (error) {
      if (!hasCode(error, 'RUN_NOT_FOUND')) throw error
      // This execution has expired. The latest one includes its entries, unless the id now belongs to another run.
      const latest = await this.describe()
      const isSameChain = latest.workflowExecutionInfo?.firstRunId?.replaceAll('-', '') === this.projection.traceId
      return isSameChain
        ? this.switchExecution(journal, getExecutionId(latest))
        : this.resetProjection(getExecutionId(latest))
    }
    await this.connection.call(undefined, () => this.reducer.applyEntries(journal))

    const { closeEvent } = journal
    if (closeEvent?.type === 'continued') return this.switchExecution(journal, closeEvent.next)
    if (closeEvent?.type === 'terminated') {
      // A reset terminates one execution and starts another with a different history.
      const latest = getExecutionId(await this.describe())
      if (latest !== journal.execution.runId) return this.resetProjection(latest)
    }
    if (closeEvent && !this.projection.end) this.projection.close(closeEvent)
    this.appliedEventId = journal.lastEventId
  }

  private switchExecution(from: LiveJournal, executionId: string): void {
    this.passedExecutionIds.add(from.execution.runId)
    this.read(executionId)
  }

  private resetProjection(executionId: string): void {
    if (this.journal) this.passedExecutionIds.add(this.journal.execution.runId)
    this.reducer = new RunReducer(this.runId, this.connection.payloadStore)
    this.read(executionId)
  }

  private read(executionId: string): LiveJournal {
    this.appliedEventId = 0
    this.journal = new LiveJournal(this.connection, { workflowId: this.runId, runId: executionId })
    return this.journal
  }

  async describe(): Promise<Description> {
    const description = await this.connection.describe(this.runId)
    const type = description.workflowExecutionInfo?.type?.name
    if (type === WORKFLOW_TYPE) return description
    throw new FermataError('RUN_NOT_FOUND', `"${this.runId}" is a workflow of type "${type}", not a Fermata run.`)
  }
}

export function getExecutionId(description: Description): string {
  return description.workflowExecutionInfo?.execution?.runId ?? ''
}
