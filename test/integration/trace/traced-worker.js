// A worker whose traces go through the real OpenTelemetry SDK to a file. With `hang`, its first export never ends.
const { appendFileSync } = require('node:fs')
const { BasicTracerProvider, BatchSpanProcessor } = require('@opentelemetry/sdk-trace-base')
const { createOtelTraceSink, otelIdGenerator } = require('../../../dist/client/trace/otel-sink')
const { createWorker } = require('../../../dist/worker')
const { buildOpsTeam } = require('../../support/ops-team')

async function main({ effectLogPath, spans, options, hang }) {
  process.on('disconnect', () => process.exit(1))
  const exporter = {
    export(batch, done) {
      if (hang) return process.send('exporting')
      const lines = batch.map((span) => {
        const { name, attributes, status, kind, events, links } = span
        const parentSpanId = span.parentSpanContext?.spanId
        return `${JSON.stringify({ ...span.spanContext(), parentSpanId, name, attributes, status, kind, events, links })}\n`
      })
      appendFileSync(spans, lines.join(''))
      done({ code: 0 })
    },
    shutdown: async () => {},
  }
  const spanProcessors = [new BatchSpanProcessor(exporter)]
  const tracerProvider = new BasicTracerProvider({ idGenerator: otelIdGenerator, spanProcessors })
  const observability = { sinks: [createOtelTraceSink({ tracerProvider })] }
  await createWorker({ ...options, observability, teams: [buildOpsTeam(effectLogPath)] })
  process.send('ready')
}

main(JSON.parse(process.argv[2]))
