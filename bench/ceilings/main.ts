// usage: npm run ceilings -- [--stock] [name ...]

import { mkdtempSync, rmSync } from 'node:fs'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { parseArgs } from 'node:util'
import { forkChild } from '../harness/child.ts'
import { startTemporalServer } from '../harness/temporal-server.ts'
import type { Measurement } from './scenario-process.ts'
import { SCENARIOS } from './scenarios.ts'

const formatMiB = (bytes: number) => (bytes / 2 ** 20).toFixed(1)
const formatSeconds = (ms: number) => (ms / 1000).toFixed(1)

async function measureScenario(name: string, stock?: boolean) {
  const directory = mkdtempSync(join(tmpdir(), 'fermata-ceilings-'))
  const server = await startTemporalServer({ directory, stock })
  const child = forkChild(new URL('scenario-process.ts', import.meta.url), process.execArgv, 3_600_000)
  try {
    const { runId, ms, tasks, contentBytes, peakBytes, executions, verifyMs, longestMs } =
      await child.call<Measurement>('run', name, server.address)
    const storedBytes = await server.storedBytes(runId)
    const msPerTask = tasks ? (ms / tasks).toFixed(1) : ''
    return [
      formatSeconds(ms),
      msPerTask,
      longestMs,
      executions,
      contentBytes ? formatMiB(contentBytes) : '',
      formatMiB(storedBytes),
      formatMiB(peakBytes),
      formatSeconds(verifyMs),
    ]
  } finally {
    await child.stop()
    await server.stop()
    rmSync(directory, { recursive: true })
  }
}

async function main() {
  const { values, positionals } = parseArgs({ options: { stock: { type: 'boolean' } }, allowPositionals: true })
  const names = Object.keys(SCENARIOS).filter((name) => positionals.length === 0 || positionals.includes(name))
  if (names.length < positionals.length) throw new Error(`The scenarios are: ${Object.keys(SCENARIOS).join(', ')}`)

  console.log(
    '| Scenario | Seconds | ms a task or message | Longest workflow task, ms | Executions | Content MiB | Stored MiB | Peak MiB | Export and verify, s |',
  )
  console.log('|---|--:|--:|--:|--:|--:|--:|--:|--:|')
  for (const name of names) console.log(`| ${[name, ...(await measureScenario(name, values.stock))].join(' | ')} |`)
}

main().catch((error) => {
  console.error(error.message)
  process.exitCode = 1
})
