import { TEAM_MEMBERS } from '../../support/ops-team'
import { type Evidence, getTaskResult, wasCallRejected } from './evidence'
import { parseAnswers } from './scripted-model'
import { getSweepTitle } from './team-scenario'

type Request = Evidence['requests'][number]

const checkIfSuccessful = (check: (evidence: Evidence) => Iterable<string>) => (evidence: Evidence) =>
  evidence.result?.success ? check(evidence) : []

export const TEAM_CHECKS = [
  checkPauses,
  checkNoDuplicateMail,
  ...[
    checkMailDelivery,
    checkTeamToolResults,
    checkTaskBoard,
    checkPublicationsArriveOnce,
    checkHandlersWriteOnce,
    checkPlanIsPatchedOnce,
  ].map(checkIfSuccessful),
]

const countOccurrences = <T>(items: T[], expected: T) => items.filter((item) => item === expected).length

/**
 * Returns the last request of each conversation that the run kept: those named in its results, and those whose answers
 * they received.
 */
function getKeptRequests({ scenario, requests, result }: Evidence): Map<string, Request> {
  const kept = new Map<string, Request>()
  const addKeptRequests = (answers: Request['receivedAnswers']) => {
    for (const [title, number] of answers) {
      if (number === undefined || kept.has(title)) continue
      kept.set(title, requests[number])
      addKeptRequests(requests[number].receivedAnswers)
    }
  }
  for (const { title } of scenario.work) addKeptRequests(parseAnswers(getTaskResult(result, title)?.output ?? ''))
  return kept
}

function* checkPauses({ pauses, requests, effects, wasReset }: Evidence) {
  const work = [...requests.map((request) => ({ ...request, id: request.title })), ...effects]
  for (const { idleAt = Infinity, resumedAt = Infinity } of wasReset ? [] : pauses)
    for (const { id, at, late } of work)
      if (!late && idleAt < at && at < resumedAt) yield `[pause] ${id} went on while the run was paused`
}

function* checkNoDuplicateMail({ requests }: Evidence) {
  const doubled = requests.flatMap(({ title, mail }) =>
    mail
      .filter((id) => countOccurrences(mail, id) > 1)
      .map((id) => `[mail] ${title} was shown ${id} ${countOccurrences(mail, id)} times`),
  )
  yield* new Set(doubled)
}

function* checkMailDelivery(evidence: Evidence) {
  const { scenario, sent } = evidence
  const kept = getKeptRequests(evidence)
  const mailByAddress = new Map<string, string[]>()
  for (const [title, name] of scenario.addresses)
    mailByAddress.set(name, [...(mailByAddress.get(name) ?? []), ...(kept.get(title)?.mail ?? [])])

  for (const delivery of [...scenario.deliveries, ...sent].filter(({ type }) => type === 'message')) {
    const { id, from, to, acceptedAt = Infinity } = delivery as Evidence['sent'][number]
    for (const [name, mail] of mailByAddress) {
      const isFor = to === '*' ? name !== from : name === to
      // A sub-agent may miss a broadcast by starting later or ending sooner, and any agent can end before an external
      // message.
      const isInTime = from !== 'user' || acceptedAt < (kept.get(getSweepTitle(scenario.runId, name))?.at ?? 0)
      const isOwed = isFor && isInTime && (to === name || TEAM_MEMBERS.includes(name))
      const times = countOccurrences(mail, id)
      if (times > Number(isFor) || times < Number(isOwed)) yield `[mail] ${id} reached ${name} ${times} times`
    }
  }
}

/** Checks the result of each team tool call, as the model received it. */
function* checkTeamToolResults(evidence: Evidence) {
  const { turns, addresses } = evidence.scenario
  const kept = getKeptRequests(evidence)
  for (const title of addresses.keys()) {
    if (!kept.has(title)) yield `[team] the answer of ${title} reached nobody`
    for (const [index, { name, input }] of kept.has(title) ? turns.get(title)!.flat().entries() : []) {
      const childAnswer = `${input.prompt?.replace('# Task: ', '')} answered`
      const starts = {
        MemoryRead: input.key,
        MemoryWrite: 'Saved as',
        SendMessage: 'Sent to',
        TeamCreate: '{',
        Agent: childAnswer,
        delegate_to_agent: childAnswer,
      }
      const result = kept.get(title)!.results[index]
      if (!result.startsWith(starts[name] ?? '')) yield `[team] ${name} told ${title}: ${result}`
    }
  }
}

