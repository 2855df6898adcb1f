// node bench/trace/main.ts [tasks ...]: measures tracing overhead on a small run, and the time to derive a large trace.
import { monitorEventLoopDelay } from 'node:perf_hooks'
import { setTimeout as sleep } from 'node:timers/promises'
import { BasicTracerProvider, BatchSpanProcessor, type SpanExporter } from '@opentelemetry/sdk-trace-base'
import { z } from 'zod'
import { createOtelTraceSink, otelIdGenerator } from '../../dist/client/trace/otel-sink.js'
import { buildTraceRecords } from '../../dist/client/trace/records.js'
import { defineTool, type Fermata } from '../../dist/index.js'
import { createTestEnvironment, scriptedModel, type TestEnvironment } from '../../dist/worker/testing/index.js'

const SMALL_RUN_COUNT = 40
const lookupTool = defineTool({
  name: 'look',
  description: 'Looks.',
  inputSchema: z.object({}),
  readOnly: true,
  execute: () => 'Nothing there. '.repeat(20),
})

function createTeam(fermata: Fermata) {
  const model = { model: 'scripted', adapter: scriptedModel([{ calls: [{ name: 'look', input: {} }] }, 'Done.']) }
  const agents = [{ name: 'worker', customTools: [lookupTool], ...model }]
  return fermata.createTeam('bench', { agents, coordinator: model, maxConcurrency: 100 })
}

async function measureStep<Result>(label: string, action: () => Result | Promise<Result>): Promise<Result> {
  const delay = monitorEventLoopDelay()
  delay.enable()
  await sleep(20)
  const [startedAt, cpu] = [performance.now(), process.cpuUsage()]
  const result = await action()
  const { user, system } = process.cpuUsage(cpu)
  const elapsedMs = performance.now() - startedAt
  await sleep(20)
  delay.disable()
  const [wallMs, cpuMs, stallMs] = [elapsedMs, (user + system) / 1000, delay.max / 1e6].map(Math.round)
  console.log(`  ${label}: ${wallMs} ms, ${cpuMs} ms of CPU, longest stall ${stallMs} ms`)
  return result
}

async function measureSmallRuns(environment: TestEnvironment) {
  const variants = [{}, { observability: { sinks: [{ export() {} }] } }].map((options) => {
    const fermata = environment.createFermata(options)
    return { fermata, team: createTeam(fermata), times: [] as number[] }
  })
  for (let round = 0; round < SMALL_RUN_COUNT; round++) {
    for (const { fermata, team, times } of variants) {
      const { metrics } = await fermata.runTasks(team, [{ title: 'A' }, { title: 'B', dependsOn: ['A'] }])
      times.push(metrics.durationMs ?? Number.NaN)
      // So that one run's observer does not compete with the next run.
      await sleep(200)
    }
  }
  const [plain, traced] = variants.map(({ times }) => times.sort((a, b) => a - b)[SMALL_RUN_COUNT / 2])
  console.log(`A run of two tasks, median of ${SMALL_RUN_COUNT}: ${plain} ms, and ${traced} ms with a sink`)
}

async function measureLargeRun(environment: TestEnvironment, count: number) {
  const fermata = environment.createFermata()
  const tasks = Array.from({ length: count }, (_, i) => ({ title: `T${i}`, dependsOn: i < 100 ? [] : [`T${i - 100}`] }))
  const { identity } = await fermata.runTasks(createTeam(fermata), tasks)
  console.log(`${count} tasks`)
  const source = await measureStep('read the history', () =>
    environment.createFermata().getRun(identity.runId).source(),
  )
  const records = await measureStep('derive the records', () => buildTraceRecords(source))
  await measureStep('with all content', () => buildTraceRecords(source, { capture: true }))

  let exportedSpanCount = 0
  const exporter: SpanExporter = {
    export(spans, done) {
      exportedSpanCount += spans.length
      done({ code: 0 })
    },
    shutdown: async () => {},
  }
  const spanProcessors = [new BatchSpanProcessor(exporter)]
  const sink = createOtelTraceSink({
    tracerProvider: new BasicTracerProvider({ idGenerator: otelIdGenerator, spanProcessors }),
  })
  await measureStep('through the OpenTelemetry SDK', () =>
    sink.export(records, { signal: new AbortController().signal }),
  )
  console.log(
    `  ${exportedSpanCount} of ${records.filter((record) => record.type === 'span_end').length} spans arrived`,
  )
}

async function main(counts: number[]) {
  const environment = await createTestEnvironment()
  try {
    await measureSmallRuns(environment)
    for (const count of counts.length > 0 ? counts : [100, 1000, 10_000]) await measureLargeRun(environment, count)
  } finally {
    await environment.close()
  }
}

main(process.argv.slice(2).map(Number))
