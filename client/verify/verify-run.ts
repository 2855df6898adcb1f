import { tsToMs } from '@temporalio/common'
import { formatMissingKey, KEY_MISSING, parseMissingKeyId } from '../../common/protocol/encryption.ts'
import { describeNewerFormat, isNewerFormat } from '../../common/protocol/format.ts'
import type { TeamManifest } from '../../common/protocol/team-manifest.ts'
import { FermataError } from '../../common/util/errors.ts'
import { hashJson } from '../../common/util/hash.ts'
import { hasCode } from '../../history/connection/temporal-connection.ts'
import { type EncryptionOptions, type Key, resolveKeys } from '../../history/encryption/keys.ts'
import { buildJournalSource, type OpenExport, openExport } from '../../history/reader/export-reader.ts'
import type { Journal } from '../../history/reader/journal.ts'
import { DecisionAudit } from './check-decisions.ts'
import { checkContinuations, checkNumbering, readJournals } from './check-executions.ts'
import { checkSteps } from './check-steps.ts'
import { type Finding, toFinding } from './findings.ts'
import { checkHead, checkMarks, computeChainHashes, countCoveredRecords } from './hash-chain.ts'
import { getModelCall } from './model-calls.ts'
import { buildRecords } from './records.ts'
import { Replayer } from './replay.ts'

const MAX_FAILURES = 20

export interface VerifyOptions {
  /** The `head` of a receipt that was stored separately from the record. */
  head?: string
}

export interface Verification {
  ok: boolean
  runId: string
  /** Failure messages, most specific first. */
  failures: string[]
  /** The first failure, with its location. */
  firstFailure?: Finding
  /** The record's current hash chain head, if the record is readable. */
  head?: string
  /** Number of records appended after the `head` option was taken. That head does not cover them. */
  recordsAfterHead?: number
  /** Counts of the executions, steps and model calls that were checked. */
  executions: number
  steps: number
  modelCalls: number
  /** Executions that retention had removed. Their steps are checked, but they cannot be replayed. */
  expiredExecutions: number
}

type Statistics = Omit<Verification, 'ok' | 'runId' | 'failures' | 'firstFailure'>

/** Verifies an exported run without a server, model or tool. An encrypted export requires `encryptionKeys`. */
export async function verifyRun(exported: unknown, options?: VerifyOptions & EncryptionOptions): Promise<Verification> {
  return verifyExport(resolveKeys(options), exported, options)
}

export async function verifyExport(
  keys: readonly Key[],
  exported: unknown,
  options?: VerifyOptions,
): Promise<Verification> {
  checkHead(options)
  const replayer = new Replayer()
  return verifyWithReplayer(replayer, openExport(exported, keys), options?.head).finally(() => replayer.close())
}

export async function verifyWithReplayer(
  replayer: Replayer,
  record: OpenExport,
  expectedHead?: string,
): Promise<Verification> {
  const statistics: Statistics = { executions: record.executions.length, steps: 0, modelCalls: 0, expiredExecutions: 0 }
  let findings = checkNumbering(record)
  try {
    if (findings.length === 0) {
      findings = await checkRecord(record, statistics, expectedHead)
      findings = findings.concat(await replayer.replay(record))
    }
  } catch (error) {
    if (hasCode(error, 'INVALID_EXPORT')) throw error
    findings.push(toFinding(error))
  }
  // A missing encryption key is an error, not a verification failure.
  const keyId = findings.map(({ message }) => parseMissingKeyId(message)).find(Boolean)
  if (keyId) throw new FermataError(KEY_MISSING, formatMissingKey(keyId))
  if (expectedHead && statistics.head && statistics.recordsAfterHead === undefined)
    findings.push({
      message: `The record has been changed, or is of another run: its head is ${statistics.head}, and it never had the one given.`,
    })

  const [firstFailure] = findings
  return { ok: !firstFailure, runId: record.runId, failures: listFailures(findings), firstFailure, ...statistics }
}

async function checkRecord(record: OpenExport, statistics: Statistics, expectedHead?: string): Promise<Finding[]> {
  const journals = await readJournals(record)
  const newer = journals.find(isNewerFormat)
  if (newer) throw new FermataError('INVALID_EXPORT', describeNewerFormat(newer))
  const source = await buildJournalSource(record.runId, journals.at(-1) as Journal, record.payloadStore)
  const records = await buildRecords(source)
  const links = computeChainHashes(records)
  const { projection } = source

  const coveredCount = expectedHead ? countCoveredRecords(expectedHead, records, links) : 0
  if (coveredCount > 0) statistics.recordsAfterHead = records.length - coveredCount
  statistics.head = links.at(-1)
  statistics.expiredExecutions = journals[0]?.segments.length ?? 0
  for (const conversation of projection.conversations.keys())
    statistics.steps += projection.steps.getLength(conversation)
  statistics.modelCalls = records.filter(({ step }) => step && getModelCall(step)).length

  const knownFrom = journals[0]?.previous ? tsToMs(record.executions[0]?.events[0]?.eventTime) : 0
  const signalled = journals.flatMap((journal) => journal.signalled)
  return [
    ...(await checkContinuations(record, journals)),
    ...(record.marks === undefined ? [] : checkMarks(records, links, record.marks)),
    ...checkManifest(projection.manifest),
    ...(await checkSteps(source, records, new DecisionAudit(projection, signalled, knownFrom))),
  ]
}

function checkManifest(manifest: TeamManifest | undefined): Finding[] {
  if (!manifest) return []
  const { hash, keyId: _keyId, ...content } = manifest
  return hash === hashJson(content) ? [] : [{ message: "The run's team manifest does not match its hash." }]
}

function listFailures(findings: Finding[]): string[] {
  const failures = findings.map(({ message }) => message)
  if (failures.length <= MAX_FAILURES) return failures
  // Keep the last failure, which may be the `head` mismatch.
  return failures.toSpliced(
    MAX_FAILURES - 2,
    failures.length - MAX_FAILURES + 1,
    `${failures.length - MAX_FAILURES + 1} more are omitted.`,
  )
}
