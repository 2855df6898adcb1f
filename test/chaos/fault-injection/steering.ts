import type { Evidence } from './evidence'
import { getPayload } from './team-scenario'

const PAUSE_SETTLE_MS = 750
/** A run that is continuing as new, or waiting for a lost worker, can take long to become idle. */
const MAX_PAUSE_MS = 8000

/** Sends, writes, pauses and resumes as the scenario specifies, recording each operation before it is sent. */
export async function steerRun(run: Evidence, handle, status) {
  const pause = run.pauses.find(({ resumedAt }) => !resumedAt)
  if (pause) {
    if (status.paused && status.state === 'suspended') pause.idleAt ??= Date.now()
    if (Date.now() > (pause.idleAt ? pause.idleAt + PAUSE_SETTLE_MS : pause.at + MAX_PAUSE_MS))
      pause.resumedAt = Date.now()
  } else if (status.paused) {
    await handle.resume()
  }

  for (const { after, delivery } of run.scenario.steering.slice(run.sent.length + run.pauses.length)) {
    if (run.requests.length < after) return
    if (!delivery) {
      run.pauses.push({ at: Date.now() })
      await handle.pause()
      continue
    }
    const note: Evidence['sent'][number] = { ...delivery }
    run.sent.push(note)
    const { id, to, type } = delivery
    await (type === 'state' ? handle.remember(`user/${id}`, id) : handle.send(to, getPayload(delivery), { type }))
    note.acceptedAt = Date.now()
  }
}
