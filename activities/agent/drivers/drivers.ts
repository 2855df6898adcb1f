import type { AgentManifest } from '../../../common/protocol/team-manifest.ts'
import type { AgentDriver } from '../activity-context.ts'
import { applyContextStrategy } from '../context/apply-strategy.ts'
import { buildHandlerPreview, getReturnedValue, listHandlerResults, runCodeTurn } from './code/handler-calls.ts'
import { runHandler } from './code/run-handler.ts'
import { runModelTurn } from './model-turn.ts'

/** Asks the agent's model for each reply. */
const modelDriver: AgentDriver = {
  requiresText: true,
  runTurn: async (activity) => (await applyContextStrategy(activity)) ?? runModelTurn(activity),
}

/** Calls the agent's handler once for a task, or once for each message, and answers with what it returned. */
const codeDriver: AgentDriver = {
  requiresText: false,
  runTurn: runCodeTurn,
  previewCall: buildHandlerPreview,
  executeCall: runHandler,
  getStructuredOutput: getReturnedValue,
  listHandlerResults,
}

/**
 * Starts an external program, and answers its permission requests, as side effects. Its adapter derives each reply
 * from the transcript, so budgets, prices and the egress policy apply to it as to a model.
 */
const externalDriver: AgentDriver = { requiresText: false, runTurn: runModelTurn }

export const DRIVERS: Record<AgentManifest['backend'], AgentDriver> = {
  llm: modelDriver,
  code: codeDriver,
  process: externalDriver,
  acp: externalDriver,
}
