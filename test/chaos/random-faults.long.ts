import { MUTATION_NAMES } from '../support/mutations'
import { MUTATION_PLANS } from './fault-injection/mutation-plans'
import { useChaosTest } from './fault-injection/run-chaos-test'

const runChaosTest = useChaosTest()
const { SEED = `s${Date.now()}`, FAULTS = '500' } = process.env

test(`${FAULTS} faults with seed ${SEED} violate no guarantee`, async () => {
  const report = await runChaosTest({ seed: SEED, faults: Number(FAULTS) })
  process.stdout.write(`${JSON.stringify(report, null, 2)}\n`)
  expect(report.violations).toEqual([])
}, 86_400_000)

// With FAULTS set, only the chaos test above runs. `npm run campaign -- -t detects` runs only these.
const mutationTest = process.env.FAULTS ? test.skip : test

mutationTest.each(MUTATION_NAMES)(
  'the chaos test detects an engine mutated to %s',
  async (mutation) => {
    const plan = MUTATION_PLANS[mutation]
    const { violations } = await runChaosTest({
      seed: mutation.replaceAll(' ', '-'),
      faults: 60,
      mutation,
      ...plan,
    })
    expect(violations).toContainEqual(expect.stringMatching(plan.expectedViolation))
  },
  600_000,
)
