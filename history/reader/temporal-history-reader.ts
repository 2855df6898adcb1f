import { LRUCache } from 'lru-cache'
import type { Decision, PendingApproval } from '../../common/protocol/approvals.ts'
import { describeNewerFormat, isNewerFormat } from '../../common/protocol/format.ts'
import type {
  Execution,
  MemoryView,
  RecordedPlan,
  RunHistoryReader,
  TaskState,
} from '../../common/protocol/history-reader.ts'
import type { AgentOutput, ConversationRef, OutputSource } from '../../common/protocol/output-refs.ts'
import type { RunInput } from '../../common/protocol/run-input.ts'
import type { RunLogEntry } from '../../common/protocol/run-log.ts'
import type { Step, Stored } from '../../common/protocol/steps.ts'
import type { TeamManifest } from '../../common/protocol/team-manifest.ts'
import type { RunProgress } from '../../common/protocol/workflow-events.ts'
import { toTask } from '../../common/tasks/graph.ts'
import { hashJson } from '../../common/util/hash.ts'
import type { TemporalConnection } from '../connection/temporal-connection.ts'
import { buildPendingApproval } from '../views/approval-views.ts'
import { readTaskResults } from '../views/run-views.ts'
import { readMemoryValues } from '../views/team-view.ts'
import type { SignalledDecision } from './journal.ts'
import { LiveJournal } from './live-journal.ts'
import { getExecutionId, RunReader } from './run-reader.ts'
import { joinRanges, StepIndex, type StepRange } from './step-index.ts'
import type { TaskProjection } from './task-projection.ts'

/** An execution's history is at most some tens of MiB, and usually far less. */
const CACHE = { max: 32, ttl: 120_000, ttlAutopurge: true, updateAgeOnGet: true }

/** Reads run history for a worker's activities on a cache miss. */
export class TemporalHistoryReader implements RunHistoryReader {
  private readonly connection: TemporalConnection
  private readonly journals = new LRUCache<string, LiveJournal>(CACHE)
  private readonly readers = new LRUCache<string, RunReader>(CACHE)
  private readonly indexes = new WeakMap<RunLogEntry[], { index: StepIndex; count: number }>()

  constructor(connection: TemporalConnection) {
    this.connection = connection
  }

  async readSteps(execution: Execution, ref: ConversationRef): Promise<Step[]> {
    const journal = await this.readUntil(execution, () => true)
    let ranges: StepRange[] = []
    const hasAllSteps = (entries: RunLogEntry[]): boolean => this.getIndex(entries).getLength(ref.id) >= ref.length
    const collectRanges = (entries: RunLogEntry[]): boolean => {
      ranges = ranges.concat(this.getIndex(entries).listRanges(ref.id))
      return hasAllSteps(entries)
    }

    let isComplete = false
    for (const segment of journal.segments.slice(ref.since))
      isComplete ||= collectRanges(await this.connection.payloadStore.get(segment))
    if (!isComplete) collectRanges((await this.readUntil(execution, ({ entries }) => hasAllSteps(entries))).entries)
    return (await joinRanges(ranges, this.connection.payloadStore)).slice(0, ref.length)
  }

  async readManifest(execution: Execution): Promise<TeamManifest> {
    return (await this.readUntil(execution, ({ manifest }) => manifest !== undefined)).manifest as TeamManifest
  }

  async readRunOutput(
    execution: Execution,
    source: Exclude<OutputSource, { type: 'conversation' }>,
  ): Promise<AgentOutput> {
    if (source.type === 'memory')
      return (await this.getSyncedReader(execution)).projection.team.getOutputAt(source.version)
    const { input } = await this.readUntil(execution, () => true)
    const { output = '', structured } = (input as RunInput).reused?.[source.taskId] ?? {}
    return { output, structured }
  }

  async readPlan(execution: Execution): Promise<RecordedPlan> {
    const { projection } = await this.getSyncedReader(execution)
    const toTaskState = ({ node, status }: TaskProjection): TaskState => {
      return { ...toTask(node), assignee: projection.conversations.get(node.id)?.agent ?? node.spec.assignee, status }
    }
    return {
      tasks: () => [...projection.tasks.values()].map(toTaskState),
      task: (id) => (projection.tasks.has(id) ? toTaskState(projection.tasks.get(id) as TaskProjection) : undefined),
      resultOf: async (id) =>
        (await readTaskResults({ projection, payloadStore: this.connection.payloadStore }, [id])).get(id),
    }
  }

