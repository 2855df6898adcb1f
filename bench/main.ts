// Runs the same workloads through each engine and prints a Markdown report. Progress goes to stderr.
import { mkdtempSync, rmSync, writeFileSync } from 'node:fs'
import { availableParallelism, cpus, tmpdir } from 'node:os'
import { join } from 'node:path'
import { collectSamples } from './harness/collect-samples.ts'
import { BenchmarkEnvironment } from './harness/environment.ts'
import { readOptions } from './options.ts'
import { renderMarkdown, type SystemInfo } from './report/markdown.ts'
import { evaluateTargets } from './report/targets.ts'

const createTempDirectory = (purpose: string) => mkdtempSync(join(tmpdir(), `fermata-${purpose}-`))

function buildSystemInfo({ server, stock }: BenchmarkEnvironment): SystemInfo {
  return {
    date: new Date().toISOString().slice(0, 10),
    node: process.versions.node,
    cores: availableParallelism(),
    cpu: cpus()[0].model,
    server: server ? `Temporal ${server.version} with ${stock ? 'stock' : "Fermata's"} dynamic config` : 'no server',
    seconds: Math.round(process.uptime()),
  }
}

async function main() {
  const options = readOptions()
  const directory = createTempDirectory('bench')
  // The databases grow to gigabytes, so they are deleted after Ctrl-C too. Child processes exit with this one.
  process.on('exit', () => rmSync(directory, { recursive: true, force: true, maxRetries: 3 }))
  for (const signal of ['SIGINT', 'SIGTERM']) process.on(signal, () => process.exit(1))

  const environment = new BenchmarkEnvironment({
    directory,
    stock: options.stock,
    profileDirectory: options.profile ? createTempDirectory('profile') : undefined,
  })
  await environment.start(options.engines)
  const samples = await collectSamples(environment, options)
  await environment.stop()

  const report = { setting: buildSystemInfo(environment), samples, targets: evaluateTargets(samples) }
  console.log(renderMarkdown(report, options))
  if (options.json) writeFileSync(options.json, `${JSON.stringify(report, null, 2)}\n`)
  if (options.profile) console.error(`\nProfiles are in ${environment.profileDirectory}`)
}

main().catch((error) => {
  console.error(error.message)
  process.exit(1)
})
