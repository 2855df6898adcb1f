import { type AgentResult, buildAgentResult, buildOutcome, getEndCode } from '../../common/conversation/agent-result.ts'
import { addUsage, type Json, NO_USAGE, type TokenUsage } from '../../common/conversation/messages.ts'
import { declaresRoles, isSatisfied } from '../../common/policy/governance.ts'
import { describeNewerFormat, isNewerFormat } from '../../common/protocol/format.ts'
import { isUndeclared } from '../../common/protocol/run-input.ts'
import { isCoordinatorRole } from '../../common/protocol/team-manifest.ts'
import { toTask } from '../../common/tasks/graph.ts'
import type { TaskStatus } from '../../common/tasks/task-spec.ts'
import type { ConversationProjection, RunProjection } from '../reader/run-projection.ts'
import { readTranscripts } from '../reader/transcripts.ts'
import { buildPendingApprovals } from './approval-views.ts'
import { buildExecutionReceipt } from './receipt.ts'
import type {
  AgentRunResult,
  ConsensusResult,
  ParallelResult,
  RunOutcome,
  RunStatus,
  TaskRecord,
  TeamRunResult,
} from './results.ts'
import type { RunSource } from './run-source.ts'
import { getRootSpanId } from './spans/span.ts'

type Recorded = Pick<RunSource, 'projection' | 'payloadStore'>

export interface Totals {
  usage: TokenUsage
  /** Absent when no conversation has a cost. */
  cost?: number
}

export async function buildStatus(source: RunSource): Promise<RunStatus> {
  const { projection } = source
  return {
    runId: projection.runId,
    team: projection.input?.team,
    state: projection.end?.code ?? (projection.suspended ? 'suspended' : 'running'),
    message: formatStatusMessage(projection),
    ...(projection.paused && { paused: true }),
    tasks: buildTaskRecords(projection),
    totalTokenUsage: getTotalUsage(projection),
    pendingApprovals: await buildPendingApprovals(source),
  }
}

/** Builds the fields common to all results. Reads all but the approvals synchronously, since `projection` may change. */
export async function buildRunOutcome(source: RunSource): Promise<RunOutcome> {
  const { projection } = source
  const { runId, attempt, traceId, input } = projection
  return {
    ...buildOutcome(projection.end?.code ?? 'suspended', formatStatusMessage(projection), projection.end?.error),
    identity: {
      runId,
      attempt,
      traceId,
      rootSpanId: getRootSpanId(projection),
      ...(input?.forkedFrom && { forkedFrom: input.forkedFrom }),
    },
    metadata: input?.metadata ?? {},
    totalCost: sumUsage([...projection.conversations.values()]).cost,
    approvalDecisions: [...projection.decisions],
    flags: getFlags(projection),
    confirmationRequired: projection.end?.error?.code === 'CONFIRMATION_REQUIRED',
    pendingApprovals: await buildPendingApprovals(source),
  }
}

/** For a run that has ended or is suspended. */
export async function buildTeamResult(source: RunSource): Promise<TeamRunResult> {
  const { projection } = source
  const { input, routing, assessment } = projection
  const tasks = buildTaskRecords(projection)
  const conversations = [...projection.conversations.values()]
  const [outcome, conversationResults] = await Promise.all([
    buildRunOutcome(source),
    readConversationResults(source, conversations),
  ])

  const counts: Record<TaskStatus, number> = {
    pending: 0,
    blocked: 0,
    in_progress: 0,
    completed: 0,
    failed: 0,
    skipped: 0,
  }
  for (const { status } of tasks) counts[status]++
  const taskResults = buildTaskResultMap(
    projection,
    conversationResults,
    tasks.map(({ id }) => id),
  )
  const endsWithTask = projection.directPrompt || (routing?.source === 'declared' && input?.requiredOrder)
  const answering = endsWithTask ? tasks.at(-1)?.id : input?.outputFrom
  const final = answering ? taskResults.get(answering) : conversationResults.get('synthesis')
  const result: TeamRunResult = {
    ...outcome,
    goal: input?.goal,
    output: final?.success ? final.output : undefined,
    tasks,
    taskResults: addToJson(taskResults),
    agentResults: addToJson(buildAgentResults(conversations, conversationResults)),
    totalTokenUsage: getTotalUsage(projection),
    metrics: {
      durationMs: projection.endedAt && projection.endedAt - projection.startedAt,
      retries: conversations.reduce((sum, conversation) => sum + conversation.retries, 0),
      tasks: counts,
    },
    ...(input?.planOnly && { planOnly: true }),
    planRevisions: structuredClone(projection.revisions),
    routingDecision: routing && { decisionId: `${projection.runId}/routing`, ...routing },
    semanticRoutingAssessment: assessment && { ...assessment, usage: projection.conversations.get('profiler')?.usage },
    governanceConclusion: 'not-applicable',
    governanceReason: getGovernanceReason(projection),
  }
  if (input?.governanceIntent === 'required' && !input.planOnly && tasks.length > 0)
    result.governanceConclusion = isSatisfied(input, buildExecutionReceipt(result)) ? 'satisfied' : 'unsatisfied'
  return result
}

