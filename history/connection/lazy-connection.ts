import { FermataError } from '../../common/util/errors.ts'
import type { TemporalConnection } from './temporal-connection.ts'

/** Opens a connection on first use, so that creating a client sends no request. */
export class LazyConnection {
  private readonly connect: () => Promise<TemporalConnection>
  private connecting?: Promise<TemporalConnection>
  private closing?: Promise<void>
  /** If set, pending and later calls reject with this error in place of `CLOSED`. */
  failure?: FermataError

  constructor(connect: () => Promise<TemporalConnection>) {
    this.connect = connect
  }

  /** Returns the shared connection. After a failed attempt, the next call connects again. */
  readonly get = async (): Promise<TemporalConnection> => {
    if (this.failure) throw this.failure
    if (this.closing)
      throw new FermataError('CLOSED', 'This client is closed. Create a new one.', { kind: 'framework' })
    this.connecting ??= this.connect().catch((error) => {
      this.connecting = undefined
      throw error
    })
    return this.connecting
  }

  /** Later calls of `get` reject immediately. The connection stays open until `drained` resolves. */
  close(drained?: Promise<void>): Promise<void> {
    this.closing ??= Promise.all([this.connecting?.catch(() => undefined), drained]).then(([connection]) =>
      connection?.close(this.failure),
    )
    return this.closing
  }
}
