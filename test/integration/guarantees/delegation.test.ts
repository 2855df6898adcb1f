import { buildCall, buildDecision, useEngine, waitForApprovals } from '../../support/harness'
import { buildToolUse, expectVerified, GATED } from './support'

const setUp = useEngine()
const DELEGATE = buildToolUse('delegate_to_agent', { target_agent: 'payer', prompt: 'Pay.' })
const isPayer = ({ system }) => system.startsWith('payer')

function startDelegatingRun(t, config = {}) {
  const { fermata, team } = t.createLocalTeam({
    ...config,
    sharedMemory: true,
    agent: { tools: ['delegate_to_agent', 'MemoryWrite'] },
    others: [{ ...t.buildOpsTeam().agents[0], name: 'payer', systemPrompt: 'payer' }],
  })
  return fermata.startTasks(team, [{ title: 'a', assignee: 'operator' }])
}

test.each([
  ['a second delegate', DELEGATE],
  ['its parent', buildCall('pay', 'invoice')],
])('after a delegate pays and fails, %s needs approval to pay', async (_name, retry) => {
  const t = await setUp((request) => {
    if (isPayer(request)) return request.turn === 0 ? { calls: [buildCall('pay', 'invoice')] } : { status: 400 }
    return { calls: [request.turn === 0 ? DELEGATE : retry] }
  })
  const run = await startDelegatingRun(t)
  expect(await waitForApprovals(run)).toMatchObject([{ scope: 'uncertain_effect' }])
  expect(t.listEffectIds()).toEqual(['invoice'])
  const { results } = t.model.requests.findLast((request) => !isPayer(request))
  expect(results[0].content).toContain('may have had side effects')
})

test("a rejection in a delegate stops the later side effects of its parent's turn", async () => {
  const calls = [DELEGATE, buildToolUse('MemoryWrite', { key: 'refunded', value: true }), buildCall('write', 'email')]
  const t = await setUp((request) => {
    if (request.turn > 0) return 'done'
    return { calls: isPayer(request) ? [buildCall('pay', 'refund')] : calls }
  })
  const run = await startDelegatingRun(t, GATED)
  const [request] = await waitForApprovals(run)
  await run.decide(buildDecision(request, 'reject'))
  await run.result()
  expect(t.listEffectIds()).toEqual([])
  expect(Object.keys(await run.memory())).not.toContain('operator/refunded')
  await expectVerified(run)
})
