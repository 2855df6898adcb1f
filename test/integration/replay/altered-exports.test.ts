import { randomBytes } from 'node:crypto'
import { buildReceipt } from '../../../dist/client/verify/hash-chain'
import { readCall } from '../../../dist/client/verify/model-calls'
import { Replayer } from '../../../dist/client/verify/replay'
import { verifyWithReplayer } from '../../../dist/client/verify/verify-run'
import { buildExportSource, openExport } from '../../../dist/history/reader/export-reader'
import { buildCall, buildDecision, replyByTask, useEngine, waitForApprovals } from '../../support/harness'
import { alter, alterAll, alterValue, recomputeHashes, recomputeMarks } from './forgery'

const setUp = useEngine()
const TASKS = [
  { title: 'settle', description: 'Pay what is due.' },
  { title: 'report', dependsOn: ['settle'] },
]
const GATED = { requireApproval: { tools: ['pay'] } }
const buildReviewer = (id) => ({ reviewer: { id } })
const recorded: Record<string, { exported: any; receipt: any; early?: any }> = {}

/** One execution, whose first task has: prompt, reply, allowed, result, reply, allowed, intent, result, context, reply, hold... */
async function recordSingle() {
  const script = {
    settle: [[buildCall('peek', 'invoice-7')], [buildCall('write', 'note')], [buildCall('pay', 'bill-9')]],
  }
  let turn = 0
  const t = await setUp((request) => replyByTask(script)({ ...request, turn: turn++ }))
  const { fermata, team } = t.createLocalTeam({
    onToolCall: () => ({ action: 'allow' }),
    approvalPolicy: { quorum: 2, reviewers: ['ann', 'bob'] },
    agent: { contextStrategy: { type: 'sliding-window', maxTurns: 1 } },
  })
  const handle = await fermata.startTasks(team, TASKS, GATED)
  const [request] = (await handle.settled()).pendingApprovals
  const early = { receipt: await handle.receipt(), exported: await handle.history() }
  for (const reviewer of ['ann', 'bob']) await handle.decide(buildDecision(request, 'approve', buildReviewer(reviewer)))
  await handle.result()
  recorded.single = { exported: await handle.history(), receipt: await handle.receipt(), early }
}

async function recordChain() {
  const script = {
    settle: [...[...'1234'].map((id) => [buildCall('pay', id)]), `LARGE${randomBytes(150_000).toString('hex')}`],
  }
  const t = await setUp(replyByTask(script), { maxHistoryEvents: 20 })
  const { fermata, team } = t.createLocalTeam()
  const handle = await fermata.startTasks(team, TASKS, GATED)
  let early
  for (let count = 0; count < 4; count++) {
    const [request] = await waitForApprovals(handle)
    early ??= { receipt: await handle.receipt() }
    await handle.decide(buildDecision(request))
  }
  await handle.result()
  recorded.chain = { exported: await handle.history(), receipt: await handle.receipt(), early }
}

beforeAll(() => Promise.all([recordSingle(), recordChain()]), 120_000)

// As `verify --all` does, since starting a replay worker takes longer than these runs take to verify.
const replayer = new Replayer()
const verify = (exported, kept?) => verifyWithReplayer(replayer, openExport(exported, []), kept?.head)
afterAll(() => replayer.close())

async function verifyAfter(name, edit, options?) {
  const exported = structuredClone(recorded[name].exported)
  await edit(exported)
  return verify(exported, options)
}

test.each(['single', 'chain'])('the export of the %s run verifies with the receipt of the live run', async (name) => {
  const { exported, receipt, early } = recorded[name]
  const { head } = receipt
  expect(exported.executions.length > 2).toBe(name === 'chain')
  expect(await buildReceipt(await buildExportSource(JSON.parse(JSON.stringify(exported))))).toEqual(receipt)
  expect(await verify(exported, { head })).toMatchObject({ ok: true, failures: [], head, recordsAfterHead: 0 })

  const laterVerification = await verify(exported, { head: early.receipt.head })
  expect([early.receipt.partial, receipt.partial, laterVerification.failures]).toEqual([true, false, []])
  expect(laterVerification.recordsAfterHead).toBeGreaterThan(5)
})

const [DONE, MEMO, SIGNAL] = ['activityTaskCompleted', 'workflowPropertiesModified', 'workflowExecutionSignaled']
const SCHEDULED = 'activityTaskScheduled'

