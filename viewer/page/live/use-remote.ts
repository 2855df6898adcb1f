import { useEffect, useMemo, useState } from 'preact/hooks'

/**
 * The delay between loads, as a multiple of their duration, so a large run cannot saturate the server. The faster of
 * the last two loads counts, so that one stalled request does not freeze the page.
 */
const DELAY_FACTOR = 9
const MIN_DELAY_MS = 200

export interface Remote<Value> {
  value?: Value
  error?: Error
  /** Schedules a reload. Multiple calls are coalesced into one. */
  refresh(): void
}

/** Calls `load` every `everyMs` while the component is mounted and the page is visible. */
export function useRemote<Value>(load: () => Promise<Value>, everyMs: number): Remote<Value> {
  const [state, setState] = useState<{ value?: Value; error?: Error }>({})
  const loop = useMemo(() => ({ isStale: true, isMounted: true, wake: (): void => undefined }), [])
  const refresh = (): void => {
    loop.isStale = true
    loop.wake()
  }
  const keepLoading = async (): Promise<void> => {
    let previousDurationMs = 0
    while (loop.isMounted) {
      loop.isStale = false
      const startedAt = performance.now()
      await load().then(
        (value) => setState({ value }),
        (error) => setState(({ value }) => ({ value, error })),
      )
      const durationMs = performance.now() - startedAt
      const delayMs = Math.max(MIN_DELAY_MS, Math.min(durationMs, previousDurationMs) * DELAY_FACTOR)
      previousDurationMs = durationMs
      await new Promise((resolve) => setTimeout(resolve, delayMs))
      if (!loop.isStale) await new Promise<void>((resolve) => (loop.wake = resolve))
    }
  }
  useEffect(() => {
    void keepLoading()
    const timer = setInterval(() => document.hidden || refresh(), everyMs)
    return () => {
      loop.isMounted = false
      clearInterval(timer)
    }
  }, [])
  return { ...state, refresh }
}
