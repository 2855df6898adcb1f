import { mkdirSync, mkdtempSync, readdirSync, rmSync, statSync, writeFileSync } from 'node:fs'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import fc from 'fast-check'
import {
  buildEvalReport,
  createJudgeScorer,
  defineEvalSet,
  defineScorer,
  duplicateWorkScorer,
  evaluateGate,
  exactMatchScorer,
  FileEvalStore,
  InMemoryEvalStore,
  renderEvalReport,
  runEvalSet,
  toolCallSuccessScorer,
} from '../../../dist/evaluation'
import { isSampledAtRate } from '../../../dist/worker/observer/scoring'
import { ScoringBudget } from '../../../dist/worker/observer/scoring-budget'

const SEED = { seed: 17, numRuns: 60 }
const KEY = 'sk-abcdefghijklmnopqrstuvwxyz012345'
const scratch = mkdtempSync(join(tmpdir(), 'fermata-eval-'))
afterAll(() => rmSync(scratch, { recursive: true }))

const echo = (input) => ({ output: input })
const buildEvalSet = (inputs: any[], extra = {}) => ({
  name: 'set',
  version: '1',
  cases: inputs.map((input, index) => ({ id: `c${index}`, input, tags: [index % 2 ? 'odd' : 'even'] })),
  ...extra,
})
/** Returns a scorer that uses the output as its score. */
const createOutputScorer = (version = '1', name = 'given') =>
  defineScorer({ name, version, score: ({ output }: any) => ({ score: output, pass: output >= 0.5 }) })

/** Evaluates the same cases each time, with `outputs`. */
const buildReport = (outputs: any[], { version = '1', set = {}, ...options }: any = {}) =>
  runEvalSet(
    buildEvalSet([...outputs.keys()], set),
    (index: number) => (outputs[index] instanceof Error ? Promise.reject(outputs[index]) : echo(outputs[index])),
    { scorers: [createOutputScorer(version)], ...options },
  )

