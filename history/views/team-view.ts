import type { Json, JsonObject } from '../../common/conversation/messages.ts'
import { getRoster, listAgentNames } from '../../common/protocol/team-manifest.ts'
import { EVERYONE } from '../../common/team/commands.ts'
import type { BoardItem, Group, MemoryEntry, TeamMessage } from '../../common/team/team-state.ts'
import { FermataError } from '../../common/util/errors.ts'
import { formatNames, formatSuggestion } from '../../common/util/text.ts'
import type { RunProjection } from '../reader/run-projection.ts'
import { readTranscripts } from '../reader/transcripts.ts'
import type { RunSource } from './run-source.ts'

/** The shared state of a run's agents. */
export interface TeamSnapshot {
  /** The number of changes in this snapshot. Each team state event has its own `version`. */
  version: number
  memory: JsonObject
  board: BoardItem[]
  teams: Group[]
  /** All sent messages. `unreadBy` lists the agents that have not received the message yet. */
  messages: (TeamMessage & { unreadBy: string[] })[]
}

export async function buildTeamSnapshot(source: RunSource, at: number | undefined): Promise<TeamSnapshot> {
  const { team } = source.projection
  const version = at ?? team.changes.length
  if (!Number.isInteger(version) || version < 0 || version > team.changes.length)
    throw new FermataError(
      'INVALID_INPUT',
      `"at" must be a version of this run's state, from 0 to ${team.changes.length}.`,
    )

  const { memory, board, groups, mailboxes } = team.getStateAt(version)
  const unread = new Map(
    [...mailboxes].map(([mailboxId, messages]) => [mailboxId, new Set(messages.map(({ id }) => id))]),
  )
  const messages = team.changes.slice(0, version).flatMap(({ change }) => {
    if (change.type !== 'post') return []
    return {
      ...change.message,
      unreadBy: change.boxes.filter((mailboxId) => unread.get(mailboxId)?.has(change.message.id)),
    }
  })
  const values = await readMemoryValues(source, [...memory.values()])
  return structuredClone({
    version,
    memory: Object.fromEntries([...memory.keys()].map((key, index) => [key, values[index] ?? null])),
    board: [...board.values()],
    teams: [...groups.values()],
    messages,
  })
}

export async function readMemoryValues(
  source: Pick<RunSource, 'projection' | 'payloadStore'>,
  entries: MemoryEntry[],
): Promise<(Json | undefined)[]> {
  const referencedIds = entries.flatMap(({ quote }) => quote?.id ?? [])
  const { resolveOutput } = await readTranscripts(source, referencedIds)
  return entries.map(({ quote, value }) => (quote ? resolveOutput(quote).output : value))
}

/** Accepts any name until the run has loaded its team manifest. The run then records a warning if `to` is unknown. */
export function assertReachableRecipient({ manifest, tasks, team }: RunProjection, to: string): void {
  const status = tasks.get(to)?.status
  if (status && ['completed', 'failed', 'skipped'].includes(status))
    throw new FermataError(
      'INVALID_RECIPIENT',
      `The task "${to}" is ${status}. Send to an agent, or fork the run when it ends.`,
    )
  if (!manifest || status || to === EVERYONE) return
  const members = team.changes.flatMap(({ change }) => (change.type === 'group' ? change.group.members : []))
  const known = [...new Set([...listAgentNames(getRoster(manifest)), ...members])]
  if (known.includes(to)) return
  throw new FermataError(
    'INVALID_RECIPIENT',
    `${formatNames([to])} is neither an agent name nor a task id.${formatSuggestion(to, known)} The agents are ${formatNames(known)}.`,
  )
}
