import { z } from 'zod'
import { FermataError } from '../../common/util/errors.ts'
import { objectWithMethods } from '../../platform/check-shape.ts'
import { type EvalRecord, RECORD_STATUSES } from '../record.ts'
import { checkInput, evalRunId } from '../schemas.ts'

/** A record matches if it satisfies every field that is set. */
export interface RecordFilter {
  evalRunId?: string
  ids?: readonly string[]
  /** Id of the scored run. */
  runId?: string
  scorer?: string
  status?: EvalRecord['status']
  /** Inclusive lower bound on `createdAt`. */
  after?: Date
  before?: Date
}

export interface EvalStore {
  /** Stores `records`, replacing any existing record with the same `id`. */
  append(records: readonly EvalRecord[]): Promise<void>
  /** Returns the records that match `filter`, oldest first. With `limit`, returns only the newest `limit` records. */
  query(filter?: RecordFilter & { limit?: number }): Promise<EvalRecord[]>
  /** Deletes the records that match `filter`, and returns their count. */
  delete(filter: RecordFilter): Promise<number>
}

export interface Retention {
  maxAgeMs?: number
  maxRecords?: number
}

export const storeSchema = objectWithMethods(['append', 'query', 'delete'], 'Expected an EvalStore')

const recordId = z.string().regex(/^[\da-f]{32}$/, 'Expected the id of a record')

/** Schema of the record fields that a store depends on. */
export const storedSchema = z.looseObject({
  id: recordId,
  evalRunId,
  status: z.enum(RECORD_STATUSES),
  scorer: z.looseObject({ name: z.string() }),
  createdAt: z.iso.datetime(),
})

const filterSchema = z
  .strictObject({
    evalRunId,
    ids: z.array(recordId),
    runId: z.string(),
    scorer: z.string(),
    status: z.enum(RECORD_STATUSES),
    after: z.date(),
    before: z.date(),
  })
  .partial()
const querySchema = filterSchema.extend({ limit: z.int().positive().optional() })
const retentionSchema = z.strictObject({ maxAgeMs: z.number().min(0), maxRecords: z.int().min(0) }).partial()

/** Implements validation, filtering and retention over a backend that stores records by `evalRunId` and `id`. */
export abstract class KeyedStore implements EvalStore {
  async append(records: readonly EvalRecord[]): Promise<void> {
    checkInput(z.array(storedSchema), records, 'The list of records')
    await this.put(records)
  }

  async query(filter: RecordFilter & { limit?: number } = {}): Promise<EvalRecord[]> {
    checkInput(querySchema, filter, 'The query')
    const records = (await this.load(filter)).filter((record) => matchesFilter(record, filter))
    const getSortKey = ({ createdAt, id }: EvalRecord): string => createdAt + id
    return records.sort((a, b) => (getSortKey(a) < getSortKey(b) ? -1 : 1)).slice(-(filter.limit ?? Infinity))
  }

  async delete(filter: RecordFilter): Promise<number> {
    if (Object.values(checkInput(filterSchema, filter, 'The filter')).every((value) => value === undefined)) {
      throw new FermataError(
        'INVALID_EVALUATION',
        'delete needs a condition. For everything, give { before: new Date() }.',
      )
    }
    const deletedRecords = await this.query(filter)
    await this.remove(deletedRecords)
    return deletedRecords.length
  }

  /** Deletes records older than `maxAgeMs`, and the oldest beyond `maxRecords`. Returns the number deleted. */
  async applyRetention(retention: Retention): Promise<number> {
    const { maxAgeMs = Infinity, maxRecords = Infinity } = checkInput(retentionSchema, retention, 'The retention')
    const cutoffMs = Date.now() - maxAgeMs
    const deletedRecords = (await this.query()).filter(
      ({ createdAt }, index, { length }) => length - index > maxRecords || Date.parse(createdAt) < cutoffMs,
    )
    await this.remove(deletedRecords)
    return deletedRecords.length
  }

  protected abstract put(records: readonly EvalRecord[]): Promise<void>
  protected abstract load(keys: Pick<RecordFilter, 'evalRunId' | 'ids'>): Promise<EvalRecord[]>
  protected abstract remove(records: readonly EvalRecord[]): Promise<void>
}

function matchesFilter(record: EvalRecord, { evalRunId, runId, scorer, status, after, before }: RecordFilter): boolean {
  const createdAtMs = Date.parse(record.createdAt)
  const pairs = [
    [evalRunId, record.evalRunId],
    [runId, record.run?.runId],
    [scorer, record.scorer.name],
    [status, record.status],
  ]
  const isInRange = createdAtMs >= (after?.getTime() ?? -Infinity) && createdAtMs < (before?.getTime() ?? Infinity)
  return isInRange && pairs.every(([expected, actual]) => expected === undefined || expected === actual)
}

/** Stores records in memory for the lifetime of the process. */
export class InMemoryEvalStore extends KeyedStore {
  /** Records by id, serialized as JSON so that callers cannot mutate them. */
  private readonly records = new Map<string, string>()

  protected override async put(records: readonly EvalRecord[]): Promise<void> {
    for (const record of records) this.records.set(record.id, JSON.stringify(record))
  }

  protected override async load({ ids }: RecordFilter): Promise<EvalRecord[]> {
    return [...new Set(ids ?? this.records.keys())]
      .flatMap((id) => this.records.get(id) ?? [])
      .map((json) => JSON.parse(json))
  }

  protected override async remove(records: readonly EvalRecord[]): Promise<void> {
    for (const { id } of records) this.records.delete(id)
  }
}