describe('running a set', () => {
  test('a sample that is not applicable is stored once and excluded from metrics', async () => {
    const score = jest.fn(({ output }) => (output === 0 ? { applicable: false as const } : { score: 1 / output }))
    const store = new FileEvalStore(join(scratch, 'not-applicable'))
    const options = { scorers: [{ name: 'inverse', version: '1', score }], evalRunId: 'ratio', store }
    for (const _ of ['start', 'resume'])
      expect((await buildReport([0, 2], options)).aggregates).toMatchObject([{ scored: 1, notApplicable: 1, avg: 0.5 }])
    expect(score).toHaveBeenCalledTimes(2)
  })

  test('a division by zero in a scorer is an error', async () => {
    expect((await buildReport([0 / 0, 1 / 0])).aggregates).toMatchObject([{ scored: 0, errors: 2 }])
  })

  test('statistics for each scorer and tag use nearest rank and exclude errors', async () => {
    const report = await buildReport([0.2, 1, 0.6, 7, new Error('down'), 0.4], { repeats: 2 })
    expect(report.totals).toMatchObject({ samples: 12, targetErrors: 2 })
    expect(report.aggregates).toMatchObject([
      {
        ...{ scored: 8, errors: 2, avg: expect.closeTo(0.55), p50: 0.4, p95: 1, min: 0.2, passRate: 0.5 },
        byTag: [
          { tag: 'even', scored: 4, errors: 0, p50: 0.2, p95: 0.6 },
          { tag: 'odd', scored: 4, errors: 2, min: 0.4 },
        ],
      },
    ])
    expect(report.records.filter(({ error }) => error).map(({ status, error }) => [status, error!.message])).toEqual([
      ...Array(2).fill(['scorer_error', expect.stringContaining('score: Expected a number from 0 to 1')]),
      ...Array(2).fill(['target_error', 'down']),
    ])
  })

  test('a percentile is the lowest score that covers that fraction of the scores', () =>
    fc.assert(
      fc.asyncProperty(fc.array(fc.nat(100), { minLength: 1, maxLength: 45, size: 'max' }), async (points) => {
        const scores = points.map((each) => each / 100)
        const { p50, p95 } = (await buildReport(scores)).aggregates[0]!
        const coversPercent = (percent) => (upperBound) =>
          scores.filter((each) => each <= upperBound).length * 100 >= percent * scores.length
        expect([p50, p95]).toEqual([50, 95].map((percent) => Math.min(...scores.filter(coversPercent(percent)))))
      }),
      SEED,
    ))

  test("runs only the tagged cases, within the set's concurrency limit", async () => {
    let [active, peakCount] = [0, 0]
    const target = async (input) => {
      peakCount = Math.max(peakCount, ++active)
      await new Promise(setImmediate)
      active--
      return echo(input)
    }
    const set = buildEvalSet(Array(12).fill(1), { defaults: { concurrency: 3, repeats: 2 } })
    const report = await runEvalSet(set, target, { scorers: [createOutputScorer()], filterTags: ['odd'] })
    expect([peakCount, report.totals.samples]).toEqual([3, 12])
    expect(new Set(report.records.flatMap(({ tags }) => tags))).toEqual(new Set(['odd']))
  })

  test('a scorer that hangs or fails records an error without stopping the next scorer', async () => {
    const hanging = defineScorer({ name: 'hangs', version: '1', timeoutMs: 5, score: () => new Promise(() => {}) })
    const huge = defineScorer({ name: 'bigint', version: '1', score: () => ({ score: 1, details: { count: 1n } }) })
    const { records } = await buildReport([1], {
      scorers: [hanging, toolCallSuccessScorer(), huge, createOutputScorer()],
    })
    expect(records.map(({ error, score }) => error?.code ?? score)).toEqual([
      'SCORER_TIMEOUT',
      'NO_RUN',
      'SCORER_FAILED',
      1,
    ])
  })

  test('a stopped evaluation resumes with only its missing or failed samples', async () => {
    const [store, stop, targetInputs] = [new InMemoryEvalStore(), new AbortController(), [] as number[]]
    const set = buildEvalSet([0.1, 0.2, 0.3, 0.4])
    const options = { scorers: [createOutputScorer()], store, evalRunId: 'nightly', concurrency: 1 }
    const failingTarget = (input) => {
      if (input === 0.3) stop.abort()
      return input === 0.1 ? echo(input) : input === 0.2 ? ('no object' as any) : new Promise(() => {})
    }
    const partial = await runEvalSet(set, failingTarget, { ...options, signal: stop.signal })
    expect(partial).toMatchObject({ aborted: true, totals: { samples: 2, targetErrors: 1 } })
    expect(evaluateGate(partial, { schemaVersion: 1, thresholds: [] }).failures).toMatchObject([{ kind: 'incomplete' }])

    const completeReport = await runEvalSet(set, (input) => (targetInputs.push(input) && echo(input)) as any, options)
    expect(targetInputs).toEqual([0.2, 0.3, 0.4])
    expect(completeReport).toMatchObject({ aborted: false, totals: { samples: 4, targetErrors: 0 } })
    expect(buildEvalReport(await store.query()).aggregates).toEqual(completeReport.aggregates)
  })

  test('a store failure stops further target calls', async () => {
    const target = jest.fn(echo)
    const store = { query: async () => [], delete: async () => 0, append: () => Promise.reject(new Error('full')) }
    await expect(
      runEvalSet(buildEvalSet(Array(50).fill(1)), target, { scorers: [createOutputScorer()], store }),
    ).rejects.toThrow('full')
    expect(target).toHaveBeenCalledTimes(2)
  })

  test('records contain content and secrets only as storePayloads allows', async () => {
    const quoting = defineScorer({ name: 'q', version: '1', score: () => ({ score: 1, reason: `It holds ${KEY}` }) })
    const set = buildEvalSet([{ note: 'hello', password: 'hunter2' }])
    const getText = async (storePayloads) =>
      JSON.stringify(await runEvalSet(set, echo, { scorers: [quoting], storePayloads }))
    const findSecrets = (text) => ['hello', 'hunter2', KEY].map((part) => text.includes(part))
    expect(findSecrets(await getText(undefined))).toEqual([false, false, false])
    expect(findSecrets(await getText('redacted'))).toEqual([true, false, false])
    expect(findSecrets(await getText('full'))).toEqual([true, true, true])
  })

  const judgeScorer = createJudgeScorer({ name: 'j', version: '1', judges: [{ name: 'a' }] })
  test.each<[string, any, any]>([
    ['cases[1].id: cases[0] has this id too', { cases: [1, '1'].map((id) => ({ id, input: 1 })) }, {}],
    ['cases[0].input: Expected a value', { cases: [{ id: 'a' }] }, {}],
    ['cases[0].input: Expected text or other JSON', { cases: [{ id: 'a', input: new Date() }] }, {}],
    ['cases[0]: Unrecognized key: "expect"', { cases: [{ id: 'a', input: 1, expect: 1 }] }, {}],
    ['version: Expected text or a whole number', { version: 1.1 }, {}],
    ['scorers[1].name: Two scorers', {}, { scorers: [createOutputScorer('1'), createOutputScorer('2')] }],
    ['No case has the tag "od"', {}, { filterTags: ['even', 'od'] }],
    ['evalRunId: Expected 1 to 80', {}, { evalRunId: '../up' }],
    ['exceed the limit of 100000 samples', buildEvalSet(Array(101).fill(1)), { repeats: 1000 }],
    ['The judges of "j" need a Fermata', {}, { scorers: [judgeScorer] }],
  ])('rejects before any target runs: %s', async (message, set, options) => {
    const target = jest.fn(echo)
    await expect(
      runEvalSet(buildEvalSet([1], set), target, { scorers: [createOutputScorer()], ...options }),
    ).rejects.toThrow(message)
    expect(target).not.toHaveBeenCalled()
  })

  test('a set is a frozen copy', () => {
    const input = { list: [1] }
    const set = defineEvalSet(buildEvalSet([input]))
    input.list.push(2)
    expect(set.cases[0]!.input).toEqual({ list: [1] })
    expect(Object.isFrozen(set.cases[0]!.input.list)).toBe(true)
  })
})

