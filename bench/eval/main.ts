// Measures the overhead of an evaluation over its runs: node bench/eval/main.ts [CASES...]

import { mkdtempSync, rmSync } from 'node:fs'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import pLimit from 'p-limit'
import * as evaluation from '../../dist/evaluation/index.js'
import type { Fermata } from '../../dist/index.js'
import { createTestEnvironment, scriptedModel } from '../../dist/worker/testing/index.js'
import { getProcessCpuMs } from '../harness/child.ts'

const CONCURRENCY = 16
const GATE: evaluation.GatePolicy = {
  schemaVersion: 1,
  thresholds: [{ scorer: 'exact_match', metric: 'passRate', min: 1 }],
}

const agent = { name: 'shouter', adapter: scriptedModel(({ prompt }) => prompt.toUpperCase()) }
const judge = { name: 'judge', adapter: scriptedModel(() => '{"reason": "Fine.", "score": 1}') }
const exactMatch = evaluation.exactMatchScorer()
const scorers = [
  exactMatch,
  evaluation.toolCallSuccessScorer(),
  evaluation.createJudgeScorer({ name: 'judged', version: '1', judges: [judge] }),
]
const countModelCalls = () => agent.adapter.requests.length + judge.adapter.requests.length

async function measureRow<Result>(label: string, count: number, action: () => Promise<Result>): Promise<Result> {
  const [startedAt, cpuMs, calls] = [performance.now(), getProcessCpuMs(), countModelCalls()]
  const result = await action()
  const seconds = [performance.now() - startedAt, getProcessCpuMs() - cpuMs].map((ms) => `${(ms / 1000).toFixed(2)} s`)
  console.log(`| ${[label, count, ...seconds, countModelCalls() - calls].join(' | ')} |`)
  return result
}

async function gateAndRender(pendingReport: Promise<evaluation.EvalReport>) {
  const report = await pendingReport
  const gateResult = evaluation.evaluateGate(report, GATE, report)
  if (!gateResult.pass) throw new Error(JSON.stringify(gateResult.failures))
  for (const format of ['json', 'markdown', 'junit'] as const) evaluation.renderEvalReport(report, format, gateResult)
  return report
}

async function measureCases(fermata: Fermata, store: evaluation.EvalStore, count: number) {
  const inputs = Array.from({ length: count }, (_, index) => `case ${index} ${'of some length '.repeat(20)}`)
  const cases = inputs.map((input, index) => ({ id: `${index}`, input, expected: input.toUpperCase() }))
  const set = { name: 'bench', version: '1', cases }
  const options = { scorers, concurrency: CONCURRENCY, evalRunId: `agent-${count}` }
  const evaluate = (target: evaluation.EvalTarget, overrides?: object) => () =>
    gateAndRender(evaluation.runEvalSet(set, target, { ...options, ...overrides }))
  const target = evaluation.targetFromAgent(fermata, agent)
  const limit = pLimit(CONCURRENCY)
  const runWithoutEvaluation = async (input: string) =>
    fermata.runAgent(judge, (await fermata.runAgent(agent, input)).output)

  const upperCaseTarget = (input: unknown) => ({ output: String(input).toUpperCase() })
  await measureRow(
    'A plain function',
    count,
    evaluate(upperCaseTarget, { scorers: [exactMatch], store, evalRunId: `function-${count}` }),
  )
  await measureRow('The runs alone, with no evaluation', count, () =>
    Promise.all(inputs.map((input) => limit(runWithoutEvaluation, input))),
  )
  const { records } = await measureRow('An agent and a judge', count, evaluate(target, { store }))
  await measureRow('Resumed from the store', count, evaluate(target, { store }))
  await measureRow('Resumed from the runs', count, evaluate(target))
  const runs = [...new Set(records.flatMap(({ run }) => run?.runId ?? []))]
  await measureRow('Recorded runs, with no judge', count, () =>
    gateAndRender(evaluation.scoreRuns(runs, { set, fermata, scorers: [exactMatch] })),
  )
}

async function main(counts: number[]) {
  const directory = mkdtempSync(join(tmpdir(), 'fermata-eval-bench-'))
  const environment = await createTestEnvironment()
  try {
    const fermata = environment.createFermata()
    for (let warmUp = 0; warmUp < 20; warmUp++) await fermata.runAgent(agent, 'Warm up.')
    console.log('| Evaluation | Cases | Time | CPU of this process | Model calls |\n| --- | --- | --- | --- | --- |')
    for (const count of counts) await measureCases(fermata, new evaluation.FileEvalStore(directory), count)
  } finally {
    await environment.close()
    rmSync(directory, { recursive: true })
  }
}

main(process.argv.length > 2 ? process.argv.slice(2).map(Number) : [100, 1000])