// The last column is the result of the other checks after the export's marks are recomputed.
test.each([
  [
    'the input',
    'workflowExecutionStarted',
    'is due',
    'you can',
    /^The run's input is not/,
    /^Step 1 \(prompt\) of task-1 does not replay: the record has ‹.*is due.*› where this code gives ‹.*you can/,
  ],
  [
    'the setup',
    'markerRecorded',
    'You operate',
    'You destroy',
    /^The run's team manifest is not/,
    /^The run's team manifest does not match its hash/,
  ],
  [
    'a prompt',
    SCHEDULED,
    'is due',
    'you can',
    /^Step 1 \(prompt\) of task-1 is not/,
    /^Step 2 \(reply\) of task-1 answers a request that differs/,
  ],
  [
    'a reply',
    DONE,
    'report answered',
    'report refused',
    /^Step 2 \(reply\) of task-2 is not/,
    /^Steps 1 to 2 of task-2 do not match/,
  ],
  [
    'a tool result',
    DONE,
    'invoice-7 done',
    'invoice-7 lost',
    /^Step 4 \(result\) of task-1 is not/,
    /^Step 5 \(reply\) of task-1 answers a request that differs/,
  ],
  [
    'a context rewrite',
    DONE,
    'were removed',
    'were all fine',
    /^Step 9 \(context\) of task-1 is not/,
    /^Step 10 \(reply\) of task-1 answers a request that differs/,
  ],
  [
    'a hold',
    DONE,
    '"consequential":true',
    '"consequential":false',
    /^Step 11 \(hold\) of task-1 is not/,
    /^Step 11 \(hold\) of task-1 does not match its hash/,
  ],
  [
    'a decision',
    SCHEDULED,
    '"bob"',
    '"eve"',
    /^Step 12 \(decision\) of task-1 is not/,
    /^Step 12 \(decision\) of task-1 is not a valid decision/,
  ],
  [
    'news',
    MEMO,
    '"ann"',
    '"eve"',
    /^The approval_vote entry of task-1.3.1 is not/,
    /^The approval_vote entry of task-1.3.1 holds a decision that no signal/,
  ],
  [
    'a signal',
    SIGNAL,
    '"approve"',
    '"reject"',
    /^The approval_vote entry of task-1.3.1 holds a decision that no signal/,
    undefined,
  ],
  [
    'the result',
    'workflowExecutionCompleted',
    '"completed":2',
    '"completed":3',
    /^Event \d+ of execution 1 does not replay: this code gives another result/,
    undefined,
  ],
])('an edit to %s is detected and named', async (_what, kind, from, to, named, unmarked) => {
  const exported = structuredClone(recorded.single.exported)
  alter(exported, kind, from, to)
  expect(await verify(exported)).toMatchObject({
    ok: false,
    firstFailure: { message: expect.stringMatching(named) },
  })
  if (!unmarked) return
  await recomputeMarks(exported)
  expect((await verify(exported)).failures[0]).toMatch(unmarked)
})

const getEvents = ({ executions }) => executions[0].history.events
const renumber = (events) => {
  for (const [index, event] of events.entries()) event.eventId = `${index + 1}`
}
const findEventIndex = (events, kind) => events.findIndex((event) => event[`${kind}EventAttributes`])

test.each([
  ['a dropped event', (events) => events.splice(6, 1), /^Event 7 of execution 1 is missing or out of order/],
  ['reordered events', (events) => events.splice(6, 2, events[7], events[6]), /^Event 7 of execution 1 is missing/],
  ['no events', (events) => events.splice(0), /^Event 1 of execution 1 is missing/],
  ['a dropped end', (events) => events.pop(), /is last, but more was exported/],
  [
    'a dropped event, renumbered',
    (events) => renumber(events.splice(findEventIndex(events, DONE), 1) && events),
    /of task-1\S* is not what was exported/,
  ],
  [
    'a changed time',
    (events) => Object.assign(events[findEventIndex(events, DONE)], { eventTime: events[0].eventTime }),
    /^The stretch_ended entry of task-1 is not/,
  ],
])('%s is detected and named', async (_what, edit, named) => {
  const { failures } = await verifyAfter('single', (exported) => edit(getEvents(exported)))
  expect(failures[0]).toMatch(named)
})

