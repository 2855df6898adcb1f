import stableStringify from 'fast-json-stable-stringify'
import type { RunLogEntry } from '../../common/protocol/run-log.ts'
import { countSteps, type PackedStep, type Step } from '../../common/protocol/steps.ts'
import type { PayloadStore } from '../../history/storage/payload-store.ts'
import type { RunSource } from '../../history/views/run-source.ts'
import { locateStep, type RecordLocation, throwDamagedRecord } from './findings.ts'

/** One element of a run's hash chain: its input, its team manifest, a step, an entry without its steps, or its end. */
export interface ChainRecord {
  location: RecordLocation
  value: unknown
  entry?: RunLogEntry
  step?: Step
}

/** Returns all records of a run in order, with large values resolved. The list is append-only. */
export async function buildRecords({
  projection,
  payloadStore,
}: Pick<RunSource, 'projection' | 'payloadStore'>): Promise<ChainRecord[]> {
  const { runId, traceId, startedAt, input, manifest, entries, end, endedAt } = projection
  return [
    { location: { name: "The run's input" }, value: { runId, traceId, startedAt, input } },
    buildManifestRecord(manifest),
    ...(await buildEntryRecords(entries, payloadStore)),
    ...(end ? [{ location: { name: "The run's end" }, value: { end: end.code, endedAt } }] : []),
  ]
}

export function buildManifestRecord(manifest: unknown): ChainRecord {
  return { location: { name: "The run's team manifest" }, value: { setup: manifest } }
}

/** Splits agent activity entries into their steps. Every other entry, and every step, becomes one record. */
export async function buildEntryRecords(
  entries: readonly RunLogEntry[],
  payloadStore: PayloadStore,
): Promise<ChainRecord[]> {
  const records: ChainRecord[] = []
  const addSteps = async (conversationId: string, from: number, packed: PackedStep[]): Promise<void> => {
    let position = from
    for (const each of packed) {
      const steps =
        each.type === 'stored'
          ? await unpackSteps(payloadStore, each, locateStep(conversationId, position, 'large value'))
          : [each]
      for (const step of steps)
        records.push({ location: locateStep(conversationId, position++, step.type), value: step, step })
    }
  }
  for (const entry of entries) {
    let value: unknown = entry
    if (entry.type === 'stretch_began') {
      await addSteps(entry.frame.id, entry.frame.length, entry.add)
      value = { ...entry, add: undefined }
    } else if (entry.type === 'stretch_ended' && entry.progress) {
      const { steps, ...progress } = entry.progress
      await addSteps(entry.frame, progress.length - countSteps(steps), steps)
      value = { ...entry, progress }
    }
    records.push({ location: locateEntry(entry), value, entry })
  }
  return records
}

/** A step keeps its key order, as in the conversation's hash chain. Readers build the rest, so its keys are sorted. */
export function serializeRecord({ step, value }: ChainRecord): string {
  return step ? JSON.stringify(value) : stableStringify(value)
}

function locateEntry(entry: RunLogEntry): RecordLocation {
  const about: { frame?: string | { id: string }; request?: { id: string }; decision?: { requestId: string } } = {
    ...(entry as object),
  }
  const conversation = typeof about.frame === 'string' ? about.frame : about.frame?.id
  const subject = about.request?.id ?? about.decision?.requestId ?? conversation
  return {
    name: `The ${entry.type} entry${subject ? ` of ${subject}` : ''}`,
    ...(conversation && { frame: conversation }),
  }
}

function unpackSteps(
  payloadStore: PayloadStore,
  stored: Extract<PackedStep, { type: 'stored' }>,
  location: RecordLocation,
): Promise<Step[]> {
  return payloadStore.get<Step[]>(stored).catch((error) => throwDamagedRecord(location, error))
}
