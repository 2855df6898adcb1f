import { workflowInfo } from '@temporalio/workflow'
import type { Json } from '../../common/conversation/messages.ts'
import { hasRule } from '../../common/protocol/format.ts'
import { type ConversationRef, createMemoryOutputRef } from '../../common/protocol/output-refs.ts'
import type { ConversationState, Parent, RunSnapshot } from '../../common/protocol/run-snapshot.ts'
import { ERROR, EVERYONE } from '../../common/team/commands.ts'
import { countChars, type TeamChange, TeamState } from '../../common/team/team-state.ts'
import type { ErrorInfo } from '../../common/util/errors.ts'
import type { ConversationSpec } from '../agent/conversation-store.ts'
import type { EventLog } from '../run/event-log.ts'
import type { RunConfig } from '../run/run-config.ts'
import type { RunControl } from '../run/run-control.ts'

type Snapshot = Pick<RunSnapshot, 'team' | 'unsaved' | 'signalled' | 'outside'>

interface Dependencies {
  config: RunConfig
  events: EventLog
  control: Pick<RunControl, 'recordFailure'>
}

/** The sender of a message from a person or a program outside the run. */
export const USER_SENDER = 'user'
/** The sender of the engine's own messages. */
export const ENGINE_SENDER = 'fermata'

const MAX_SNAPSHOT_VALUE_CHARS = 400

/** Distinct from the agents' mailbox ids, because a task's id may equal an agent's name. */
export const getTaskMailboxId = (taskId: string): string => `task:${taskId}`

/** The team's memory, board, groups and mailboxes. Every change goes through `applyChange`, and so into history. */
export class TeamStateManager {
  readonly state: TeamState
  /** The memory keys that the team's store does not have yet. */
  readonly unsavedKeys: string[]
  /** Writes and messages from signals or from the engine, which `BackgroundWork` applies. */
  readonly queuedPublications: Snapshot['signalled']
  /** The parent of the handlers that those messages trigger. */
  readonly handlerParent: Parent
  /** Each completed task's result is written to memory. */
  storesResults = false
  /** Called when there may be work that no task waits for. */
  onBackgroundWork?: () => void
  private readonly dependencies: Dependencies
  private hasExpiringEntries: boolean

  constructor(snapshot: Snapshot, dependencies: Dependencies) {
    this.dependencies = dependencies
    this.state = TeamState.from(snapshot.team)
    this.unsavedKeys = snapshot.unsaved
    this.queuedPublications = snapshot.signalled
    this.handlerParent = snapshot.outside
    this.hasExpiringEntries = this.state.memory.values().some((entry) => entry.expiresAt !== undefined)
  }

  applyChange(change: TeamChange, task?: string): void {
    const { events } = this.dependencies
    this.state.apply(change)
    if (change.type === 'write' && change.entry?.expiresAt !== undefined) this.hasExpiringEntries = true
    const lastEvent = events.unpublished.at(-1)
    if (lastEvent?.type === 'team' && lastEvent.task === task) lastEvent.changes.push(change)
    else events.record({ type: 'team', changes: [change], task })
  }

  enqueuePublication(publication: Snapshot['signalled'][number]): void {
    this.queuedPublications.push(publication)
    this.onBackgroundWork?.()
  }

  recordResult(task: string, agent: string, outputRef: ConversationRef): void {
    if (this.hasExpiringEntries) this.applyChange({ type: 'turn' })
    if (!this.storesResults) return
    const entry = { quote: outputRef, by: agent }
    this.applyChange({ type: 'write', key: `${agent}/task:${task}:result`, entry }, task)
  }

  recordNote(task: string, agent: string, key: string, value: Json): void {
    if (!this.storesResults) return
    const entry = { value, by: agent, version: this.state.version + 1 }
    this.applyChange({ type: 'write', key: `${agent}/${key}`, entry }, task)
  }

  /** Publishes an `error` message, if any agent subscribes to those. */
  publishFailure(agent: string, task: string | undefined, { code, message }: ErrorInfo): void {
    if (!this.dependencies.config.manifest.agents.some((each) => each.subscribe?.includes(ERROR))) return
    const payload = { agent, task: task ?? null, code, message }
    this.enqueuePublication({ act: 'post', from: ENGINE_SENDER, to: EVERYONE, type: ERROR, payload })
  }

  /** Fails the run for work that `task` triggered, whose failure the task's own outcome does not show. */
  recordUnhandledFailure(task: string | undefined, error: ErrorInfo): void {
    this.dependencies.control.recordFailure(error)
    this.dependencies.events.record({ type: 'unheard_failure', task, error })
  }

  /** Moves the conversation's messages from their mailboxes into the steps that its next activity is sent. */
  deliverMessages(conversation: ConversationState, spec: ConversationSpec): void {
    for (const box of this.listNonEmptyMailboxes(spec)) {
      const messages = this.state.mailboxes.get(box) ?? []
      this.applyChange({ type: 'read', box }, spec.task)
      conversation.add.push({ type: 'mail', messages })
      if (hasRule(this.dependencies.config, 'requeuesUnseenMessages'))
        conversation.unseen = [...(conversation.unseen ?? []), { box, messages }]
    }
  }

  /** Returns to their mailboxes the messages of a conversation that ended before a model call received them. */
  requeueUnseenMessages(conversation: ConversationState, { task }: ConversationSpec): void {
    for (const unseen of conversation.unseen?.toReversed() ?? []) this.applyChange({ type: 'requeue', ...unseen }, task)
    conversation.unseen = undefined
  }

  /** A person's message reaches an agent even as it finishes. A teammate's waits for the agent's next task. */
  hasUserMessage(spec: ConversationSpec): boolean {
    return this.listNonEmptyMailboxes(spec).some((box) =>
      this.state.mailboxes.get(box)?.some(({ from }) => from === USER_SENDER),
    )
  }

  listNonEmptyMailboxes({ address, task, role, agent }: ConversationSpec): string[] {
    if (this.state.mailboxes.size === 0 || agent.backend !== 'llm') return []
    const mailboxIds = new Set([address, role === 'task' && task ? getTaskMailboxId(task) : undefined])
    return [...mailboxIds].filter((id): id is string => id !== undefined && this.state.mailboxes.has(id))
  }

  /** History already has each memory value, so the snapshot holds a large one as a reference. */
  toSnapshot(): Snapshot {
    const unsavedKeys = new Set(this.unsavedKeys)
    const team = this.state.toJSON()
    team.memory = [...this.state.memory].map(([key, entry]) => {
      const { value, version, ...fields } = entry
      if (!version || unsavedKeys.has(key) || countChars(value) < MAX_SNAPSHOT_VALUE_CHARS) return [key, entry]
      const quote = createMemoryOutputRef(this.dependencies.config, workflowInfo().originalExecutionRunId, version)
      return [key, { ...fields, version, quote }]
    })
    return { team, unsaved: this.unsavedKeys, signalled: this.queuedPublications, outside: this.handlerParent }
  }
}