/** `JSON.stringify` writes a `Map` as `{}`, which would silently drop a result's content. */
function addToJson<Value>(map: Map<string, Value>): Map<string, Value> {
  return Object.defineProperty(map, 'toJSON', { value: () => Object.fromEntries(map) })
}

export async function buildAgentRunResult<Structured = Json>(source: RunSource): Promise<AgentRunResult<Structured>> {
  const tokenUsage = getTotalUsage(source.projection)
  const [outcome, results] = await Promise.all([buildRunOutcome(source), readTaskResults(source, ['task-1'])])
  const agentResult = results.get('task-1') ?? { output: '', messages: [], toolCalls: [] }
  const result: AgentRunResult = { ...agentResult, ...outcome, tokenUsage }
  return result as AgentRunResult<Structured>
}

export async function readConversationResults(
  source: Recorded,
  conversations: ConversationProjection[],
): Promise<Map<string, AgentResult>> {
  const { end } = source.projection
  const unfinished = end?.code === 'cancelled' ? 'cancelled' : end ? 'skipped' : 'suspended'
  const transcripts = await readTranscripts(
    source,
    conversations.map(({ id }) => id),
  )
  return new Map(
    conversations.map(({ id, done, error, usage }) => {
      const outcome = buildOutcome(done ? 'ok' : error ? getEndCode(error) : unfinished, error?.message, error)
      return [id, buildAgentResult(transcripts.getTranscript(id), outcome, usage)]
    }),
  )
}

export async function readTaskResults(source: Recorded, ids: string[]): Promise<Map<string, AgentResult>> {
  const { tasks, conversations } = source.projection
  const answering = ids.flatMap((id) => conversations.get(tasks.get(id)?.frame ?? '') ?? [])
  return buildTaskResultMap(source.projection, await readConversationResults(source, answering), ids)
}

/** A task's outcome can differ from its conversation's: judges may have rejected the output or not yet evaluated it. */
function buildTaskResultMap(
  { tasks, input }: RunProjection,
  conversationResults: Map<string, AgentResult>,
  ids: string[],
): Map<string, AgentResult> {
  const results = new Map<string, AgentResult>()
  for (const id of ids) {
    const { frame, annotations, status, error } = tasks.get(id) ?? {}
    const reused = annotations?.reused && input?.reused?.[id]
    const agentResult = reused
      ? {
          ...buildOutcome('ok'),
          output: reused.output,
          structured: reused.structured,
          messages: [],
          toolCalls: [],
          tokenUsage: NO_USAGE,
        }
      : conversationResults.get(frame ?? '')
    if (!agentResult) continue
    const unsettled =
      agentResult.success && status !== 'completed' && buildOutcome(status === 'skipped' ? status : 'suspended')
    results.set(id, {
      ...agentResult,
      ...(error ? buildOutcome(getEndCode(error), error.message, error) : unsettled),
      ...(annotations?.degraded && { degraded: true }),
    })
  }
  return results
}

function getGovernanceReason({ input, routing, end }: RunProjection): TeamRunResult['governanceReason'] {
  if (!input || !declaresRoles(input)) return undefined
  if (routing?.source === 'override') return 'overridden'
  return routing?.source === 'policy' || end?.code === 'budget_exhausted' ? 'budget' : undefined
}

function getFlags(projection: RunProjection): RunOutcome['flags'] {
  const { input, manifest, routing } = projection
  const reason = getGovernanceReason(projection)
  const flags: RunOutcome['flags'] = []
  if (input && manifest?.isConsequential && isUndeclared(input, routing)) flags.push('consequential-no-independence')
  if (reason === 'overridden') flags.push('governance-overridden')
  if (reason === 'budget' && routing?.source === 'policy') flags.push('review-skipped-due-to-budget')
  return flags
}

