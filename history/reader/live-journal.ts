import type { Execution } from '../../common/protocol/history-reader.ts'
import type { TemporalConnection } from '../connection/temporal-connection.ts'
import { Journal } from './journal.ts'

/** The server's maximum. It counts event batches, so a full page has at least this many events. */
const PAGE_SIZE = 256

/** A journal that reads its execution's history from the server, each event once. */
export class LiveJournal extends Journal {
  private readonly connection: TemporalConnection
  readonly execution: Execution
  lastPageWasFull = false
  private token?: Uint8Array
  private reading?: Promise<void>
  private exhausted = false

  constructor(connection: TemporalConnection, execution: Execution) {
    super(connection.payloadStore)
    this.connection = connection
    this.execution = execution
  }

  /** Reads the next page, long-polling if there is none. Concurrent callers share one request. */
  next(): Promise<void> {
    this.reading ??= this.readPage().finally(() => {
      this.reading = undefined
    })
    return this.reading
  }

  private async readPage(): Promise<void> {
    if (this.exhausted) return
    const { connection, execution } = this
    await connection.call(execution.workflowId, async () => {
      const page = await connection.service.getWorkflowExecutionHistory({
        namespace: connection.namespace,
        execution,
        nextPageToken: this.token,
        maximumPageSize: PAGE_SIZE,
        waitNewEvent: true,
      })
      await this.ingest(page.history?.events ?? [])
      this.lastPageWasFull = (page.history?.events?.length ?? 0) >= PAGE_SIZE
      this.token = page.nextPageToken
      this.exhausted = this.closeEvent !== undefined
    })
  }
}
