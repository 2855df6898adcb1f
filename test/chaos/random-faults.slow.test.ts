import { execFileSync } from 'node:child_process'
import { MUTATION_NAMES } from '../support/mutations'
import { MUTATION_PLANS } from './fault-injection/mutation-plans'
import { NETWORK_FAULT_KINDS } from './fault-injection/network-faults'
import { ALL_KINDS, useChaosTest } from './fault-injection/run-chaos-test'

const runChaosTest = useChaosTest()

test('a short chaos test violates no guarantee', async () => {
  const report = await runChaosTest({ seed: 'brief', faults: 10 })
  expect(report.violations).toEqual([])
  expect(Object.keys(report.injected)).toEqual(expect.arrayContaining([...ALL_KINDS, ...NETWORK_FAULT_KINDS]))
  expect(report.forks.refused).toBeGreaterThan(0)
  expect(report.continueAsNewCount).toBeGreaterThan(0)
  for (const kind of ['mail', 'publicationsAndWrites', 'children', 'revisions', 'patches'])
    expect(report.teamActivity[kind]).toBeGreaterThan(0)
}, 300_000)

test('the chaos test detects an engine that repeats effects', async () => {
  const mutation = 'forget intents'
  const plan = MUTATION_PLANS[mutation]
  const { violations } = await runChaosTest({ seed: 'broken', faults: 60, mutation: mutation, ...plan })
  expect(violations).toContainEqual(expect.stringMatching(plan.expectedViolation))
}, 300_000)

test.each(MUTATION_NAMES)('the mutation "%s" has a plan and patches existing functions', (name) => {
  expect(MUTATION_PLANS).toHaveProperty([name])
  const script = `require('../support/mutations').applyMutation(process.argv[1], () => {})`
  execFileSync(process.execPath, ['-e', script, name], { cwd: __dirname })
})
