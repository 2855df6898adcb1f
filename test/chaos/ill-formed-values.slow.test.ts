import fc from 'fast-check'
import { useEngine } from '../support/harness'
import { SITE_GROUPS } from './fuzz/injection-sites'
import { startCaseRunner } from './fuzz/run-case'

const setUp = useEngine()
const { SEED = '1', CASES = '25' } = process.env

test.each(Object.entries(SITE_GROUPS))(
  'no ill-formed string or unusual value in %s blocks its run or stops the worker',
  async (_name, group) => {
    const runCase = await startCaseRunner(setUp, group)
    const property = fc.asyncProperty(
      fc.constantFrom(...Object.keys(group.sites)),
      fc.constantFrom(...group.valueNames),
      runCase,
    )
    // A failure can stop the worker, after which every smaller case would fail too.
    await fc.assert(property, { seed: Number(SEED), numRuns: Number(CASES), unbiased: true, endOnFailure: true })
  },
  Number(CASES) * 10_000,
)

test.each([
  ['option verifyJudges[0]', 'very long'],
  ['task requires.requiredTools[0]', 'very long'],
  ['adapter.chat calls a tool with', 'BigInt'],
])('%s with %s blocks neither its run nor the worker', async (site, valueName) => {
  const group = Object.values(SITE_GROUPS).find(({ sites }) => site in sites)!
  await (await startCaseRunner(setUp, group))(site, valueName)
})