function* checkTaskBoard(evidence: Evidence) {
  const { turns, runId } = evidence.scenario
  const created = [...turns.values()].flat(2).filter(({ name }) => name === 'TaskCreate')
  const expected = created.map(({ input: { subject } }) => `${subject} completed ${subject}`).sort()
  const kept = getKeptRequests(evidence)
  for (const agent of TEAM_MEMBERS) {
    const items = JSON.parse(kept.get(getSweepTitle(runId, agent))!.results[0])
    const listed = items.map(({ subject, status, output }) => `${subject} ${status} ${output}`).sort()
    if (`${listed}` !== `${expected}`) yield `[board] ${agent} was shown [${listed}], and not [${expected}]`
  }
}

/** Lists what the tally agent must receive: each publication and write, and those of the handler that it triggers. */
function listExpectedTallies(evidence: Evidence, { id, type }: Evidence['sent'][number]) {
  if (type === 'message') return []
  const replies = type === 'state' ? [] : [`done ${id}`, `state ${id}`]
  return [
    { line: `${type} ${id}`, isOwed: true },
    ...replies.map((line) => ({ line, isOwed: !wasCallRejected(evidence, id) })),
  ]
}

function* checkPublicationsArriveOnce(evidence: Evidence) {
  const { scenario, sent, effects, wasReset } = evidence
  const lastRequestAt = Math.max(...[...getKeptRequests(evidence).values()].map(({ at }) => at))
  for (const delivery of [...scenario.deliveries, ...sent] as Evidence['sent']) {
    const isInTime = delivery.from !== 'user' || (delivery.acceptedAt ?? Infinity) < lastRequestAt
    for (const { line, isOwed } of listExpectedTallies(evidence, delivery)) {
      // The tally agent may repeat, and a reset renumbers messages.
      const times = new Set(effects.filter(({ id }) => id === line).map(({ messageId }) => messageId)).size
      if ((times > 1 && !wasReset) || (times === 0 && isOwed && isInTime))
        yield `[bus] "${line}" arrived ${times} times`
    }
  }
}

function* checkHandlersWriteOnce(evidence: Evidence) {
  const { scenario, sent, effects } = evidence
  const censuses = effects.filter(({ tool }) => tool === 'census')
  if (censuses.length === 0) yield '[memory] no census was taken'
  for (const { memory = {} } of censuses) {
    const values = Object.values(memory)
    const tallied = Object.keys(memory).filter((key) => key.startsWith('tally/')).length
    if ((memory.count ?? 0) !== tallied) yield `[memory] ${tallied} messages were counted as ${memory.count}`
    for (const delivery of [...scenario.deliveries, ...sent]) {
      const { id, from, type } = delivery
      if (type === 'state' && from !== 'user' && memory[`${from}/${id}`] !== id) yield `[memory] ${id} was lost`
      // What a handler writes and what it publishes take effect together.
      if (values.includes(`done ${id}`) && memory[`done/${id}`] !== id) yield `[memory] the write for ${id} was lost`
      for (const { line, isOwed } of listExpectedTallies(evidence, delivery)) {
        const times = countOccurrences(values, line)
        if (times > 1 || (times === 0 && isOwed && from !== 'user')) yield `[bus] "${line}" was tallied ${times} times`
      }
    }
  }
}

function* checkPlanIsPatchedOnce({ scenario, result }: Evidence) {
  const patches = scenario.tasks.filter(({ metadata }) => metadata).length
  if (result.planRevisions.length !== patches)
    yield `[patch] ${patches} patches made ${result.planRevisions.length} revisions`
  const completed = result.tasks.filter(({ status }) => status === 'completed').map(({ title }) => title)
  if (`${completed.sort()}` !== `${scenario.work.map(({ title }) => title).sort()}`)
    yield `[patch] the run completed ${completed}`
}