  async readMemory(execution: Execution, version: number): Promise<MemoryView> {
    const known = this.readers.get(execution.workflowId)
    const isCurrent = known && getExecutionId(known.description ?? {}) === execution.runId
    const { projection } =
      isCurrent && known.projection.team.changes.length >= version ? known : await this.getSyncedReader(execution)
    return {
      keys: () => projection.team.keys(),
      get: async (key) => {
        const entry = projection.team.getEntryAt(key, version)
        return entry && (await readMemoryValues({ projection, payloadStore: this.connection.payloadStore }, [entry]))[0]
      },
    }
  }

  async findPendingApproval(execution: Execution, requestId: string): Promise<PendingApproval | undefined> {
    const { projection, signalled } = await this.getSyncedReader(execution)
    const approval = projection.approvals.get(requestId)
    return approval && projection.pending.has(approval)
      ? buildPendingApproval({ projection, signalled, payloadStore: this.connection.payloadStore }, approval)
      : undefined
  }

  async getSignalTime(execution: Execution, decision: Decision): Promise<number> {
    const expectedHash = hashJson(decision)
    const findSignal = ({ signalled }: LiveJournal): SignalledDecision | undefined =>
      signalled.find((each) => hashJson(each.decision) === expectedHash)
    return (
      findSignal(await this.readUntil(execution, (journal) => findSignal(journal) !== undefined)) as SignalledDecision
    ).at
  }

  async getCancellationReason({ workflowId, runId }: Execution): ReturnType<RunHistoryReader['getCancellationReason']> {
    const { workflowExtendedInfo, workflowExecutionInfo: info } = await this.connection.describe(workflowId, runId)
    if (workflowExtendedInfo?.cancelRequested || info?.closeTime) return 'cancelled'
    return (await this.connection.payloadStore.decode<RunProgress>(info?.memo?.fields?.status))?.moving
      ? 'moving'
      : 'later'
  }

  async archiveHistorySegment(execution: Execution): Promise<Stored> {
    const description = await this.connection.describe(execution.workflowId, execution.runId)
    const length = Number(description.workflowExecutionInfo?.historyLength)
    const journal = await this.readUntil(execution, ({ lastEventId }) => lastEventId >= length)
    // This release would drop unknown entry types. Throwing retries the activity, so a newer worker can run it.
    if (isNewerFormat(journal)) throw new Error(describeNewerFormat(journal))
    this.journals.delete(execution.runId)
    return this.connection.payloadStore.put(execution.workflowId, journal.entries)
  }

  store(runId: string, steps: Step[]): Promise<Stored> {
    return this.connection.payloadStore.put(runId, steps)
  }

  private async getSyncedReader({ workflowId }: Execution): Promise<RunReader> {
    const reader = this.readers.get(workflowId) ?? new RunReader(this.connection, workflowId)
    this.readers.set(workflowId, reader)
    await reader.sync()
    return reader
  }

  /** Activities request only data that the workflow has processed, so it is in the history and no read blocks. */
  private async readUntil(execution: Execution, predicate: (journal: LiveJournal) => boolean): Promise<LiveJournal> {
    const journal = this.journals.get(execution.runId) ?? new LiveJournal(this.connection, execution)
    this.journals.set(execution.runId, journal)
    while (journal.lastEventId === 0 || !predicate(journal)) {
      const before = journal.lastEventId
      await journal.next()
      if (journal.lastEventId === before && !predicate(journal))
        throw new Error(
          `History of run "${execution.workflowId}" ends at event ${before}, before the steps that the activity's input references.`,
        )
    }
    return journal
  }

  private getIndex(entries: RunLogEntry[]): StepIndex {
    const indexed = this.indexes.get(entries) ?? { index: new StepIndex(), count: 0 }
    this.indexes.set(entries, indexed)
    for (const entry of entries.slice(indexed.count)) indexed.index.add(entry)
    indexed.count = entries.length
    return indexed.index
  }
}
