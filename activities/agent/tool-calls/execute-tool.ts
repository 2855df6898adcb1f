import { FermataError } from '../../../common/util/errors.ts'
import type { Tool, ToolContext } from '../../tools/define-tool.ts'
import type { AgentActivityContext } from '../activity-context.ts'
import { buildToolContext, type ReadyCall } from './ready-call.ts'
import { formatThrown, isOutcomeUnknown } from './thrown-error.ts'
import { buildToolOutcome, type ToolOutcome } from './tool-outcome.ts'

/** How long a side effect has to report its outcome after the run is cancelled. */
const CANCEL_GRACE_MS = 1500

/** With `unknown`, the tool timed out or its response was lost, and `outcome` contains only that error. */
type ReportedOutcome = { type: 'finished' | 'unknown'; outcome: ToolOutcome }
/** With `unavailable`, this worker cannot run the tool at all, and the call had no effect. */
type ToolEnd = ReportedOutcome | { type: 'interrupted' } | { type: 'unavailable'; error: FermataError }

/** Runs a tool once. It resolves on a timeout or an interruption even if the tool ignores its signal. */
export function executeTool(activity: AgentActivityContext, ready: ReadyCall): Promise<ToolEnd> {
  const { tool } = ready
  const interruption = tool.readOnly ? activity.yieldSignal : activity.abortSignal
  const controller = new AbortController()
  const startedAt = Date.now()
  const timeoutMs = getToolTimeoutMs(activity, tool)
  const timers: NodeJS.Timeout[] = []

  return new Promise<ToolEnd>((resolve) => {
    const settle = (toolEnd: ToolEnd): void => {
      interruption.removeEventListener('abort', interrupt)
      timers.forEach(clearTimeout)
      resolve(toolEnd)
    }
    const reportOutcome = ({ type, outcome }: ReportedOutcome): void => {
      // An error after an interruption does not indicate whether the call took effect.
      if (outcome.isError && interruption.aborted) settle({ type: 'interrupted' })
      else settle({ type, outcome: { ...outcome, startedAt, durationMs: Date.now() - startedAt } })
    }
    const interrupt = (): void => {
      controller.abort(interruption.reason)
      timers.push(setTimeout(settle, tool.readOnly ? 0 : CANCEL_GRACE_MS, { type: 'interrupted' }))
    }
    const timeOut = (): void => {
      const output = `The tool "${tool.name}" timed out after ${timeoutMs} ms.`
      reportOutcome({ type: 'unknown', outcome: { output, isError: true } })
      controller.abort(new DOMException(output, 'TimeoutError'))
    }

    interruption.addEventListener('abort', interrupt)
    if (timeoutMs !== undefined) timers.push(setTimeout(timeOut, timeoutMs))
    void callTool(
      activity,
      ready,
      buildToolContext(activity, ready, () => controller.signal),
    ).then(reportOutcome, (error) => settle({ type: 'unavailable', error }))
  })
}

/** A code agent or an external agent runs entirely in its tool, so the agent's `timeoutMs` replaces the default. */
function getToolTimeoutMs({ recorded, input, team }: AgentActivityContext, tool: Tool): number | undefined {
  const { backend, timeoutMs } = recorded.agent
  if (backend === 'llm' || timeoutMs === undefined) return tool.timeoutMs ?? team.toolTimeoutMs
  // The activity enforces a task's timeout. In a batch of messages, each message gets the full `timeoutMs`.
  return input.role === 'handler' ? timeoutMs : undefined
}

async function callTool(
  activity: AgentActivityContext,
  { tool, input }: ReadyCall,
  context: ToolContext,
): Promise<ReportedOutcome> {
  try {
    const { driver, team } = activity
    const outcome = driver.executeCall
      ? await driver.executeCall(activity, context)
      : await buildToolOutcome(tool, await tool.execute(input, context), team.secrets)
    return { type: 'finished', outcome }
  } catch (error) {
    // A model cannot install a sandbox, so an error result would only let the run end `ok` with nothing done.
    if (error instanceof FermataError && error.code === 'SANDBOX_UNAVAILABLE') throw error
    return {
      type: isOutcomeUnknown(error) ? 'unknown' : 'finished',
      outcome: { output: `The tool "${tool.name}" failed: ${formatThrown(error)}`, isError: true },
    }
  }
}
