// usage: node bench/verify.ts [tasks ...]
// Each task quotes up to three earlier answers, makes one tool call and answers, so it has two model requests.
import assert from 'node:assert/strict'
import { z } from 'zod'
import { FermataClient } from '../dist/client/index.js'
import { defineTool, type Fermata, type RunHandle, type TemporalOptions, verifyRun } from '../dist/index.js'
import { createTestEnvironment, scriptedModel, type TestEnvironment } from '../dist/worker/testing/index.js'

const ANSWER = 'The figures agree. '.repeat(20)
const lookupTool = defineTool({
  name: 'look',
  description: '',
  inputSchema: z.object({}),
  readOnly: true,
  execute: () => ANSWER,
})

async function recordRun(fermata: Fermata, count: number): Promise<string> {
  const adapter = scriptedModel([{ calls: [{ name: 'look', input: {} }] }, ANSWER])
  const agents = [{ name: 'agent', adapter, customTools: [lookupTool] }]
  const listDependencies = (index: number) =>
    [1, 2, 3].map((salt) => `t${(Math.imul(index * salt, 2654435761) >>> 0) % index}`)
  const tasks = Array.from({ length: count }, (_, index) => ({
    title: `t${index}`,
    dependsOn: index ? listDependencies(index) : [],
  }))
  const result = await fermata.runTasks(fermata.createTeam(`team-${count}`, { agents, maxConcurrency: 100 }), tasks)
  assert.equal(result.metrics.tasks.completed, count)
  return result.identity.runId
}

async function measureSeconds<Value>(action: () => Promise<Value>): Promise<[Value, string]> {
  const [startedAt, before] = [performance.now(), process.cpuUsage()]
  const value = await action()
  const { user, system } = process.cpuUsage(before)
  return [value, `${((performance.now() - startedAt) / 1000).toFixed(2)} (${((user + system) / 1e6).toFixed(2)})`]
}

/** Uses a new client, so that no history of `runId` is cached. */
async function measureOnNewClient<Value>(
  temporal: TemporalOptions,
  runId: string,
  read: (handle: RunHandle) => Promise<Value>,
) {
  const client = new FermataClient({ temporal })
  return measureSeconds(() => read(client.getRun(runId))).finally(() => client.close())
}

async function measureVerification(environment: TestEnvironment, count: number) {
  const fermata = environment.createFermata()
  const runId = await recordRun(fermata, count).finally(() => fermata.close())
  const [{ head }, receiptTime] = await measureOnNewClient(environment.temporal, runId, (handle) => handle.receipt())
  const [exported, exportTime] = await measureOnNewClient(environment.temporal, runId, (handle) => handle.history())
  const [{ failures, modelCalls, executions }, verifyTime] = await measureSeconds(() => verifyRun(exported, { head }))
  assert.deepEqual([failures, modelCalls], [[], 2 * count])
  const size = (JSON.stringify(exported).length / 2 ** 20).toFixed(1)
  return [count, executions, size, receiptTime, exportTime, verifyTime]
}

async function main(counts: number[]) {
  if (!counts.every((count) => Number.isInteger(count) && count > 0)) throw new Error('Give numbers of tasks.')
  const environment = await createTestEnvironment()
  try {
    console.log('| Tasks | Executions | Export MiB | Receipt, s (CPU) | Export, s (CPU) | Verify, s (CPU) |')
    console.log('|--:|--:|--:|--:|--:|--:|')
    for (const count of counts) console.log(`| ${(await measureVerification(environment, count)).join(' | ')} |`)
  } finally {
    await environment.close()
  }
}

main(process.argv.length > 2 ? process.argv.slice(2).map(Number) : [100, 1000, 10_000]).catch((error) => {
  console.error(error.message)
  process.exitCode = 1
})
