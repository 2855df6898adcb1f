import type { RunLogEntry } from '../../common/protocol/run-log.ts'
import type { OpenExport } from '../../history/reader/export-reader.ts'
import { type HistoryEvent, Journal } from '../../history/reader/journal.ts'
import type { PayloadStore } from '../../history/storage/payload-store.ts'
import { createFinding, type Finding, locateEvent, throwDamagedRecord } from './findings.ts'
import { buildEntryRecords, serializeRecord } from './records.ts'

/** Checks that event ids are consecutive from 1. A reader would silently skip an out-of-order event. */
export function checkNumbering({ executions }: OpenExport): Finding[] {
  return executions.flatMap(({ events }, index) => {
    const position = events.length === 0 ? 0 : events.findIndex(({ eventId }, at) => Number(eventId) !== at + 1)
    return position < 0 ? [] : createFinding(locateEvent(index, position + 1), 'is missing or out of order')
  })
}

export async function readJournals({ executions, payloadStore }: OpenExport): Promise<Journal[]> {
  const journals: Journal[] = []
  for (const [index, { events }] of executions.entries()) {
    const journal = new Journal(payloadStore)
    await journal
      .ingest(events)
      .catch((error) => throwDamagedRecord(locateEvent(index, journal.lastEventId + 1), error))
    journals.push(journal)
  }
  for (const [index, segment] of (journals.at(-1)?.segments ?? []).entries())
    await payloadStore.get(segment).catch((error) => throwDamagedRecord({ name: `Segment ${index + 1}` }, error))
  return journals
}

/** Checks that each execution starts with its predecessor's final state, and stores its entries as a segment. */
export async function checkContinuations(
  { executions, payloadStore }: OpenExport,
  journals: Journal[],
): Promise<Finding[]> {
  const findings: Finding[] = []
  const { segments, closeEvent } = journals.at(-1) as Journal
  for (const [index, { entries }] of journals.slice(0, -1).entries()) {
    if (!isStateContinued(executions[index]?.events ?? [], executions[index + 1]?.events ?? []))
      return [
        ...findings,
        createFinding(locateEvent(index + 1, 1), 'does not start with the final state of the previous execution'),
      ]
    const segment = segments[journals[index]?.segments.length ?? 0]
    findings.push(
      ...(await compareWithSegment(
        entries,
        segment ? await payloadStore.get<RunLogEntry[]>(segment) : [],
        payloadStore,
        index,
      )),
    )
  }
  if (closeEvent?.type !== 'continued') return findings
  return [...findings, { message: `The export lacks execution ${closeEvent.next}, which the run continued in.` }]
}

function isStateContinued(earlier: HistoryEvent[], later: HistoryEvent[]): boolean {
  const sent = earlier.at(-1)?.workflowExecutionContinuedAsNewEventAttributes?.input?.payloads ?? []
  const received = later[0]?.workflowExecutionStartedEventAttributes?.input?.payloads ?? []
  const concatBytes = (payloads: typeof sent): Buffer =>
    Buffer.concat(payloads.map(({ data }) => Buffer.from(data ?? [])))
  return sent.length > 0 && concatBytes(sent).equals(concatBytes(received))
}

async function compareWithSegment(
  entries: RunLogEntry[],
  segmentEntries: RunLogEntry[],
  payloadStore: PayloadStore,
  index: number,
): Promise<Finding[]> {
  if (JSON.stringify(entries) === JSON.stringify(segmentEntries)) return []
  const [read, stored] = [
    await buildEntryRecords(entries, payloadStore),
    await buildEntryRecords(segmentEntries, payloadStore),
  ]
  const [longer, other] = read.length < stored.length ? [stored, read] : [read, stored]
  const differing = longer.find((record, at) => !other[at] || serializeRecord(record) !== serializeRecord(other[at]))
  if (!differing) return []
  return [
    createFinding(
      { ...differing.location, execution: index + 1 },
      `differs between execution ${index + 1} and its segment`,
    ),
  ]
}