describe('scorers', () => {
  test.each([
    ['Paris', ' Paris\n', true],
    ['Paris', 'paris', false],
    ['a\r\nb', 'a\nb', true],
    [42, '42', true],
    [42, '42 or so', false],
    [null, 'nothing', false],
    [{ a: 1, b: [2] }, '```json\n{"b": [2], "a": 1}\n```', true],
    [{ a: 1 }, { a: 1, b: 2 }, false],
  ])('exact match of %j with %j is %s', (expected, output, pass) => {
    expect(exactMatchScorer().score({ output, evalCase: { expected } } as any)).toMatchObject({ pass })
  })

  const getDistinctRatio = async (outputs: string[]): Promise<number> => {
    const taskResults = new Map(outputs.map((output, index) => [index, { success: true, output }]))
    return (await duplicateWorkScorer().score({ result: { taskResults } } as any)).score
  }

  test('duplicate work is the fraction of pairs whose trigrams differ', () =>
    fc.assert(
      fc.asyncProperty(fc.array(fc.stringMatching(/^[ab]{3,12}$/), { minLength: 2, maxLength: 8 }), async (outputs) => {
        const sets = outputs.map((text) => new Set([...text.slice(2)].map((_, at) => text.slice(at, at + 3))))
        const similarPairs = sets.flatMap((a, index) =>
          sets
            .slice(index + 1)
            .map((b) => [...a].filter((each) => b.has(each)).length / new Set([...a, ...b]).size >= 0.8),
        )
        expect(await getDistinctRatio(outputs)).toBeCloseTo(
          1 - similarPairs.filter(Boolean).length / similarPairs.length,
        )
      }),
      SEED,
    ))

  test('duplicate work is estimated closely for many outputs in any order', async () => {
    const kinds = ['apples and pears', 'ships at sea', 'twelve monkeys', 'cold winter']
    for (const kindAt of [(index) => index % 4, (index) => Math.floor(index / 500)]) {
      expect(await getDistinctRatio(Array.from({ length: 2000 }, (_, index) => kinds[kindAt(index)]!))).toBeCloseTo(
        0.75,
        2,
      )
    }
  })
})

