import { decodeExportText } from '../../support/harness'
import { checkCallOrder, checkFallbackEffects, checkForkEffects } from './effect-oracle'
import { type Evidence, getTaskResult, listApprovedRequests, listDecisions, wasCallRejected } from './evidence'
import { type Call, EFFECT_TOOLS, type Scenario } from './scenario'
import { TEAM_CHECKS } from './team-oracle'

export const HEARTBEAT_TIMEOUT_MS = 2000

/** Returns one line for each violated guarantee. */
export function findViolations(evidence: Evidence): string[] {
  const { runId, scenario, parent, wasReset } = evidence
  const checks = [
    checkEffectsRunOnce,
    checkCallOrder,
    checkFallbackEffects,
    checkCallApprovals,
    checkDecisionsAreFinal,
    checkRunEnds,
    checkRecord,
  ]
  // A fork runs only a part of its scenario.
  if (parent) checks.push(checkForkEffects)
  else
    checks.push(
      checkPaidWorkIsKept,
      checkNoEffectIsSkipped,
      checkWorkApprovals,
      ...(scenario.team === 'crew' ? TEAM_CHECKS : []),
    )
  return checks.flatMap((check) => [...check(evidence)]).map((line) => `${runId}${wasReset ? ' (reset)' : ''}: ${line}`)
}

function* checkPaidWorkIsKept({ scenario, requests, effects, wasReset, staleHeartbeatTimes }: Evidence) {
  const latestTurns = new Map<string, { turn: number; at: number }>()
  const finishedAt = new Map<string, number>()
  const answers = new Map<string, number | undefined>()
  const recordFinish = (title, at) => finishedAt.set(title, finishedAt.get(title) ?? at)
  for (const { title, turn, receivedAnswers, late, at } of requests) {
    const dependencies = scenario.work.find((work) => work.title === title)?.dependsOn ?? []
    for (const { parts, judges } of scenario.work.filter((work) => dependencies.includes(work.title))) {
      if (!receivedAnswers.has(parts.at(-1)!)) yield `[1] ${title} began without the answer of ${parts.at(-1)}`
      for (const judge of judges) recordFinish(judge, at)
    }
    if (wasReset || late) continue
    for (const [other, number] of receivedAnswers) {
      if ((answers.get(other) ?? number) !== number) yield `[1] ${title} was given a second answer of ${other}`
      answers.set(other, number)
      recordFinish(other, at)
    }
    if (finishedAt.has(title)) yield `[1] ${title} ran again after it had finished`
    const latestTurn = latestTurns.get(title) ?? { turn, at }
    const isCheckpointStale = staleHeartbeatTimes.some(
      (time) => latestTurn.at - HEARTBEAT_TIMEOUT_MS < time && time < at,
    )
    const hasRegressed = turn < latestTurn.turn - 1
    if (hasRegressed && !isCheckpointStale) yield `[1] ${title} went back from turn ${latestTurn.turn} to turn ${turn}`
    if (hasRegressed || turn >= latestTurn.turn) latestTurns.set(title, { turn, at })
  }
  // A code agent's task writes its title to the effect log.
  for (const { id, at, late } of wasReset ? [] : effects)
    if (!late && at > (finishedAt.get(id) ?? Infinity)) yield `[1] ${id} ran again after it had finished`
}

/** The calls that write to the effect log, whether a model makes them or a message triggers their handler. */
const listEffects = ({ turns, handled }: Scenario) => [
  ...[...turns.values()].flat(2).filter(({ name }) => EFFECT_TOOLS.includes(name)),
  ...handled,
]

const listExpiredDecisions = ({ result }: Evidence) => result?.approvalDecisions.filter(({ expired }) => expired) ?? []

function* checkEffectsRunOnce(evidence: Evidence) {
  for (const { name, input } of listEffects(evidence.scenario)) {
    const runs = evidence.effects.filter(({ id }) => id === input.id)
    const uncertainEffectDecisions = listDecisions(evidence, 'uncertain_effect', input.id)
    const repeats = listApprovedRequests(uncertainEffectDecisions).length
    // An idempotency key depends on a position, which a reset can change for a message or a revision. The repeat then
    // needs approval.
    const keys = evidence.wasReset && evidence.scenario.team === 'crew' ? 1 + repeats : 1
    if (new Set(runs.map(({ key }) => key)).size > keys) yield `[2] ${input.id} ran under two idempotency keys`
    if (['write', 'pay'].includes(name) && runs.length > 1 + repeats)
      yield `[2] ${input.id} ran ${runs.length} times, with ${repeats} repeats approved`
  }
}

function* checkNoEffectIsSkipped(evidence: Evidence) {
  const { scenario, effects, result } = evidence
  if (!result?.success) return
  const wasRejected = ({ input: { id } }: Call) => {
    const [, task, turn, index] = /t(\d+)\/(\d+)\.(\d+)$/.exec(id)?.map((digits) => Number(digits) + 1) ?? []
    const isExpired = ({ requestId }) => `${requestId}.`.startsWith(`task-${task}.${turn}.${index}.`)
    return wasCallRejected(evidence, id) || listExpiredDecisions(evidence).some(isExpired)
  }
  const handled = scenario.handled.filter(({ fromOutside }) => !fromOutside).map((call) => [call])
  for (const turn of [...[...scenario.turns.values()].flat(), ...handled]) {
    const calls = turn.filter(({ name }) => EFFECT_TOOLS.includes(name))
    for (const [index, { name, input }] of calls.entries()) {
      const isExcused = name !== 'peek' && calls.slice(0, index + 1).some(wasRejected)
      if (!isExcused && !effects.some(({ id }) => id === input.id))
        yield `[2] ${input.id} never ran, and nobody refused it or an earlier call of its turn`
    }
  }
}