function buildAgentResults(
  conversations: ConversationProjection[],
  conversationResults: Map<string, AgentResult>,
): Map<string, AgentResult> {
  const merged = new Map<string, AgentResult>()
  for (const { id, agent, role } of conversations) {
    const result = conversationResults.get(id)
    if (!result) continue
    const sum = merged.get(agent) ?? {
      ...buildOutcome('ok'),
      output: '',
      messages: [],
      toolCalls: [],
      tokenUsage: NO_USAGE,
    }
    merged.set(agent, sum)
    if (sum.success && !result.success)
      Object.assign(sum, buildOutcome(result.status.code, result.status.message, result.errorInfo))
    // The coordinator's output includes only its synthesis, not its planning or routing.
    if (role === 'synthesis' || !isCoordinatorRole(role))
      sum.output += sum.output && result.output ? `\n\n${result.output}` : result.output
    for (const message of result.messages) sum.messages.push(message)
    for (const call of result.toolCalls) sum.toolCalls.push(call)
    for (const key of ['structured', 'loopDetected', 'budgetExceeded'] as const) {
      if (key in result) Object.assign(sum, { [key]: result[key] })
    }
    sum.tokenUsage = addUsage(sum.tokenUsage, result.tokenUsage)
  }
  return merged
}

export function buildTaskRecords({ tasks, conversations }: RunProjection): TaskRecord[] {
  return [...tasks.values()].map(({ node, status, error, annotations }) => {
    const record: TaskRecord = { ...toTask(node), ...annotations, status, ...(error && { error }) }
    const conversation = conversations.get(node.id)
    if (!conversation) return record
    const { agent, startedAt, endedAt, usage, retries } = conversation
    const metrics = {
      startedAt: new Date(startedAt),
      durationMs: endedAt && endedAt - startedAt,
      tokenUsage: usage,
      retries,
    }
    return { ...record, assignee: agent, metrics }
  })
}

export function getTotalUsage({ conversations }: RunProjection): TokenUsage {
  return sumUsage([...conversations.values()]).usage
}

function formatStatusMessage(projection: RunProjection): string | undefined {
  const { end, missing, pending, paused, conversations } = projection
  if (end) return end.error?.message
  const waits = missing.map((what) => `No worker has ${what}. Start one that does, or cancel the run.`)
  if (paused) waits.push('Paused. Resume it to continue.')
  if (pending.size > 0) waits.push(`Waiting for ${pending.size} ${pending.size === 1 ? 'approval' : 'approvals'}.`)
  const retried = conversations.values().find(({ retrying }) => retrying)
  if (retried?.retrying) {
    const { error, at } = retried.retrying
    waits.push(
      `Retrying a call of "${retried.agent}" in ${retried.id} at ${new Date(at).toISOString()}: ${error.message}`,
    )
  }
  if (isNewerFormat(projection)) waits.push(describeNewerFormat(projection))
  return waits.join(' ') || undefined
}

export function sumUsage(conversations: ConversationProjection[]): Totals {
  const costs = conversations.flatMap(({ cost }) => cost ?? [])
  return {
    usage: conversations.reduce((sum, conversation) => addUsage(sum, conversation.usage), NO_USAGE),
    cost: costs.length > 0 ? costs.reduce((sum, cost) => sum + cost) : undefined,
  }
}

export async function buildParallelResult(source: RunSource): Promise<ParallelResult> {
  const result = await buildTeamResult(source)
  const unstarted = { success: false, output: '', messages: [], toolCalls: [], tokenUsage: NO_USAGE }
  const code = result.status.code === 'suspended' ? 'suspended' : 'skipped'
  return {
    ...result,
    results: result.tasks.map(({ id, assignee = '' }) => ({
      agent: assignee,
      ...(result.taskResults.get(id) ?? { ...unstarted, status: { code } }),
    })),
  }
}

export async function buildConsensusResult(source: RunSource): Promise<ConsensusResult> {
  const { projection } = source
  const proposers = [...projection.conversations.values()].filter(({ role }) => role === 'task')
  const {
    verdict = 'rejected',
    dissent = [],
    rounds = 0,
  } = projection.tasks.get('task-1')?.annotations.verification ?? {}
  const tokenUsage = getTotalUsage(projection)
  const [outcome, results] = await Promise.all([buildRunOutcome(source), readConversationResults(source, proposers)])
  const answers = proposers.map(({ id, agent }) => ({ agent, answer: results.get(id)?.output ?? '' }))
  const answer =
    answers.length === 1 ? answers[0]?.answer : answers.map((each) => `${each.agent}:\n${each.answer}`).join('\n\n')
  return { ...outcome, answer: answer ?? '', answers, verdict, dissent, rounds, tokenUsage }
}
