import fc from 'fast-check'
import { NO_USAGE } from '../../../common/conversation/messages'
import { UNLIMITED } from '../../../common/policy/budget'
import { BudgetManager } from '../../../workflows/agent/budget-manager'

jest.mock('@temporalio/workflow', () => ({}))

const buildTokenAmount = (tokens) => ({ tokens, cost: 0 })
const createConversation = (full = 0, least = full) => ({
  tokens: 0,
  need: { full: buildTokenAmount(full), least: buildTokenAmount(least) },
})

function createBudget(limit, spent = 0) {
  const budget = new BudgetManager({ usage: NO_USAGE, spent: buildTokenAmount(spent) })
  budget.limit = { tokens: limit, cost: UNLIMITED }
  return budget
}

test('a reservation is an equal fraction of the remaining budget, or the request if that is larger', async () => {
  const budget = createBudget(1000, 200)
  expect(await budget.reserve(createConversation(), 4)).toMatchObject({ allowance: { tokens: 200, last: false } })
  expect(await budget.reserve(createConversation(500), 4)).toMatchObject({ allowance: { tokens: 500 } })
})

test('a request waits while other reservations leave too little budget', async () => {
  const budget = createBudget(1000)
  const first = createConversation(800)
  await budget.reserve(first, 2)
  const second = budget.reserve(createConversation(800), 2)
  expect(await Promise.race([second, new Promise((resolve) => setImmediate(resolve, 'waiting'))])).toBe('waiting')
  budget.commit(first, buildTokenAmount(100))
  expect(await second).toMatchObject({ allowance: { tokens: 800 } })
})

test('the last reservation is marked, so that its call lowers the output limit', async () => {
  const reservation = await createBudget(1000, 700).reserve(createConversation(500, 100), 1)
  expect(reservation).toMatchObject({ allowance: { tokens: 300, last: true } })
})

test("only the run's limit, not an agent's, ends the run", async () => {
  const error = { code: 'TOKEN_BUDGET_EXCEEDED' }
  expect(await createBudget(100).reserve(createConversation(101), 1)).toMatchObject({ error, endsRun: true })
  expect(await createBudget(1000).reserve(createConversation(101), 1, 100)).toMatchObject({ error, endsRun: false })
})

test('conversations that spend all they reserve never exceed the limit, in any order', async () => {
  const requests = fc.array(fc.integer({ min: 1, max: 600 }), { maxLength: 10 })
  const property = fc.asyncProperty(fc.scheduler(), requests, async (scheduler, tokenCounts) => {
    const budget = createBudget(1000)
    const spendAll = tokenCounts.map(async (tokenCount) => {
      const conversation = createConversation(tokenCount)
      const reservation = await budget.reserve(conversation, 3)
      if ('error' in reservation) return expect(budget.spent.tokens + tokenCount).toBeGreaterThan(1000)
      await scheduler.schedule(Promise.resolve())
      budget.commit(conversation, buildTokenAmount(reservation.allowance.tokens))
    })
    await scheduler.waitFor(Promise.all(spendAll))
    expect(budget.spent.tokens).toBeLessThanOrEqual(1000)
  })
  await fc.assert(property, { seed: 1, numRuns: 100 })
})
