import type { AgentOutput } from '../../common/protocol/output-refs.ts'
import { formatMemoryValue } from '../../common/team/memory-summary.ts'
import { type MemoryEntry, type TeamChange, TeamState } from '../../common/team/team-state.ts'
import type { LifecycleBody } from '../views/run-event.ts'

/** Every change to a run's team state, so that it can be read as of any version. */
export class TeamLog {
  readonly changes: { change: TeamChange; task?: string }[] = []
  /** The versions at which each key was written. `turns` lists the versions at which a turn ended. */
  private readonly writes = new Map<string, number[]>()
  private readonly turns: number[] = []

  /** Appends `change` and returns its lifecycle event, if it has one. */
  add(change: TeamChange, task: string | undefined): LifecycleBody | undefined {
    const version = this.changes.push({ change, task })
    switch (change.type) {
      case 'write': {
        const { key, entry } = change
        this.writes.get(key)?.push(version) ?? this.writes.set(key, [version])
        return { type: 'memory_write', key, value: entry?.value, agent: entry?.by, task, version }
      }
      case 'post':
        return { type: 'message', message: change.message, task, version }
      case 'board':
        return { type: 'board_update', item: change.item, task, version }
      case 'group':
        return { type: 'team_created', team: change.group, task, version }
      case 'turn':
        this.turns.push(version)
    }
    return undefined
  }

  getStateAt(version: number): TeamState {
    const state = new TeamState()
    for (const { change } of this.changes.slice(0, version)) state.apply(change)
    return state
  }

  /** Returns the value written at `version`, formatted for a model. */
  getOutputAt(version: number): AgentOutput {
    const change = this.changes[version - 1]?.change
    return { output: change?.type === 'write' ? formatMemoryValue(change.entry?.value) : '' }
  }

  keys(): string[] {
    return [...this.writes.keys()]
  }

  /** Returns the entry of `key` at `version` without a full replay. Searches backwards, since most reads are recent. */
  getEntryAt(key: string, version: number): MemoryEntry | undefined {
    const isPast = (each: number): boolean => each <= version
    const change = this.changes[(this.writes.get(key)?.findLast(isPast) ?? 0) - 1]?.change
    const entry = change?.type === 'write' ? change.entry : undefined
    return (entry?.expiresAt ?? Infinity) > this.turns.findLastIndex(isPast) + 1 ? entry : undefined
  }
}
