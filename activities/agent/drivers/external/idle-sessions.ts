import { LRUCache } from 'lru-cache'
import { closeRunSessions } from '../../../tools/mcp/session-pool.ts'
import type { AcpSession } from './acp-session.ts'

const MAX_IDLE_SESSIONS = 100
const MAX_WAIT_MS = 24 * 3_600_000

interface SessionOwner {
  runId: string
  toolCallId: string
}

/** Bounded by count and TTL: each session is a live process, and this worker may not be notified when its run ends. */
const idleSessions = new LRUCache<string, { runId: string; session: AcpSession }>({
  max: MAX_IDLE_SESSIONS,
  ttl: MAX_WAIT_MS,
  ttlAutopurge: true,
  dispose({ session }, _key, reason) {
    if (reason !== 'delete') void session.end()
  },
})

/** Keys by run and conversation, since one task can run several external agents concurrently. */
function getKey({ runId, toolCallId }: SessionOwner): string {
  return JSON.stringify([runId, toolCallId.split('.')[0]])
}

export function storeIdleSession(owner: SessionOwner, session: AcpSession): void {
  idleSessions.set(getKey(owner), { runId: owner.runId, session })
}

/** Transfers ownership of the session to the caller, which must end it or store it again. */
export function takeIdleSession(owner: SessionOwner): AcpSession | undefined {
  const session = idleSessions.get(getKey(owner))?.session
  idleSessions.delete(getKey(owner))
  return session
}

/**
 * Terminates this process's external agents that are waiting for a permission: those of `runId`, or all of them. With
 * `runId`, whose run must have ended, it also closes that run's MCP sessions.
 */
export async function endBackendSessions(runId?: string): Promise<void> {
  const sessionsToEnd = [...idleSessions.entries()].filter(([, entry]) => runId === undefined || entry.runId === runId)
  for (const [key] of sessionsToEnd) idleSessions.delete(key)
  await Promise.all([...sessionsToEnd.map(([, { session }]) => session.end()), runId && closeRunSessions(runId)])
}