test.each([
  [
    'carried state',
    (run) => alter(run, 'workflowExecutionStarted', '"planApproved":true', '"planApproved":false', 1),
    /^Event 1 of execution 2 does not start with the final state/,
  ],
  [
    'carried state, on both sides',
    (run) => alterAll(run, '"rounds":0', '"rounds":7'),
    /^Event \d+ of execution 1 does not replay: this code gives another state/,
  ],
  [
    'an earlier execution',
    (run) => alter(run, DONE, '"pay"', '"pry"'),
    /^Step 2 \(reply\) of task-1 differs between execution 1 and its segment/,
  ],
  ['a segment', (run) => alterValue(run, 'is due', 'is odd'), /^Segment 1 cannot be read: .* does not match its hash/],
  [
    'a segment and its hash',
    (run) => alterValue(run, 'is due', 'is odd', true),
    /^Step 1 \(prompt\) of task-1 differs between execution 1/,
  ],
  [
    'a large value',
    (run) => alterValue(run, 'LARGE', 'SMALL'),
    /^Step \d+ \(large value\) of task-1 cannot be read: .* does not match its hash/,
  ],
  [
    'the list of large values',
    ({ storage }) => storage.values.pop(),
    /cannot be read: The export lacks the large value/,
  ],
  [
    'the middle of the chain',
    ({ executions }) => executions.splice(1, 1),
    /^Event 1 of execution 2 does not start with the final state/,
  ],
  ['the end of the chain', ({ executions }) => executions.pop(), /^The export lacks execution/],
])('an edit to %s is detected and named', async (_what, edit, named) => {
  expect((await verifyAfter('chain', edit)).failures[0]).toMatch(named)
})

test('a chain whose first executions have expired verifies against the same head', async () => {
  const { receipt, exported } = recorded.chain
  const expiredExecutions = exported.executions.length - 1
  const expire = ({ executions }) => executions.splice(0, expiredExecutions)
  expect(await verifyAfter('chain', expire, receipt)).toMatchObject({ failures: [], expiredExecutions })
})

test.each([
  [
    'a rejected call ran',
    '"decision":"approve"',
    '"decision":"reject"',
    /^Step 13 \(intent\) of task-1 runs "pay", which was rejected/,
  ],
  ['a gated call had no hold', '["pay"]', '["pay","write"]', /^Step 7 \(intent\) of task-1 runs "write" with no hold/],
  ['a gated read had no hold', '["pay"]', '["pay","peek"]', /^Step 4 \(result\) of task-1 runs "peek" with no hold/],
  [
    'one reviewer made a quorum',
    '{"id":"bob"}',
    '{"id":"ann"}',
    /^The approval_decided entry of task-1.3.1 has 1 of the 2/,
  ],
  [
    'an effect began twice',
    '{"type":"allowed","call":0}]',
    '{"type":"intent","call":0}]',
    /^Step 7 \(intent\) of task-1 starts "write" again/,
  ],
  [
    'another call was shown',
    '"name":"pay","input":{"id":"bill-9"',
    '"name":"pay","input":{"id":"bill-1"',
    /^Step 11 \(hold\) of task-1 shows a reviewer another call/,
  ],
])('a record with valid hashes fails if %s', async (_what, from, to, named) => {
  const { failures } = await verifyAfter('single', (exported) => {
    alterAll(exported, from, to)
    return recomputeHashes(exported)
  })
  expect(failures).toContainEqual(expect.stringMatching(named))
})

test('an edit that recomputes every hash is detected only by a saved head', async () => {
  const { exported, receipt, early } = structuredClone(recorded.single)
  alterAll(exported, 'invoice-7 done', 'invoice-7 lost')
  expect(await readCall(await buildExportSource(exported), 'task-1.2')).toMatchObject({ matchesHash: false })
  await recomputeHashes(exported)
  expect((await verify(exported)).failures).toEqual([])
  for (const { head } of [receipt, early.receipt])
    expect((await verify(exported, { head })).failures).toEqual([expect.stringMatching(/^The record has been changed/)])
})

test('an older export does not verify as the complete run', async () => {
  const { receipt, early } = recorded.single
  expect(await verify(early.exported, early.receipt)).toMatchObject({ ok: true, recordsAfterHead: 0 })
  expect(await verify(early.exported, receipt)).toMatchObject({ ok: false })
})
