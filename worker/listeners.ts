import type { LifecycleEvent, RunEvent, StreamEvent } from '../history/views/run-event.ts'

export type AgentStreamEvent =
  StreamEvent | Extract<LifecycleEvent, { type: 'agent_complete' | 'loop_detected' | 'budget_exceeded' | 'error' }>

/** Callbacks invoked in this process, for the runs that it starts or restores. */
export interface Listeners {
  onProgress?(event: LifecycleEvent, run: { runId: string }): unknown
  /** Setting this enables streaming for those runs. */
  onAgentStream?(agentName: string, event: AgentStreamEvent, run: { runId: string }): unknown
}

const STREAM_EVENT_TYPES = new Set(['text', 'reasoning', 'tool_use', 'tool_result', 'reset'])
const AGENT_EVENT_TYPES = new Set([
  ...STREAM_EVENT_TYPES,
  'agent_complete',
  'loop_detected',
  'budget_exceeded',
  'error',
])

export function createListener(
  { onProgress, onAgentStream }: Listeners,
  runId: string,
): ((event: RunEvent) => unknown) | undefined {
  if (!onProgress && !onAgentStream) return undefined
  return (event) => {
    const agent = AGENT_EVENT_TYPES.has(event.type) && 'agent' in event ? event.agent : undefined
    const reportProgress = async (): Promise<unknown> =>
      STREAM_EVENT_TYPES.has(event.type) || onProgress?.(event as LifecycleEvent, { runId })
    return Promise.all([reportProgress(), agent && onAgentStream?.(agent, event as AgentStreamEvent, { runId })])
  }
}