describe('gates', () => {
  const average = { scorer: 'given', metric: 'avg', min: 0 }
  const getGateVerdict = async (outputs, policy, baseline?, options?) =>
    evaluateGate(
      await buildReport(outputs, options),
      { schemaVersion: 1, thresholds: [average], ...policy },
      await baseline,
    )
  const listFailureKinds = async (...args: Parameters<typeof getGateVerdict>) => {
    const { pass, failures } = await getGateVerdict(...args)
    expect(pass).toBe(failures.length === 0)
    return failures.map(({ kind }) => kind)
  }

  test.each<[any[], any, string[]]>([
    [Array(10).fill(0.8), { min: 0.8 }, []],
    [[0.8, 0.7], { min: 0.8 }, ['threshold']],
    [[0.8, 0.7], { max: 0.7 }, ['threshold']],
    [[0.8, 0.7], { min: 0.8, tag: 'even' }, []],
    [[1], { tag: 'odd' }, ['missing']],
    [[1], { scorer: 'gvien' }, ['missing']],
    [[...Array(9).fill(1), 'bad'], {}, []],
    [[...Array(8).fill(1), 'bad'], {}, ['scorer_errors']],
    [[1, new Error('down')], {}, ['target_errors']],
  ])('%j against %j fails for %j', async (outputs, threshold, kinds) => {
    expect(await listFailureKinds(outputs, { thresholds: [{ ...average, ...threshold }] })).toEqual(kinds)
  })

  test('a regression fails only beyond its default or per-scorer tolerance', async () => {
    const baseline = buildReport([0.9])
    expect(await listFailureKinds([0.89], {}, baseline)).toEqual(['regression'])
    expect(await listFailureKinds([0.7], { baseline: { maxRegression: 0.2 } }, baseline)).toEqual([])
    const strict = { baseline: { maxRegression: 0.2, perScorer: { given: 0.1 } } }
    expect(await listFailureKinds([0.7], strict, baseline)).toEqual(['regression'])
  })

  test('a different set fails the gate, but a different scorer version only warns', async () => {
    const baseline = buildReport([0.9, 0.9])
    expect(await listFailureKinds([1, 1], {}, baseline, { set: { version: '2' } })).toEqual(['set_mismatch'])
    expect(await listFailureKinds([1, 1], {}, baseline, { filterTags: ['odd'] })).toEqual(['set_mismatch'])
    expect(await listFailureKinds([0], { baseline: { allowSetMismatch: true } }, baseline)).toEqual(['regression'])
    expect(await getGateVerdict([0, 0], {}, baseline, { version: '2' })).toMatchObject({
      pass: true,
      warnings: [expect.stringContaining('from version 1 to 2')],
    })
    expect((await getGateVerdict([1], { baseline: {} })).warnings).toEqual([expect.stringContaining('No baseline')])
  })

  test.each([
    ['thresholds[0].min: Expected a number from 0 to 1', { thresholds: [{ ...average, min: 80 }] }],
    ['thresholds[0]: A threshold needs', { thresholds: [{ ...average, min: undefined }] }],
    ['baseline.perScorer.gvien: No threshold', { baseline: { perScorer: { gvien: 0 } } }],
  ])('rejects a policy: %s', (message, policy) => expect(getGateVerdict([1], policy)).rejects.toThrow(message))
})

