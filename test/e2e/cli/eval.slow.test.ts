import { existsSync, readdirSync } from 'node:fs'
import { join } from 'node:path'
import { buildSingleRunArgs, createWorkspace, ROOT, useServer } from '../../support/cli'
import { waitUntil } from '../../support/harness'

const setUp = useServer()

const EVAL = JSON.stringify(join(ROOT, 'dist/evaluation'))
const JUDGED = `const { createJudgeScorer, exactMatchScorer } = require(${EVAL})
module.exports = [exactMatchScorer(), createJudgeScorer({ name: 'judged', version: '1', judges: [{ name: 'judge', model: 'judge' }] })]`
const UPPER = `const { exactMatchScorer } = require(${EVAL})
export const target = (input) => { console.log('noise'); return { output: input.toUpperCase() } }
export const scorers = [exactMatchScorer()]`
const GATE = { schemaVersion: 1, thresholds: [{ scorer: 'exact_match', metric: 'passRate', min: 1 }] }
const VERDICT = JSON.stringify({ reason: 'Fine.', score: 1 })
const buildEvalSet = (...inputs: string[]) => ({
  name: 'words',
  version: 1,
  cases: inputs.map((input) => ({ id: input, input, expected: input.toUpperCase() })),
})
const buildRunArgs = (...flags: string[]) => ['eval', 'run', '--set', 'set.json', '--target', 'target.js', ...flags]

test("the example's gate detects a regression without an API key", async () => {
  const space = await setUp(() => ({ status: 400 }))
  space.env.FERMATA_MODEL = ''
  const runGateScript = (id: string) => space.spawn([join(ROOT, 'examples/eval-gate/check.sh'), '--eval-id', id]).done
  expect(await runGateScript('good')).toMatchObject({ code: 0, json: { verdict: { pass: true, warnings: [] } } })

  space.env.TRIAGE_FAULT = '1'
  const { code, json, stderr } = await runGateScript('bad')
  expect([code, json.verdict.failures]).toMatchObject([1, [{ kind: 'regression', scorer: 'right_queue' }]])
  expect(stderr).toContain('refund, right_queue: Scored 0. It chose other.')
  expect(readdirSync(join(space.directory, 'eval-results/bad'))).toEqual([
    'records',
    'report.json',
    'report.junit.xml',
    'report.md',
    'verdict.json',
  ])
  expect(space.model.requests).toEqual([])
})

test('after SIGKILL, only the in-flight target call and judge call are repeated', async () => {
  let isHanging = true
  const formatRequest = ({ model, prompt }) => `${model} ${/word-(\d)/.exec(prompt)![1]}`
  const space = await setUp((request) => {
    if (isHanging && ['judge 3', 'test 5'].includes(formatRequest(request))) return { fault: 'stall' }
    return request.model === 'judge' ? VERDICT : request.prompt.toUpperCase()
  })
  space.write('set.json', buildEvalSet(...[1, 2, 3, 4, 5, 6].map((index) => `word-${index}`)))
  space.write('scorers.js', JUDGED)
  space.write(
    'target.js',
    `const fermata = new (require(${JSON.stringify(ROOT)}).Fermata)({ heartbeatTimeoutMs: 2000 })
    module.exports = require(${EVAL}).targetFromAgent(fermata, { name: 'shouter' })`,
  )
  const listCalls = () => space.model.requests.map(formatRequest)

  const first = space.start(...buildRunArgs('--scorers', 'scorers.js'))
  await waitUntil(() => listCalls().includes('judge 3') && listCalls().includes('test 5'))
  first.child.kill('SIGKILL')
  const evalId = /--eval-id (\S+)/.exec((await first.done).stderr)![1]!
  isHanging = false
  expect(new Set(space.model.requests.splice(0).map(formatRequest)).size).toBe(9)

  // Another directory has no stored scores, so this checks that the runs themselves are reused.
  const { code, json } = await space.fermata(
    ...buildRunArgs('--scorers', 'scorers.js', '--eval-id', evalId, '--out', 'fresh'),
  )
  expect([code, json.aggregates]).toMatchObject([0, Array(2).fill({ scored: 6, passRate: 1 })])
  expect(listCalls().sort()).toEqual(['judge 3', 'judge 5', 'judge 6', 'test 5', 'test 6'])
})

