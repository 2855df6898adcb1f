import { createRequire } from 'node:module'
import type { XMLBuilder } from 'xmlbuilder2/lib/interfaces.js'
import { groupBy } from '../../common/util/group-by.ts'
import { toSingleLine } from '../../common/util/text.ts'
import type { GateResult } from '../gate.ts'
import type { EvalRecord } from '../record.ts'
import type { EvalReport } from '../report.ts'
import { formatFinding, formatSampleName, toPrintable } from './format.ts'

interface TestCase {
  suite: string
  name: string
  durationMs: number
  outcome?: { element: 'failure' | 'error' | 'skipped'; type: string; text: string }
}

/** Renders one test suite per scorer and one test case per record. `gate` adds a suite with a single test case. */
export function renderJunitReport(report: EvalReport, gate?: GateResult): string {
  // The XML builder is slow to load, and few reports need it.
  const { create }: typeof import('xmlbuilder2') = createRequire(import.meta.url)('xmlbuilder2')
  const tests = [...report.records.map(buildTestCase), ...(gate ? [buildGateTest(gate)] : [])]
  const root = create({ version: '1.0', encoding: 'UTF-8' }).ele('testsuites', {
    name: escapeText(report.set.name),
    ...getCounts(tests),
  })
  for (const [name, suiteTests] of groupBy(tests, ({ suite }) => suite)) {
    const suite = root.ele('testsuite', {
      name: escapeText(name),
      ...getCounts(suiteTests),
      timestamp: report.startedAt,
    })
    for (const test of suiteTests) addTest(suite, report.set.name, test)
  }
  return `${root.end({ prettyPrint: true, wellFormed: true })}\n`
}

function addTest(suite: XMLBuilder, setName: string, { name, durationMs, outcome, ...test }: TestCase): void {
  const element = suite.ele('testcase', {
    classname: escapeText(`${setName}.${test.suite}`),
    name: escapeText(name),
    time: durationMs / 1000,
  })
  if (!outcome) return
  const attributes = { type: escapeText(outcome.type), message: escapeText(toSingleLine(outcome.text, 200)) }
  element.ele(outcome.element, attributes).txt(escapeText(outcome.text))
}

function buildTestCase(record: EvalRecord): TestCase {
  const { scorer, status, pass, error, durationMs, run } = record
  const test = { suite: scorer.name, name: formatSampleName(record), durationMs }
  if (status === 'scored' && pass !== false) return test
  const element = error ? 'error' : status === 'scored' ? 'failure' : 'skipped'
  return {
    ...test,
    outcome: { element, type: status, text: formatFinding(record) + (run ? `\nRun: ${run.runId}` : '') },
  }
}

function buildGateTest({ pass, failures }: GateResult): TestCase {
  const text = failures.map(({ message }) => message).join('\n')
  return {
    suite: '_gate',
    name: 'gate',
    durationMs: 0,
    outcome: pass ? undefined : { element: 'failure', type: 'gate', text },
  }
}

function getCounts(tests: TestCase[]): Record<string, number> {
  const countOutcomes = (element: string): number => tests.filter(({ outcome }) => outcome?.element === element).length
  const time = tests.reduce((sum, { durationMs }) => sum + durationMs, 0) / 1000
  return {
    tests: tests.length,
    failures: countOutcomes('failure'),
    errors: countOutcomes('error'),
    skipped: countOutcomes('skipped'),
    time,
  }
}

/** `xmlbuilder2` does not escape entity-like sequences, so "&nbsp;" in `given` would make the XML malformed. */
function escapeText(rawText: string): string {
  return toPrintable(rawText).replaceAll('&', '&amp;')
}