describe('report files', () => {
  const fragments = [
    ...'<>&"\'|`[]*#\\\n\r\0\x1b\ud800\uffff',
    '&amp;',
    '&nbsp;',
    '&#0;',
    ']]>',
    '</failure>',
    '😀',
    '@all',
  ]
  const markup = fc.array(fc.constantFrom(...fragments), { maxLength: 12 }).map((parts) => `a${parts.join('')}z`)

  /** Renders a report with `text` in every field that holds user or model text. */
  async function renderReport(text: string, format) {
    const scorer = defineScorer({ name: text, version: text, score: () => ({ score: 0, pass: false, reason: text }) })
    const set = { name: text, version: text, cases: [{ id: text, input: 1, tags: [text] }] }
    const report = await runEvalSet(set, echo, { scorers: [scorer], metadata: { [text]: text } })
    const gate = evaluateGate(report, { schemaVersion: 1, thresholds: [{ scorer: text, metric: 'avg', min: 1 }] })
    return renderEvalReport(report, format, gate)
  }

  test('in JUnit, any text is well-formed and adds no element', async () => {
    const listElements = (xml) => xml.match(/<\/?\w+/g)
    const plain = listElements(await renderReport('plain', 'junit'))
    await fc.assert(
      fc.asyncProperty(markup, async (text) => {
        const xml = await renderReport(text, 'junit')
        expect(listElements(xml)).toEqual(plain)
        expect(xml).not.toMatch(/&(?!amp;|lt;|gt;|quot;|#(9|10);)|\]\]>|(?![\n\t])[\p{Cc}\p{Cs}\uffff]/u)
      }),
      SEED,
    )
    const xml = await renderReport('<b>&lt;"', 'junit')
    expect(xml).toContain('name="&lt;b&gt;&amp;lt;&quot;" time=')
    expect(xml).toContain('tests="2" failures="2" errors="0"')
  })

  test('in Markdown, any text adds no line, cell or markup', async () => {
    const getMarkdownStructure = (markdown) => markdown.replace(/\\[^\w\s]/g, '').replace(/[^\p{Cc}|<>[\]`*#&@]/gu, '')
    const plain = getMarkdownStructure(await renderReport('plain', 'markdown'))
    await fc.assert(
      fc.asyncProperty(markup, async (text) =>
        expect(getMarkdownStructure(await renderReport(text, 'markdown'))).toBe(plain),
      ),
      SEED,
    )
  })
})

describe.each([
  ['memory', () => new InMemoryEvalStore()],
  ['file', () => new FileEvalStore(mkdtempSync(join(scratch, 'store-')))],
])('the %s store', (_, newStore) => {
  async function createFilledStore() {
    const reports = [
      await buildReport([0.1, 0.2], { evalRunId: 'a' }),
      await buildReport([0.3, 'bad'], { evalRunId: 'b' }),
    ]
    const records = reports
      .flatMap((report) => report.records)
      .map((record, index) => ({ ...record, createdAt: new Date(Date.now() - (4 - index) * 3_600_000).toISOString() }))
    const store = newStore()
    await Promise.all([store.append(records), store.append(records.toReversed())])
    const queryIndexes = async (filter?) =>
      (await store.query(filter)).map(({ id }) => records.findIndex((each) => each.id === id))
    return { store, records, queryIndexes: queryIndexes }
  }

  test('stores a record once and finds it by each filter', async () => {
    const { store, records, queryIndexes } = await createFilledStore()
    const time = new Date(records[2]!.createdAt)
    expect(await store.query()).toEqual(records)
    expect(await queryIndexes({ evalRunId: 'b', status: 'scored' })).toEqual([2])
    expect(await queryIndexes({ ids: [records[3]!.id, records[0]!.id] })).toEqual([0, 3])
    expect([await queryIndexes({ before: time }), await queryIndexes({ after: time, limit: 1 })]).toEqual([[0, 1], [3]])
    expect(await queryIndexes({ scorer: 'other' })).toEqual([])
    await expect(store.query({ evalRunId: '../a' })).rejects.toThrow('evalRunId: Expected')
  })

  test('deletes only by a valid filter, age or count', async () => {
    const { store, queryIndexes } = await createFilledStore()
    await expect(store.delete({ runId: undefined })).rejects.toThrow('needs a condition')
    await expect(store.delete({ runID: 'x' } as any)).rejects.toThrow('runID')
    expect([await store.delete({ status: 'scorer_error' }), await queryIndexes()]).toEqual([1, [0, 1, 2]])
    expect([await store.applyRetention({ maxAgeMs: 3.5 * 3_600_000 }), await queryIndexes()]).toEqual([1, [1, 2]])
    expect([await store.applyRetention({ maxRecords: 1 }), await queryIndexes()]).toEqual([1, [2]])
  })
})

test('the file store keeps payloads private and handles partial or corrupt files', async () => {
  const store = new FileEvalStore(join(scratch, 'damaged'))
  await buildReport([1], { store, evalRunId: 'a', storePayloads: 'full' })
  const directory = join(store.folder, 'a/records')
  const path = join(directory, readdirSync(directory)[0]!)
  expect(statSync(path).mode & 0o077).toBe(0)
  writeFileSync(`${path}.4061`, '{"id":')
  writeFileSync(join(store.folder, 'notes.txt'), '')
  mkdirSync(join(store.folder, 'empty'))
  expect(await store.query()).toHaveLength(1)
  writeFileSync(path, '{"id":')
  await expect(store.query()).rejects.toThrow(`${path} is not a record`)
})

describe('sampling', () => {
  test('a rate selects about that fraction of runs, including those of every lower rate', () => {
    const ids = Array.from({ length: 4000 }, (_, index) => `run-${index}`)
    const [none, tenth, half, all] = [0, 0.1, 0.5, 1].map((rate) => ids.filter((id) => isSampledAtRate(id, rate)))
    expect([none!.length, all!.length]).toEqual([0, 4000])
    expect(tenth!.length / 4000).toBeCloseTo(0.1, 1)
    expect(half!.length / 4000).toBeCloseTo(0.5, 1)
    expect(tenth!.every((id) => isSampledAtRate(id, 0.5))).toBe(true)
  })

  test('a budget is replenished as its window advances', () => {
    const budget = new ScoringBudget({ maxEvaluationsPerMinute: 2, maxCostPerHour: 1 })
    const listAdmissions = (...times) => times.map((now) => budget.admit(now) === undefined)
    expect(listAdmissions(0, 1000, 2000, 60_000, 60_500)).toEqual([true, true, false, true, false])
    budget.charge(1, 100_000)
    expect(listAdmissions(200_000, 3_699_999, 3_700_000)).toEqual([false, false, true])
  })
})