test('the runs of a team file target can be scored later by id or file', async () => {
  const space = await setUp(({ model, schema }) => {
    if (model === 'judge') return VERDICT
    return schema ? JSON.stringify({ tasks: [{ title: 'Shout', description: 'Shout.', assignee: 'clerk' }] }) : 'ONE'
  })
  space.write('set.json', buildEvalSet('one'))
  space.write('scorers.js', JUDGED)
  const runResult = await space.fermata(
    'eval',
    'run',
    '--set',
    'set.json',
    '--target',
    'team.json',
    '--scorers',
    'scorers.js',
  )
  expect([runResult.code, runResult.json.aggregates]).toMatchObject([0, [{ avg: 1 }, { avg: 1 }]])

  await space.fermata(...buildSingleRunArgs('recorded'))
  await space.fermata(
    'history',
    JSON.parse(space.read(runResult.json.files.json)).records[0].run.runId,
    '--output',
    'run.json',
  )
  space.model.requests.length = 0
  const scored = await space.fermata('eval', 'score', 'recorded', 'run.json', '--scorers', 'scorers.js')
  expect([scored.code, scored.json.aggregates]).toMatchObject([0, [{ errors: 2 }, { scored: 2 }]])
  expect(space.model.requests.map(({ model }) => model)).toEqual(['judge', 'judge'])
})

test('eval exits 4 while a run waits for an approval', async () => {
  const space = await setUp(() => 'ONE')
  space.write('set.json', buildEvalSet('one'))
  space.write('scorers.js', JUDGED)
  space.write('held.json', { name: 'held', requireApproval: { tasks: true }, agents: [{ name: 'clerk' }] })
  const { code, stderr } = await space.fermata(...buildRunArgs('--target', 'held.json', '--scorers', 'scorers.js'))
  expect([code, stderr]).toEqual([4, expect.stringMatching(/waits for an approval.*To resume/s)])
})

test('a function target is evaluated and printed safely without a server', async () => {
  const space = createWorkspace()
  const controlCharacterCase = { id: 'odd\x1b[2J', input: 'x', expected: 'y', tags: ['hard'] }
  space.write('set.json', { ...buildEvalSet('one'), cases: [...buildEvalSet('one').cases, controlCharacterCase] })
  space.write('target.js', UPPER)
  space.write('gate.json', GATE)
  const all = await space.fermata(...buildRunArgs('--repeats', '2', '--meta', 'commit=a=b', '--eval-id', 'all'))
  expect(all).toMatchObject({ code: 0, json: { metadata: { commit: 'a=b' }, totals: { samples: 4 } } })
  expect(existsSync(join(space.directory, '.fermata'))).toBe(false)

  const gated = await space.fermata('eval', 'gate', '--report', all.json.files.json, '--gate', 'gate.json')
  expect(gated).toMatchObject({ code: 1, json: { pass: false, failures: [{ kind: 'threshold', actual: 0.5 }] } })

  const { code, stdout } = await space.terminal(...buildRunArgs('--tags', 'hard', '--gate', 'gate.json')).done
  expect([code, stdout.includes('\x1b')]).toEqual([1, false])
  expect(stdout).toMatch(/1 sample,.*odd\\u001b\[2J, exact_match.*The gate failed/s)
})

test('eval exits 1 when every target fails and 130 on Ctrl-C', async () => {
  const space = createWorkspace()
  space.write('set.json', buildEvalSet('one', 'two'))
  const writeTarget = (body: string) => space.write('target.js', UPPER.replace("console.log('noise')", body))
  writeTarget("throw new Error('down')")
  expect(await space.fermata(...buildRunArgs())).toMatchObject({ code: 1, stderr: expect.stringContaining('down') })

  writeTarget("if (input === 'two') return new Promise(() => { setInterval(() => {}, 1000); console.log('waiting') })")
  const command = space.start(...buildRunArgs('--concurrency', '1'))
  await command.waitForOutput('waiting', 'stderr')
  command.child.kill('SIGINT')
  expect(await command.done).toMatchObject({ code: 130, json: { aborted: true, totals: { samples: 1 } } })
})

test.each([
  ['set.yaml: The set is not valid. cases[0].input: Expected a value', ['--set', 'set.yaml']],
  ['gate.toml: The gate is not valid. thresholds[0].metric:', ['--gate', 'gate.toml']],
  ['set.json: The report is not valid. schemaVersion:', ['--gate', 'gate.json', '--baseline', 'set.json']],
  ['--baseline needs --gate', ['--baseline', 'set.json']],
  ['gate.json: it exports no target', ['--target', 'gate.json']],
  ['Two scorers are named "exact_match"', ['--scorers', 'target.js']],
  ['--eval-id is not valid', ['--eval-id', '../up']],
  ['Cannot write set.json', ['--out', 'set.json']],
])('eval exits 2 before any target runs: %s', async (message, flags) => {
  const space = createWorkspace()
  space.write('set.json', buildEvalSet('one'))
  space.write('target.js', UPPER)
  space.write('gate.json', GATE)
  space.write('set.yaml', 'name: words\nversion: 1\ncases:\n  - id: one\n')
  space.write('gate.toml', 'schemaVersion = 1\n[[thresholds]]\nscorer = "a"\nmetric = "mean"\nmin = 1\n')
  const { code, json, stderr } = await space.fermata(...buildRunArgs(...flags))
  expect([code, json.error.message]).toEqual([2, expect.stringContaining(message)])
  expect(stderr).not.toContain('noise')
})
