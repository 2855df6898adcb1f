import { ExternalStorage, type PayloadCodec, type StorageDriver } from '@temporalio/common'
import { RESUME_SIGNAL } from '../../common/protocol/run-input.ts'
import { getErrorMessage } from '../../common/util/errors.ts'
import { createCodec } from '../../history/encryption/codec.ts'
import type { OpenExport } from '../../history/reader/export-reader.ts'
import type { HistoryEvent } from '../../history/reader/journal.ts'
import type { PayloadStore } from '../../history/storage/payload-store.ts'
import { getWorkflowBundle, loadWorkerModule } from '../../platform/native-runtime.ts'
import type { Finding } from './findings.ts'
import { ReplayPayloads } from './replay-difference.ts'

type Replay = { workflowId: string; history: { events: HistoryEvent[] } }

/**
 * Replays histories sequentially against this release's workflow. Starting the replay worker costs more than most
 * replays, so one worker is reused for all exports. They must have the same keys and storage driver.
 */
export class Replayer {
  private results?: AsyncIterableIterator<{ error?: Error }>
  private next?: Replay
  private taskQueue = 'fermata-replay'
  private payloadStore?: PayloadStore
  private produced = new ReplayPayloads()

  /** Returns the first difference in each execution. */
  async replay({ runId, executions, payloadStore }: OpenExport): Promise<Finding[]> {
    const findings: Finding[] = []
    this.payloadStore = payloadStore
    for (const [index, { events }] of executions.entries()) {
      const taskQueue = getRequiredTaskQueue(events) ?? this.taskQueue
      if (taskQueue !== this.taskQueue) await this.close()
      this.taskQueue = taskQueue
      this.results ??= this.start(payloadStore)
      this.produced = new ReplayPayloads()
      this.next = { workflowId: runId, history: { events } }
      const error = await this.runNext(this.results)
      const finding = await this.produced.findFirstDifference(events, index, payloadStore, error)
      if (finding) findings.push(finding)
      if (!this.results) break
    }
    return findings
  }

  async close(): Promise<void> {
    await this.results?.return?.()
    this.results = undefined
  }

  private async runNext(results: AsyncIterableIterator<{ error?: Error }>): Promise<string | undefined> {
    try {
      const { done, value } = await results.next()
      if (done) throw new Error('The replay worker stopped')
      return value.error && getErrorMessage(value.error)
    } catch (error) {
      // The worker exits when it rejects a history, so the next export starts a new worker.
      this.results = undefined
      return getErrorMessage(error)
    }
  }

  /** Temporal compares only the order of commands, so a codec collects the payloads that the replay produces. */
  private start({ keys, driver: { name, type, store } }: PayloadStore): AsyncIterableIterator<{ error?: Error }> {
    const collector: PayloadCodec = {
      encode: async (payloads) => {
        for (const payload of payloads) this.produced.add(payload)
        return payloads
      },
      decode: createCodec(keys).decode,
    }
    const driver: StorageDriver = {
      name,
      type,
      store,
      retrieve: (context, claims) => (this.payloadStore as PayloadStore).driver.retrieve(context, claims),
    }
    const dataConverter = { payloadCodecs: [collector], externalStorage: new ExternalStorage({ drivers: [driver] }) }
    // The SDK defaults to debug mode, which replays on the calling thread and installs permanent promise hooks.
    // The SDK's types omit `debugMode` and `taskQueue`, so tests check that both still take effect.
    const options = { workflowBundle: getWorkflowBundle(), dataConverter, debugMode: false, taskQueue: this.taskQueue }
    return loadWorkerModule().Worker.runReplayHistories(options, this.histories())
  }

  private *histories(): Generator<Replay> {
    while (this.next) yield this.next
  }
}

/** The workflow compares a `resume` signal's task queue with its worker's, so the replay worker needs the same one. */
function getRequiredTaskQueue(events: HistoryEvent[]): string | undefined {
  const wasResumed = events.some(
    (event) => event.workflowExecutionSignaledEventAttributes?.signalName === RESUME_SIGNAL,
  )
  return (wasResumed && events[0]?.workflowExecutionStartedEventAttributes?.taskQueue?.name) || undefined
}
