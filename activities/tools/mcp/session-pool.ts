import { EventEmitter, once } from 'node:events'
import { FermataError } from '../../../common/util/errors.ts'
import type { MCPSettings } from './options.ts'
import { Session } from './session.ts'
import { SessionLossTracker } from './session-loss.ts'

interface PoolEntry {
  session: Session
  /** The id of the owning run. Undefined for the initial session until a run acquires it. */
  owner?: string
  activeCallCount: number
}

const openPools = new Set<SessionPool>()

/** Closes the sessions of the ended run `runId`, so that they do not cause eviction of an active run's session. */
export async function closeRunSessions(runId: string): Promise<void> {
  await Promise.all([...openPools].map((pool) => pool.closeRun(runId)))
}

/** Allocates sessions to runs, up to `maxSessions`. */
export class SessionPool {
  private readonly settings: MCPSettings
  readonly lossTracker = new SessionLossTracker()
  /** Ordered from least to most recently used. Includes sessions that are closing. */
  private readonly entries = new Set<PoolEntry>()
  private readonly changes = new EventEmitter().setMaxListeners(0)
  private isClosed = false

  constructor(settings: MCPSettings, initialSession: Session) {
    this.settings = settings
    this.entries.add({ session: initialSession, activeCallCount: 0 })
    openPools.add(this)
  }

  async withSession<Result>(
    runId: string,
    signal: AbortSignal,
    work: (session: Session) => Promise<Result>,
  ): Promise<Result> {
    const entry = await this.acquireEntry(this.settings.sessions === 'per-run' ? runId : '', signal)
    try {
      await entry.session.ready
      return await work(entry.session)
    } finally {
      entry.activeCallCount--
      if (this.entries.delete(entry)) this.entries.add(entry)
      if (entry.activeCallCount === 0 && entry.session.isUnusable) await this.closeEntry(entry)
      this.changes.emit('change')
    }
  }

  async closeRun(runId: string): Promise<void> {
    this.lossTracker.deleteRun(runId)
    await Promise.all([...this.entries].filter(({ owner }) => owner === runId).map((entry) => this.closeEntry(entry)))
  }

  async close(): Promise<void> {
    this.isClosed = true
    openPools.delete(this)
    await Promise.all([...this.entries].map((entry) => this.closeEntry(entry)))
  }

  private async acquireEntry(owner: string, signal: AbortSignal): Promise<PoolEntry> {
    for (;;) {
      signal.throwIfAborted()
      if (this.isClosed) throw new FermataError('MCP_UNAVAILABLE', 'Its MCP server was disconnected.', { kind: 'tool' })
      const entry = this.findOrCreateEntry(owner)
      if (entry) {
        entry.owner = owner
        entry.activeCallCount++
        return entry
      }
      const idle = [...this.entries].filter(({ activeCallCount }) => activeCallCount === 0)
      // Evicts an unusable session first, so that concurrent waiters do not each close a healthy one.
      const victim = idle.find(({ session }) => session.isUnusable) ?? idle[0]
      await (victim ? this.closeEntry(victim) : once(this.changes, 'change', { signal }))
    }
  }

  private findOrCreateEntry(owner: string): PoolEntry | undefined {
    const usable = [...this.entries].filter(({ session }) => !session.isUnusable)
    const existing = usable.find((entry) => entry.owner === owner) ?? usable.find((entry) => entry.owner === undefined)
    if (existing || this.entries.size >= this.settings.maxSessions) return existing
    const entry = { session: new Session(this.settings), activeCallCount: 0 }
    this.entries.add(entry)
    return entry
  }

  private async closeEntry(entry: PoolEntry): Promise<void> {
    await entry.session.close()
    this.entries.delete(entry)
    this.changes.emit('change')
  }
}
