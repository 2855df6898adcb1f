import { once } from 'node:events'
import { join } from 'node:path'
import { setTimeout as sleep } from 'node:timers/promises'
import { Client, Connection } from '@temporalio/client'
import pidusage from 'pidusage'
import { spawnSupervised } from '../../dist/platform/processes/spawn-tree.js'
import { choosePorts, LOOPBACK } from '../../dist/worker/embedded-server/ports.js'
import {
  DYNAMIC_CONFIG,
  SHORT_LIVED_SERVER_CONFIG,
  SQLITE_PRAGMAS,
} from '../../dist/worker/embedded-server/server-flags.js'
import { findTemporalBinary } from '../../dist/worker/embedded-server/temporal-binary.js'

/** Disables the version check, so that a stock server makes no outbound request either. */
const STOCK_CONFIG = { 'frontend.enableServerVersionCheck': false }
const LISTING_ATTEMPTS = 100

const repeatFlag = (flag: string, values: object, format: (value: unknown) => string) =>
  Object.entries(values).flatMap(([key, value]) => [flag, `${key}=${format(value)}`])

export type TemporalServer = Awaited<ReturnType<typeof startTemporalServer>>

/** Starts a dev server on a database file in `directory`, configured like Fermata's embedded server. */
export async function startTemporalServer({ directory, stock }: { directory: string; stock?: boolean }) {
  const { port } = await choosePorts([])
  const { child } = spawnSupervised(await findTemporalBinary(), [
    ...['server', 'start-dev', '--headless', '--ip', LOOPBACK, '--port', `${port}`],
    ...['--db-filename', join(directory, 'temporal.db')],
    ...repeatFlag('--sqlite-pragma', SQLITE_PRAGMAS, String),
    ...repeatFlag(
      '--dynamic-config-value',
      stock ? STOCK_CONFIG : { ...DYNAMIC_CONFIG, ...SHORT_LIVED_SERVER_CONFIG },
      JSON.stringify,
    ),
  ])
  const exited = once(child, 'exit')
  let log = ''
  await new Promise<void>((resolve, reject) => {
    for (const output of [child.stdout, child.stderr]) {
      output.on('data', (text) => {
        log = (log + text).slice(-4000)
        if (/Server: +\S+:\d+/.test(log)) resolve()
      })
    }
    exited.then(() => reject(new Error(`The Temporal server did not start:\n${log}`)), reject)
  })

  const address = `${LOOPBACK}:${port}`
  const connection = await Connection.connect({ address })
  const client = new Client({ connection })
  return {
    address,
    version: (await connection.workflowService.getSystemInfo({})).serverVersion,
    getCpuMs: async () => (await pidusage(child.pid as number)).ctime,
    storedBytes: (runId: string) => sumHistoryBytes(client, runId),
    async stop() {
      await connection.close()
      child.kill('SIGKILL')
      await exited
    },
  }
}

/** Sums the history sizes of every execution of `runId`, and of the workflows that store its large values. */
async function sumHistoryBytes(client: Client, runId: string): Promise<number> {
  const query = `WorkflowId = '${runId}' OR WorkflowId STARTS_WITH 'fermata-chunk/${runId}/'`
  for (let attempt = 0; attempt < LISTING_ATTEMPTS; attempt++) {
    const listed = []
    for await (const execution of client.workflow.list({ query })) listed.push(execution)
    // The visibility index is eventually consistent. Once it lists the run as completed, it lists earlier executions.
    if (listed.some(({ workflowId, status }) => workflowId === runId && status.name === 'COMPLETED')) {
      const described = listed.map((run) => client.workflow.getHandle(run.workflowId, run.runId).describe())
      return (await Promise.all(described)).reduce((sum, { historySize = 0 }) => sum + historySize, 0)
    }
    await sleep(100)
  }
  throw new Error(`The server never listed run ${runId} as completed.`)
}
