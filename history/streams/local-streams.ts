import { EventEmitter } from 'node:events'
import type { LiveActivity, LocalStreams } from '../../common/protocol/agent-activity.ts'

/** Agent activities that stream in this process. Subscribers receive each delta without a server request. */
export class StreamHub implements LocalStreams {
  private readonly readers = new Map<string, Set<() => LiveActivity>>()
  private readonly changes = new EventEmitter().setMaxListeners(0)

  open(runId: string, read: () => LiveActivity): ReturnType<LocalStreams['open']> {
    const readers = this.readers.get(runId) ?? new Set()
    this.readers.set(runId, readers.add(read))
    return {
      notify: () => void this.changes.emit(`run:${runId}`),
      close: () => void (readers.delete(read) && readers.size === 0 && this.readers.delete(runId)),
    }
  }

  read(runId: string): LiveActivity[] {
    return [...(this.readers.get(runId) ?? [])].map((read) => read())
  }

  /** Returns an unsubscribe function. */
  onChange(runId: string, listener: () => void): () => void {
    this.changes.on(`run:${runId}`, listener)
    return () => void this.changes.off(`run:${runId}`, listener)
  }
}
