// Temporal's own integration of the OpenAI Agents SDK: one activity for each model call and each tool call.

import { randomUUID } from 'node:crypto'
import { join } from 'node:path'
import { setTraceProcessors, setTracingDisabled } from '@openai/agents-core'
import { OpenAIProvider } from '@openai/agents-openai'
import { Client, Connection } from '@temporalio/client'
import { OpenAIAgentsPlugin } from '@temporalio/openai-agents'
import { DefaultLogger, NativeConnection, Runtime, Worker } from '@temporalio/worker'
import { executeTool } from '../workloads/tools.ts'
import type { EngineSettings, Job } from './index.ts'

function createPlugin({ baseURL, apiKey }: EngineSettings) {
  const plugin = new OpenAIAgentsPlugin({ modelProvider: new OpenAIProvider({ baseURL, apiKey, useResponses: false }) })
  setTracingDisabled(true)
  setTraceProcessors([])
  return plugin
}

/** The Agents SDK has dynamic imports, and the workflow sandbox cannot load the chunks webpack makes of them. */
function webpackConfigHook(config: { output?: object }) {
  return { ...config, output: { ...config.output, publicPath: '', chunkLoading: false, asyncChunks: false } }
}

export async function startWorker(settings: EngineSettings) {
  Runtime.install({ logger: new DefaultLogger('ERROR') })
  const connection = await NativeConnection.connect({ address: settings.address })
  const worker = await Worker.create({
    connection,
    taskQueue: settings.taskQueue,
    workflowsPath: join(import.meta.dirname, 'temporal-workflow.ts'),
    bundlerOptions: { webpackConfigHook },
    activities: { read: executeTool, write: executeTool },
    plugins: [createPlugin(settings)],
  })
  const running = worker.run()
  async function close() {
    worker.shutdown()
    await running
    await connection.close()
  }
  return { connection, close }
}

function createJobRunner(
  settings: EngineSettings,
  connection: Connection | NativeConnection,
  startOptions?: { requestEagerStart: boolean },
) {
  const client = new Client({ connection, plugins: [createPlugin(settings)] })
  return async ({ tasks }: Job) => {
    const runId = randomUUID()
    const options = { workflowId: runId, taskQueue: settings.taskQueue, args: [tasks], ...startOptions }
    return { runId, answers: await client.workflow.execute('taskGraph', options) }
  }
}

export async function startClient(settings: EngineSettings) {
  const connection = await Connection.connect({ address: settings.address })
  return { run: createJobRunner(settings, connection), close: () => connection.close() }
}

export async function start(settings: EngineSettings) {
  const { connection, close } = await startWorker(settings)
  return { run: createJobRunner(settings, connection, { requestEagerStart: true }), close }
}
