import { join } from 'node:path'
import { type AgentRunResult, defineTool, Fermata, type FermataOptions, type TeamRunResult } from '../../dist/index.js'
import { MAX_CONCURRENCY, MAX_TURNS, MODEL, mapAgents, SYSTEM_PROMPT } from '../workloads/agents.ts'
import { executeTool, toolInput } from '../workloads/tools.ts'
import type { Task } from '../workloads/workloads.ts'
import type { EngineSettings, JobResult, StartedEngine } from './index.ts'

const TEAM = 'bench'

const agents = mapAgents((name, tools) => ({
  name,
  systemPrompt: SYSTEM_PROMPT,
  maxTurns: MAX_TURNS,
  customTools: tools.map(({ parameters: _, ...spec }) =>
    defineTool({ ...spec, inputSchema: toolInput, execute: async (input) => ({ data: await executeTool(input) }) }),
  ),
}))

function buildOptions({ address, taskQueue, baseURL, apiKey, directory }: EngineSettings): FermataOptions {
  return {
    temporal: { address, taskQueue },
    dataDir: join(directory, 'fermata'),
    defaultProvider: 'openai',
    defaultModel: MODEL,
    defaultBaseURL: baseURL,
    defaultApiKey: apiKey,
    maxConcurrency: MAX_CONCURRENCY,
  }
}

function buildJobResult(result: AgentRunResult | TeamRunResult): JobResult {
  if (!result.success) throw new Error(`The run failed: ${JSON.stringify(result.status)}`)
  const agentResults = 'taskResults' in result ? [...result.taskResults.values()] : [result]
  return { runId: result.identity.runId, answers: agentResults.map(({ output }) => output) }
}

export async function start(settings: EngineSettings): Promise<StartedEngine> {
  const fermata = new Fermata(buildOptions(settings))
  const team = fermata.createTeam(TEAM, { agents: Object.values(agents) })
  const runSingleAgent = ([task]: Task[]) => fermata.runAgent(agents[task.assignee], task.description)
  return {
    run: async ({ tasks, singleAgent }) =>
      buildJobResult(await (singleAgent ? runSingleAgent(tasks) : fermata.runTasks(team, tasks))),
    close: () => fermata.close(),
  }
}

export async function startWorker(settings: EngineSettings) {
  const { createWorker } = await import('../../dist/worker/index.js')
  const worker = await createWorker({
    ...buildOptions(settings),
    teams: [{ name: TEAM, agents: Object.values(agents) }],
  })
  const running = worker.run()
  async function close() {
    await worker.close()
    await running
  }
  return { close }
}

export async function startClient({ address, taskQueue }: EngineSettings): Promise<StartedEngine> {
  const { FermataClient } = await import('../../dist/client/index.js')
  const client = new FermataClient({ temporal: { address, taskQueue } })
  return { run: async ({ tasks }) => buildJobResult(await client.runTasks(TEAM, tasks)), close: () => client.close() }
}