function* checkCallApprovals(evidence: Evidence) {
  for (const { id, at, edited } of evidence.effects.filter(({ tool }) => tool === 'pay')) {
    const notes = listDecisions(evidence, 'tool_call', id)
    if (listApprovedRequests(notes, at).length === 0) yield `[3] ${id} ran unapproved`
    else if (Boolean(edited) !== Boolean(notes[0].edit)) yield `[3] ${id} ran with other arguments than were approved`
  }
}

function* checkWorkApprovals({ scenario, requests, decisions }: Evidence) {
  for (const { title: part, at } of requests) {
    const [title] = /^[^/]+\/[^/+]+/.exec(part)!
    const isApproved = (matches) =>
      listApprovedRequests(
        decisions.filter(({ request }) => matches(request)),
        at,
      ).length > 0
    const needsRound =
      scenario.team === 'strict' && scenario.tasks.some((task) => task.title === title && task.dependsOn.length > 0)
    if (scenario.requireApproval.plan && !isApproved(({ scope }) => scope === 'plan'))
      yield `[3] ${title} began before its plan was approved`
    const isAdded = !scenario.tasks.some((task) => task.title === title)
    if (scenario.requireApproval.plan && isAdded && !isApproved(({ scope }) => scope === 'plan_patch'))
      yield `[3] ${title} began before its patch was approved`
    if (scenario.requireApproval.tasks && !isApproved(({ content }) => content.task?.title === title))
      yield `[3] ${title} began unapproved`
    if (needsRound && !isApproved(({ content }) => content.next?.some((task) => task.title === title)))
      yield `[3] ${title} began before its round was approved`
  }
}

function* checkDecisionsAreFinal(evidence: Evidence) {
  const { decisions, result, wasReset, effects } = evidence
  if (wasReset || !result) return
  for (const { request, decision, reviewer, outcome, at, answeredAt } of decisions) {
    const wasInTime = !request.expiresAt || answeredAt! < Date.parse(request.expiresAt)
    // A run ended by an expiry withdraws the decisions that it had not yet processed.
    const mustCount = ['applied', 'counted'].includes(outcome!) || (outcome === 'queued' && wasInTime && result.success)
    const recorded = result.approvalDecisions.filter(
      (each) => each.requestId === request.id && each.reviewer.id === reviewer,
    )
    if (mustCount && (recorded.length !== 1 || recorded[0].decision !== decision))
      yield `[3] ${reviewer}'s ${outcome} decision on ${request.id} was lost or changed: ${JSON.stringify(
        result.approvalDecisions.filter((each) => each.requestId === request.id),
      )}`
    const wasRequestedAgain = decisions.some((later) => later.request.id === request.id && later.at > at)
    if (outcome === 'applied' && wasRequestedAgain) yield `[3] ${request.id} was asked again after its decision`
  }
  for (const { requestId, decidedAt } of listExpiredDecisions(evidence)) {
    const seen = decisions.find(({ request }) => request.id === requestId)
    if (seen && decidedAt < new Date(seen.request.expiresAt)) yield `[3] ${requestId} expired early`
    if (!effects.some(({ tool, id }) => tool === 'notify' && id === requestId))
      yield `[5] nobody was told of ${requestId}, and it expired`
  }
}

function* checkRunEnds({ result, scenario, status, wasStopped, parent }: Evidence) {
  if (!result)
    return yield `[5] the run is stuck: ${JSON.stringify({ ...status, tasks: status.tasks.map((task) => task.status) })}`
  // Under faults, the reviewers can be too slow for a plan or a round.
  if (result.status.code === 'rejected' && result.status.message.includes('expired')) return
  if (wasStopped && ['RUN_CANCELLED', 'RUN_TERMINATED'].includes(result.errorInfo?.code)) return
  if (!result.success) return yield `[4, 5] the run ended ${JSON.stringify(result.status)}`
  if (parent) return
  const getCallLabel = (name, input) => (EFFECT_TOOLS.includes(name) ? input.id : name)
  for (const { title, parts } of scenario.work) {
    const work = getTaskResult(result, title)
    if (!work?.output.startsWith(`${parts.at(-1)} answered`)) yield `[5] ${title} has no answer`
    if (!scenario.turns.has(title)) continue
    const expected = parts
      .flatMap((part) => scenario.turns.get(part)!.flat())
      .map(({ name, input }) => getCallLabel(name, input))
    if (`${work?.toolCalls.map(({ toolName, input }) => getCallLabel(toolName, input))}` !== `${expected}`)
      yield `[5] the record of ${title} has other tool calls than the model made`
  }
}

function* checkRecord({ exported, verification, secret }: Evidence) {
  if (exported && decodeExportText(exported).includes(secret)) yield '[6] the key is in the history'
  for (const failure of verification?.failures ?? []) yield `[7] ${failure}`
}
