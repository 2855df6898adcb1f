import type { TokenUsage } from '../../common/conversation/messages.ts'
import type { DecisionRecord, TeamRunResult } from './results.ts'

/** Which agents ran and in what order, derived from the run's history and never from model output. */
export interface ExecutionReceipt {
  runId: string
  mode: 'single' | 'multi-agent'
  /** The agents whose tasks completed without a fallback, in order of first start. Excludes the coordinator. */
  rolesExecuted: string[]
  /** The `role` labels of those tasks. */
  taskRolesExecuted: string[]
  /** The assignee of each of those tasks, in the order the tasks started. */
  executionOrder: string[]
  /** Dependencies between agents: a task of `to` depended on a result of `from`. */
  dependencyEdges: { from: string; to: string }[]
  independentRolesCount: number
  /** True if an edge in `dependencyEdges` connects two different agents. */
  independentReviewOccurred: boolean
  totalTokenUsage: TokenUsage
  durationMs?: number
  flags: TeamRunResult['flags']
  approvals: DecisionRecord[]
  routingDecisionId?: string
  /** The run has not ended, or some of its tasks did not complete. */
  partial: boolean
}

export function buildExecutionReceipt(result: TeamRunResult): ExecutionReceipt {
  const executedTasks = result.tasks
    .filter((task) => task.status === 'completed' && task.metrics && !task.degraded)
    .sort((a, b) => Number(a.metrics?.startedAt) - Number(b.metrics?.startedAt))
  const assignees = new Map(executedTasks.map((task) => [task.id, task.assignee ?? '']))
  const edges = new Map<string, { from: string; to: string }>()
  for (const { dependsOn, assignee: to = '' } of executedTasks) {
    for (const from of dependsOn.flatMap((id) => assignees.get(id) ?? []))
      edges.set(JSON.stringify([from, to]), { from, to })
  }
  const rolesExecuted = [...new Set(assignees.values())]
  return {
    runId: result.identity.runId,
    mode: rolesExecuted.length > 1 ? 'multi-agent' : 'single',
    rolesExecuted,
    taskRolesExecuted: [...new Set(executedTasks.flatMap((task) => task.role ?? []))],
    executionOrder: [...assignees.values()],
    dependencyEdges: [...edges.values()],
    independentRolesCount: rolesExecuted.length,
    independentReviewOccurred: edges.values().some(({ from, to }) => from !== to),
    totalTokenUsage: result.totalTokenUsage,
    durationMs: result.metrics.durationMs,
    flags: result.flags,
    approvals: result.approvalDecisions,
    routingDecisionId: result.routingDecision?.decisionId,
    partial: result.status.code === 'suspended' || result.tasks.some((task) => task.status !== 'completed'),
  }
}
