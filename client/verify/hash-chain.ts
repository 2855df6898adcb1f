import { createHash } from 'node:crypto'
import { FermataError } from '../../common/util/errors.ts'
import { isRecord } from '../../common/util/fields.ts'
import { buildExecutionReceipt, type ExecutionReceipt } from '../../history/views/receipt.ts'
import type { RunSource } from '../../history/views/run-source.ts'
import { buildTeamResult } from '../../history/views/run-views.ts'
import { createFinding, type Finding } from './findings.ts'
import { buildManifestRecord, buildRecords, type ChainRecord, serializeRecord } from './records.ts'

/** Length of each hash prefix in `marks`. The prefixes only locate a modification. The receipt's `head` proves it. */
const MARK_CHARS = 8

export interface RunReceipt extends ExecutionReceipt {
  /** The head of the run's hash chain. Store it separately from the record, and pass it as `head` to `verify()`. */
  head: string
}

/** The value of the run's hash chain after each record. The last is its head. */
export function computeChainHashes(records: readonly ChainRecord[]): string[] {
  let link = ''
  return records.map((record) => {
    link = createHash('sha256').update(link).update(serializeRecord(record)).digest('hex')
    return link
  })
}

export function formatHashPrefixes(links: readonly string[]): string {
  return links.map((link) => link.slice(0, MARK_CHARS)).join('')
}

export function checkMarks(records: readonly ChainRecord[], links: readonly string[], marks: string): Finding[] {
  const mismatchIndex = links.findIndex(
    (link, index) => !marks.startsWith(link.slice(0, MARK_CHARS), index * MARK_CHARS),
  )
  const { location } = records.at(mismatchIndex) as ChainRecord
  if (mismatchIndex >= 0) return [createFinding(location, 'is not what was exported')]
  return marks.length > links.length * MARK_CHARS ? [createFinding(location, 'is last, but more was exported')] : []
}

/** Validates `options.head`. Rejects a head passed as `options`, which would otherwise be silently ignored. */
export function checkHead(options: { head?: unknown } = {}): void {
  if (!isRecord(options)) throw new FermataError('INVALID_INPUT', 'The options must be an object, such as { head }.')
  const { head } = options
  if (head === undefined || (typeof head === 'string' && /^[0-9a-f]{64}$/.test(head))) return
  throw new FermataError(
    'INVALID_INPUT',
    "A head is 64 hexadecimal digits in lower case. Take it from the run's receipt.",
  )
}

/** Returns the number of records that `head` covers. A head taken while the run was open covers a prefix. */
export function countCoveredRecords(head: string, records: readonly ChainRecord[], links: readonly string[]): number {
  const found = links.indexOf(head)
  if (found >= 0) return found + 1
  // A receipt can be taken before any worker has loaded the team.
  const firstStep = records.findIndex(({ step }) => step)
  return (
    computeChainHashes(
      records.slice(0, firstStep < 0 ? undefined : firstStep).with(1, buildManifestRecord(undefined)),
    ).indexOf(head) + 1
  )
}

export async function buildReceipt(source: RunSource): Promise<RunReceipt> {
  const [result, records] = await Promise.all([buildTeamResult(source), buildRecords(source)])
  return { ...buildExecutionReceipt(result), head: computeChainHashes(records).at(-1) as string }
}
