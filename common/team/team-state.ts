import type { Json } from '../conversation/messages.ts'
import type { OutputRef } from '../protocol/output-refs.ts'

/** The message type of both mailboxes and the message bus. */
export interface TeamMessage {
  id: string
  from: string
  /** An agent, a task's id, or `*`. */
  to: string
  type: string
  payload: Json
  timestamp: number
}

export interface MemoryEntry {
  value?: Json
  /** An output reference that replaces `value`, for a task's result or a value written before a continue-as-new. */
  quote?: OutputRef
  by: string
  /** How many tasks will have completed when it expires. */
  expiresAt?: number
  /** The version of the state that its write made. */
  version?: number
}

export const BOARD_STATUSES = ['pending', 'in_progress', 'completed', 'failed', 'cancelled'] as const

export interface BoardItem {
  id: string
  subject: string
  description?: string
  status: (typeof BOARD_STATUSES)[number]
  owner?: string
  output?: string
}

export interface Group {
  name: string
  leader: string
  members: string[]
}

/** The only way in which team state changes. The workflow applies each, and readers apply the same ones again. */
export type TeamChange =
  /** With no entry, the key is deleted. */
  | { type: 'write'; key: string; entry?: MemoryEntry }
  | { type: 'turn' }
  | { type: 'board'; item: BoardItem }
  | { type: 'group'; group: Group }
  /** `boxes` are the ids of the mailboxes that queue `message`. Code agents receive it immediately. */
  | { type: 'post'; message: TeamMessage; boxes: string[] }
  | { type: 'read'; box: string }
  /** Returns messages to the front of a mailbox, because no model call received them. */
  | { type: 'requeue'; box: string; messages: TeamMessage[] }

/** Memory, blackboard, board, teams and mailboxes. Keys come from models, so these are maps and not objects. */
export class TeamState {
  readonly memory = new Map<string, MemoryEntry>()
  readonly board = new Map<string, BoardItem>()
  readonly groups = new Map<string, Group>()
  readonly mailboxes = new Map<string, TeamMessage[]>()
  /** Completed tasks, counted once something can expire. */
  turns = 0
  posted = 0
  /** The number of changes applied. */
  version = 0
  /** The approximate size of the state, in JSON characters. */
  chars = 0

  apply(change: TeamChange): void {
    this.version++
    switch (change.type) {
      case 'write':
        this.put(this.memory, change.key, change.entry)
        break
      case 'turn':
        this.turns++
        for (const [key, { expiresAt = Infinity }] of this.memory)
          if (expiresAt <= this.turns) this.put(this.memory, key, undefined)
        break
      case 'board':
        this.put(this.board, change.item.id, change.item)
        break
      case 'group':
        this.put(this.groups, change.group.name, change.group)
        break
      case 'post':
        this.posted++
        this.chars += (countChars(change.message) + 1) * change.boxes.length
        for (const box of change.boxes)
          this.mailboxes.get(box)?.push(change.message) ?? this.mailboxes.set(box, [change.message])
        break
      case 'requeue':
        this.chars += countChars(change.messages)
        this.mailboxes.set(change.box, [...change.messages, ...(this.mailboxes.get(change.box) ?? [])])
        break
      case 'read':
        this.chars = Math.max(0, this.chars - countChars(this.mailboxes.get(change.box)))
        this.mailboxes.delete(change.box)
    }
  }

  toJSON(): SavedTeamState {
    const { memory, board, groups, mailboxes, turns, posted, version } = this
    const counts = { turns, posted, version }
    return { memory: [...memory], board: [...board], groups: [...groups], mailboxes: [...mailboxes], counts }
  }

  static from(saved: SavedTeamState | undefined): TeamState {
    const state = Object.assign(new TeamState(), saved?.counts)
    for (const name of PARTS) for (const [key, value] of saved?.[name] ?? []) state[name].set(key, value as never)
    for (const name of PARTS) for (const value of state[name].values()) state.chars += countChars(value)
    return state
  }

  private put<Value>(map: Map<string, Value>, key: string, value: Value | undefined): void {
    this.chars += countChars(value) - countChars(map.get(key))
    // Memory is in the order of its latest writes, which is what a summary shows.
    if (value === undefined || map === this.memory) map.delete(key)
    if (value !== undefined) map.set(key, value)
  }
}

const PARTS = ['memory', 'board', 'groups', 'mailboxes'] as const

export interface SavedTeamState extends Record<(typeof PARTS)[number], [string, unknown][]> {
  counts: Pick<TeamState, 'turns' | 'posted' | 'version'>
}

export function countChars(value: unknown): number {
  return JSON.stringify(value)?.length ?? 0
}
