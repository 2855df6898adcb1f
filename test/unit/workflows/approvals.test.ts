import { Approvals } from '../../../workflows/approvals/approvals'

jest.mock('@temporalio/workflow', () => ({
  sleep: (delayMs) => new Promise((resolve) => setTimeout(resolve, Math.min(delayMs, 2 ** 31 - 1))),
  CancellationScope: class {
    run = (start) => start()
    cancel() {}
  },
}))

const HASH = 'a'.repeat(64)
const REQUEST = { id: 'r', scope: 'tool_call', requestHash: HASH, preview: 'Pay.' } as const

beforeEach(() => jest.useFakeTimers({ now: 0 }))
afterEach(() => jest.useRealTimers())

function openRequest({ policy = {}, getDecisionError = (): any => undefined, snapshot = {} } = {}) {
  const events: any[] = []
  const approvals = new Approvals(
    { pending: [], decided: [], ...snapshot },
    {
      events: { record: (event) => events.push(event) },
      semaphore: { releaseWhile: (promise) => promise },
      getPolicy: () => policy,
      getDecisionError,
    },
  )
  approvals.open(REQUEST, { frame: 'task-1' })
  const send = (reviewerId, fields = {}) =>
    approvals.receiveDecision(() => ({
      requestId: 'r',
      requestHash: HASH,
      decision: 'approve',
      reviewer: { id: reviewerId },
      ...fields,
    }))
  return { approvals, events, send }
}

test('a verdict is returned once', async () => {
  const { approvals, send } = openRequest()
  const verdicts = approvals.waitForVerdicts(['r'])
  send('a')
  expect(await verdicts).toMatchObject([{ decision: 'approve' }])
  expect(await approvals.waitForVerdicts(['r'])).toEqual([])
})

test('a decision on other content is ignored', () => {
  const { approvals, events, send } = openRequest()
  send('a', { requestHash: 'b'.repeat(64) })
  expect(events.at(-1)).toMatchObject({ type: 'signal_ignored', why: expect.stringContaining('hash') })
  expect(approvals.listRequests(10)).toMatchObject([REQUEST])
})

test('a quorum counts distinct reviewers who approved the same edit', () => {
  const { events, send } = openRequest({ policy: { quorum: 2 } })
  send('a')
  send('a')
  send('b', { edit: { input: { amount: 1 } } })
  send('c')
  expect(events.slice(1).map(({ type }) => type)).toEqual([
    'approval_vote',
    'signal_ignored',
    'approval_vote',
    'approval_decided',
  ])
})

test('one rejection settles a request that has a quorum', async () => {
  const { approvals, send } = openRequest({ policy: { quorum: 3 } })
  send('a')
  send('b', { decision: 'reject' })
  expect(await approvals.waitForVerdicts(['r'])).toMatchObject([{ decision: 'reject' }])
})

test('votes survive a snapshot', async () => {
  const first = openRequest({ policy: { quorum: 2 } })
  first.send('a')
  const second = openRequest({ snapshot: structuredClone(first.approvals.toSnapshot()) })
  second.send('b')
  expect(second.events.map(({ type }) => type)).toEqual(['approval_decided'])
})

test('an undecided request expires as a rejection', async () => {
  const { approvals } = openRequest({ policy: { expiresInMs: 1000 } })
  await jest.advanceTimersByTimeAsync(1000)
  expect(await approvals.waitForVerdicts(['r'])).toMatchObject([{ decision: 'reject', expired: true }])
})

test('a decision that is still being checked at the expiry counts', async () => {
  const check = Promise.withResolvers()
  const { approvals, send } = openRequest({ policy: { expiresInMs: 1000 }, getDecisionError: () => check.promise })
  send('a')
  await jest.advanceTimersByTimeAsync(2000)
  check.resolve(undefined)
  expect(await approvals.waitForVerdicts(['r'])).toMatchObject([{ decision: 'approve' }])
})

test('closing withdraws the pending requests and opens no more', async () => {
  const { approvals } = openRequest()
  const verdicts = approvals.waitForVerdicts(['r'])
  approvals.close()
  approvals.open({ ...REQUEST, id: 'later' }, { frame: 'task-1' })
  expect([await verdicts, approvals.listRequests(10)]).toEqual([[], []])
})
