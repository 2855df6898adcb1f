import type { Payload, StorageDriver } from '@temporalio/common'
import { historyFromJSON } from '@temporalio/common/proto-utils'
import proto from '@temporalio/proto'
import type { Json } from '../../common/conversation/messages.ts'
import type { Stored } from '../../common/protocol/steps.ts'
import { FermataError, getErrorMessage } from '../../common/util/errors.ts'
import { isRecord } from '../../common/util/fields.ts'
import { type EncryptionOptions, type Key, resolveKeys } from '../encryption/keys.ts'
import { computeDigest } from '../storage/chunk-driver.ts'
import { getClaimKey, PayloadStore } from '../storage/payload-store.ts'
import type { RunSource } from '../views/run-source.ts'
import { type HistoryEvent, Journal } from './journal.ts'
import { RunReducer } from './run-reducer.ts'

export interface OpenExport {
  runId: string
  executions: { id: string; events: HistoryEvent[] }[]
  payloadStore: PayloadStore
  marks?: string
}

export const EXPORT_FORMAT = 'fermata-run'
export const EXPORT_VERSION = 1

/** A run's complete record, which can be read and verified offline. */
export interface RunExport {
  format: typeof EXPORT_FORMAT
  version: typeof EXPORT_VERSION
  runId: string
  /** The executions, oldest first, in Temporal's JSON history format. Excludes those that retention has deleted. */
  executions: { id: string; history: Json }[]
  /** Each large value as a base64-encoded Temporal payload. */
  storage: { driver: string; values: { claim: Stored['claim']; payload: string }[] }
  /** Concatenated prefixes of the hashes in the run's hash chain, which locate a modification. Absent if encrypted. */
  marks?: string
}

export function openExport(exported: unknown, keys: readonly Key[]): OpenExport {
  if (!isRecord(exported) || exported.format !== EXPORT_FORMAT) {
    throw new FermataError(
      'INVALID_EXPORT',
      'This is not an exported run. Make one with `fermata history RUN` or `handle.history()`.',
    )
  }
  if (exported.version !== EXPORT_VERSION) {
    throw new FermataError(
      'INVALID_EXPORT',
      `This export has format version ${exported.version}. Upgrade Fermata to read it.`,
    )
  }
  try {
    const { runId, executions, storage, marks } = exported as unknown as RunExport
    if (typeof runId !== 'string' || executions.length === 0) throw new Error('it has no runId or no history')
    if (marks !== undefined && typeof marks !== 'string') throw new Error('its marks field is not a string')
    return {
      runId,
      marks,
      executions: executions.map(({ id, history }) => ({ id, events: parseEvents(history) })),
      payloadStore: new PayloadStore(createDriver(storage), 'export', keys),
    }
  } catch (error) {
    throw createDamagedExportError(getErrorMessage(error))
  }
}

export function createDamagedExportError(reason: string): FermataError {
  return new FermataError('INVALID_EXPORT', `The exported run is damaged: ${reason}. Export it again.`)
}

/** Round-trips through protobuf, because `historyFromJSON` returns 64-bit integers that the SDK's helpers reject. */
function parseEvents(history: unknown): HistoryEvent[] {
  const { History } = proto.temporal.api.history.v1
  return History.decode(History.encode(historyFromJSON(history)).finish()).events
}

function createDriver(storage: RunExport['storage']): StorageDriver {
  const payloads = new Map(storage.values.map((value) => [getClaimKey(value), value.payload]))
  const read = (claim: Record<string, string>): Payload => {
    const base64 = payloads.get(getClaimKey({ claim }))
    if (base64 === undefined) throw new Error(`The export lacks the large value ${getClaimKey({ claim })}`)
    const bytes = Buffer.from(base64, 'base64')
    if (claim.chunks && claim.sha256 !== computeDigest(bytes))
      throw new Error(`The large value ${claim.sha256} does not match its hash`)
    return proto.temporal.api.common.v1.Payload.decode(bytes)
  }
  return {
    name: storage.driver,
    type: 'fermata.export',
    store: () => Promise.reject(new Error('An export is read-only')),
    retrieve: ({ limiter }, claims) =>
      Promise.all(claims.map((claim) => limiter.permit(claim, async () => read(claim.claimData)))),
  }
}

/** Builds a `RunSource` from the export of an open or ended run, without verifying it. */
export async function buildExportSource(exported: unknown, options?: EncryptionOptions): Promise<RunSource> {
  const { runId, executions, payloadStore } = openExport(exported, resolveKeys(options))
  try {
    const journal = new Journal(payloadStore)
    await journal.ingest(executions.at(-1)?.events ?? [])
    return await buildJournalSource(runId, journal, payloadStore)
  } catch (error) {
    throw error instanceof FermataError ? error : createDamagedExportError(getErrorMessage(error))
  }
}

/** Needs only the `last` execution, because its segments contain the entries of earlier executions. */
export async function buildJournalSource(runId: string, last: Journal, payloadStore: PayloadStore): Promise<RunSource> {
  const reducer = new RunReducer(runId, payloadStore)
  await reducer.applyEntries(last)
  if (last.closeEvent && last.closeEvent.type !== 'continued') reducer.projection.close(last.closeEvent)
  return { projection: reducer.projection, payloadStore, signalled: last.signalled }
}
