import { hash } from 'node:crypto'
import type { Payload } from '@temporalio/common'
import stableStringify from 'fast-json-stable-stringify'
import type { AgentActivityInput } from '../../common/protocol/agent-activity.ts'
import { isRecord } from '../../common/util/fields.ts'
import { decrypt } from '../../history/encryption/cipher.ts'
import type { HistoryEvent } from '../../history/reader/journal.ts'
import { findStorageReference, type PayloadStore } from '../../history/storage/payload-store.ts'
import { createFinding, type Finding, locateEvent, locateStep, type RecordLocation } from './findings.ts'

const EXCERPT_CHARS = 60
const LEAD_CHARS = 20

/** The payloads that workflow code produced during the replay of one execution. */
export class ReplayPayloads {
  private readonly payloads = new Map<string, Payload>()

  add(payload: Payload): void {
    this.payloads.set(computeFingerprint(payload), payload)
  }

  /** Finds the first workflow payload in `events` that the replay did not produce. `error` is the replay's error. */
  async findFirstDifference(
    events: HistoryEvent[],
    execution: number,
    payloadStore: PayloadStore,
    error: string | undefined,
  ): Promise<Finding | undefined> {
    const stopped = error === undefined ? '' : `. Temporal stopped the replay: ${summarizeReplayError(error)}`
    for (const event of events) {
      const [what, payloads] = getWorkflowPayloads(event) ?? []
      for (const payload of payloads ?? []) {
        const stored = findStorageReference(payload)
        const recorded = decrypt(payloadStore.keys, stored ? await payloadStore.getPayload(stored) : payload)
        if (this.payloads.has(computeFingerprint(recorded))) continue
        if (await this.hasEquivalent(recorded, getNormalizer(event, events), payloadStore)) continue
        const location = locateEvent(execution, Number(event.eventId))
        const [named, difference] =
          (await this.findActivityDifference(await payloadStore.decode(recorded), location, payloadStore)) ?? []
        return createFinding(
          named ?? location,
          `does not replay: ${difference ?? `this code gives another ${what}`}${stopped}`,
        )
      }
    }
    if (error === undefined) return undefined
    return { message: `Execution ${execution + 1} does not replay${stopped}.`, execution: execution + 1 }
  }

  private async hasEquivalent(
    recorded: Payload,
    normalize: Normalizer | undefined,
    store: PayloadStore,
  ): Promise<boolean> {
    if (!normalize) return false
    const expected = normalize(await store.decode(recorded))
    // The payloads that have a normalizer are the last that an execution produces.
    for (const payload of [...this.payloads.values()].reverse())
      if (normalize(await store.decode(payload)) === expected) return true
    return false
  }

  /** If `recorded` is an agent activity's input, compares it with the replay's input to the same activity. */
  private async findActivityDifference(
    recorded: unknown,
    event: RecordLocation,
    payloadStore: PayloadStore,
  ): Promise<[RecordLocation, string] | undefined> {
    if (!isAgentActivityInput(recorded)) return undefined
    const { frame, stretch, add } = recorded
    const name = `Agent activity ${stretch + 1} of ${frame.id} (${event.name.toLowerCase()})`
    const whole = { ...event, frame: frame.id, step: frame.length + 1, name }
    for (const payload of this.payloads.values()) {
      const replayed = await payloadStore.decode(payload)
      if (!isAgentActivityInput(replayed) || replayed.frame.id !== frame.id || replayed.stretch !== stretch) continue
      const at = add.findIndex((step, index) => JSON.stringify(step) !== JSON.stringify(replayed.add[index]))
      const step = add[at]
      if (!step) return [whole, formatDifference(recorded, replayed)]
      return [
        { ...event, ...locateStep(frame.id, frame.length + at, step.type) },
        formatDifference(step, replayed.add[at]),
      ]
    }
    return [whole, 'this code does not start it']
  }
}

/** Extracts the message from the SDK's debug dump in `error`. */
function summarizeReplayError(error: string): string {
  return (/message: "(.+?)", source:/.exec(error)?.[1] ?? error).replace(/\.$/, '')
}

function isAgentActivityInput(value: unknown): value is AgentActivityInput {
  const { frame, add } = (value ?? {}) as Partial<AgentActivityInput>
  return typeof frame?.id === 'string' && Array.isArray(add)
}

function formatDifference(recorded: unknown, replayed: unknown): string {
  const [before, now] = [JSON.stringify(recorded), JSON.stringify(replayed) ?? 'nothing']
  let same = 0
  while (same < before.length && before[same] === now[same]) same++
  const from = Math.max(0, same - LEAD_CHARS)
  const excerpt = (text: string): string => `‹${text.slice(from, from + EXCERPT_CHARS)}›`
  return `the record has ${excerpt(before)} where this code gives ${excerpt(now)}`
}

/** Returns the payloads in `event` that workflow code produced. */
function getWorkflowPayloads(event: HistoryEvent): [what: string, payloads: Payload[] | null | undefined] | undefined {
  const scheduled = event.activityTaskScheduledEventAttributes
  if (scheduled) return [`input for ${scheduled.activityType?.name}`, scheduled.input?.payloads]
  const memo = event.workflowPropertiesModifiedEventAttributes?.upsertedMemo
  if (memo) return ['record of approvals and failures', Object.values(memo.fields ?? {})]
  const result =
    event.workflowExecutionCompletedEventAttributes?.result ??
    event.workflowExecutionFailedEventAttributes?.failure?.applicationFailureInfo?.details
  if (result) return ['result', result.payloads]
  const snapshot = event.workflowExecutionContinuedAsNewEventAttributes?.input
  return snapshot ? ['state for the next execution', snapshot.payloads] : undefined
}

function computeFingerprint({ data }: Payload): string {
  return hash('sha256', data?.length ? data : '', 'base64')
}

type Normalizer = (value: unknown) => string

/** Payloads must match byte for byte, except for two things that depend on a release's source and not on its decisions. */
function getNormalizer(event: HistoryEvent, events: HistoryEvent[]): Normalizer | undefined {
  // The key order of the snapshot.
  if (event.workflowExecutionContinuedAsNewEventAttributes) return stableStringify
  // Format 1, which has no patch marker, failed a run on a bug in workflow code, and stored the runtime's wording.
  const isFormat1 = !events.some((each) => each.markerRecordedEventAttributes?.details?.['patch-data'])
  const failure = events.at(-1)?.workflowExecutionFailedEventAttributes?.failure
  if (!isFormat1 || failure?.applicationFailureInfo?.type !== 'INTERNAL_ERROR') return undefined
  return (value) => JSON.stringify(Array.isArray(value) ? value.map(omitBugMessage) : omitBugMessage(value))
}

/** `value` is the run's summary or one of its events. */
function omitBugMessage(value: unknown): unknown {
  if (!isRecord(value) || !isRecord(value.error) || value.error.code !== 'INTERNAL_ERROR') return value
  return { ...value, error: { ...value.error, message: undefined } }
}
