import { getEndCode } from '../../common/conversation/agent-result.ts'
import { findUnmetRequirement } from '../../common/policy/eligibility.ts'
import { HALTED, type Halted, type TaskEnd } from '../../common/protocol/run-snapshot.ts'
import type { TaskNode } from '../../common/tasks/graph.ts'
import type { ErrorInfo } from '../../common/util/errors.ts'
import { runConversation } from '../agent/conversation.ts'
import { buildTaskSpec } from '../agent/conversation-specs.ts'
import { evaluateDispatchGate, hasDispatchGate } from '../approvals/gates.ts'
import type { Run } from '../run/run.ts'
import type { RunConfig } from '../run/run-config.ts'
import type { AgentAssigner } from './agent-assigner.ts'
import type { TaskExecution } from './task-execution.ts'
import { runVerifiedTask } from './verification.ts'

/** Takes one task through its phases: its dispatch gate, its agent, and then its judges or its agent's fallback. */
export async function attemptTask(
  run: Run,
  node: TaskNode,
  execution: TaskExecution,
  assigner: AgentAssigner,
): Promise<TaskEnd | Halted> {
  const { config } = run
  const { agent } = execution
  if (execution.phase.type === 'awaiting_dispatch') {
    if (hasDispatchGate(config) && !(await evaluateDispatchGate(run, node, agent))) return HALTED
    execution.phase = { type: 'running' }
  }

  const spec = buildTaskSpec(run, node, agent)
  const fallback = findFallback(config, node, agent)
  const fallbackId = `${node.id}:fallback`
  // A code agent's task is complete only when the handlers of the messages that it published are.
  if (node.spec.verify || fallback || spec.agent.backend === 'code') spec.provisional = true
  if (node.spec.verify) spec.judged = true

  let end: TaskEnd | Halted = HALTED
  if (execution.phase.type === 'running') {
    end = await (node.spec.verify ? runVerifiedTask(run, node, execution, spec) : runConversation(run, spec))
    if (end.type === 'halted') return end
    const failure = end.type === 'failed' && isAgentFailure(end.error) ? end.error : undefined
    if (failure || end.type === 'done') assigner.recordOutcome(agent, failure !== undefined)
    if (failure) run.team.publishFailure(agent, node.id, failure)
    if (failure && fallback && !run.control.isHalted) execution.phase = { type: 'awaiting_fallback', failure }
  }
  if (fallback && execution.phase.type === 'awaiting_fallback') {
    const isGated = hasDispatchGate(config) && config.getAgent(fallback).kind !== 'helper'
    if (isGated && !(await evaluateDispatchGate(run, node, fallback, fallbackId))) return HALTED
    if (execution.hasEffects) execution.isTakeover = true
    execution.phase = { type: 'running_fallback', failure: execution.phase.failure }
  }
  if (fallback && execution.phase.type === 'running_fallback') {
    const fallbackSpec = buildTaskSpec(run, node, fallback)
    end = await runConversation(run, { ...fallbackSpec, id: fallbackId, model: undefined, provisional: true })
    if (end.type === 'halted') return end
  }

  if (spec.provisional) {
    const error = end.type === 'failed' ? end.error : undefined
    run.events.record({
      type: 'task_settled',
      task: node.id,
      error,
      verification: 'verification' in end ? end.verification : undefined,
      degradedTo: execution.phase.type === 'running_fallback' && !error ? fallbackId : undefined,
    })
  }
  return end
}

/** A judged task has no fallback, because its judges would not see the answer. A fallback function fits any task. */
function findFallback(config: RunConfig, node: TaskNode, agentName: string): string | undefined {
  const { fallback } = config.getAgent(agentName)
  if (!fallback || node.spec.verify) return undefined
  const agent = config.getAgent(fallback)
  const requirements = { ...node, spec: { ...node.spec, type: undefined, model: undefined } }
  return agent.kind === 'helper' || !findUnmetRequirement(agent, requirements) ? fallback : undefined
}

/** An exhausted budget, a policy rejection, a failed judge and an invalid task input are not the agent's failures. */
function isAgentFailure(error: ErrorInfo): boolean {
  return ['error', 'timeout'].includes(getEndCode(error)) && !/^(DEPENDENCY_|JUDGE_FAILED)/.test(error.code)
}
