// Runs one scenario in a new process, so that peak memory is measured for that scenario alone.
import { Fermata, type RunExport, verifyRun } from '../../dist/index.js'
import { scriptedModel } from '../../dist/worker/testing/index.js'
import { serveMethods } from '../harness/child.ts'
import { SCENARIOS, type ScenarioResult } from './scenarios.ts'

export interface Measurement extends Omit<ScenarioResult, 'result'> {
  runId: string
  ms: number
  peakBytes: number
  executions: number
  verifyMs: number
  longestMs: number
}

interface ExportedEvent {
  eventTime: string
  workflowTaskCompletedEventAttributes?: { startedEventId: string }
}

function getLongestWorkflowTaskMs({ executions }: RunExport): number {
  let longestMs = 0
  for (const { events } of executions.map(({ history }) => history as unknown as { events: ExportedEvent[] })) {
    for (const { eventTime, workflowTaskCompletedEventAttributes: completed } of events) {
      if (!completed) continue
      longestMs = Math.max(
        longestMs,
        Date.parse(eventTime) - Date.parse(events[Number(completed.startedEventId) - 1].eventTime),
      )
    }
  }
  return longestMs
}

serveMethods({
  async run(name: string, address: string): Promise<Measurement> {
    const fermata = new Fermata({ temporal: { address } })
    try {
      await fermata.runAgent({ name: 'warm-up', adapter: scriptedModel(['Ready.']) }, 'Go.')
      const startedAt = performance.now()
      const { result, ...size } = await SCENARIOS[name](fermata)
      const ms = performance.now() - startedAt
      const peakBytes = process.resourceUsage().maxRSS * 1024
      const { runId } = result.identity
      const exported = await fermata.getRun(runId).history()
      const { executions, failures } = await verifyRun(exported)
      if (failures.length > 0) throw new Error(failures.join('\n'))
      const verifyMs = performance.now() - startedAt - ms
      return { ...size, runId, ms, peakBytes, executions, verifyMs, longestMs: getLongestWorkflowTaskMs(exported) }
    } finally {
      await fermata.close()
    }
  },
})
