const SIGNALS = ['SIGINT', 'SIGTERM'] as const

export type Drain = (context: { appHandlesIt: boolean }) => Promise<'exit' | 'stay'>

const drains = new Set<Drain>()
let isDraining = false

/** Calls `drain` on SIGINT or SIGTERM; a second one exits unless the application listens too. Returns an unsubscribe. */
export function onShutdownSignal(drain: Drain): () => void {
  if (drains.size === 0) for (const signal of SIGNALS) process.on(signal, handleSignal)
  drains.add(drain)
  return () => {
    if (drains.delete(drain) && drains.size === 0) stopListening()
  }
}

async function handleSignal(signal: NodeJS.Signals): Promise<void> {
  const appHandlesIt = process.listenerCount(signal) > 1 + countSignalExitListeners()
  if (!isDraining) {
    isDraining = true
    const exitActions = await Promise.all([...drains].map((drain) => drain({ appHandlesIt }).catch(() => 'exit')))
    isDraining = false
    if (!exitActions.includes('exit')) return
  }
  if (appHandlesIt) return
  stopListening()
  process.kill(process.pid, signal)
}

function stopListening(): void {
  for (const signal of SIGNALS) process.off(signal, handleSignal)
}

/** Many libraries listen through `signal-exit`, which only cleans up. Versions 3 and 4 each count their listeners. */
function countSignalExitListeners(): number {
  const emitters = [
    Reflect.get(process, '__signal_exit_emitter__'),
    Reflect.get(globalThis, Symbol.for('signal-exit emitter')),
  ]
  return emitters.reduce((sum, emitter) => sum + (emitter?.count ?? 0), 0)
}
