// A node per task around the prebuilt ReAct agent, with a synchronous checkpoint after each step.

import { randomUUID } from 'node:crypto'
import { setMaxListeners } from 'node:events'
import { join } from 'node:path'
import { tool } from '@langchain/core/tools'
import { Annotation, type LangGraphRunnableConfig, START, StateGraph } from '@langchain/langgraph'
import { createReactAgent } from '@langchain/langgraph/prebuilt'
import { SqliteSaver } from '@langchain/langgraph-checkpoint-sqlite'
import { ChatOpenAI } from '@langchain/openai'
import { buildPrompt, MAX_CONCURRENCY, MAX_TURNS, MODEL, mapAgents, SYSTEM_PROMPT } from '../workloads/agents.ts'
import { executeTool, toolInput } from '../workloads/tools.ts'
import type { Task } from '../workloads/workloads.ts'
import type { EngineSettings, Job, StartedEngine } from './index.ts'

type Outputs = Record<string, string>
type Agents = Record<string, ReturnType<typeof createReactAgent>>

const State = Annotation.Root({
  outputs: Annotation<Outputs>({ reducer: (a, b) => ({ ...a, ...b }), default: () => ({}) }),
})

const STORED_BYTES = `
  SELECT (SELECT total(length(checkpoint) + length(metadata)) FROM checkpoints WHERE thread_id = :runId)
       + (SELECT total(length(value)) FROM writes WHERE thread_id = :runId)`

export async function start({ baseURL, apiKey, directory }: EngineSettings): Promise<StartedEngine> {
  // Nodes that run together listen to one abort signal, and Node would print a warning for each run.
  setMaxListeners(0)
  const checkpointer = SqliteSaver.fromConnString(join(directory, 'langgraph.db'))
  const llm = new ChatOpenAI({ model: MODEL, apiKey, configuration: { baseURL } })
  const buildAgents = (options?: { checkpointer: SqliteSaver }) =>
    mapAgents((_, specs) => {
      const tools = specs.map(({ name, description }) => tool(executeTool, { name, description, schema: toolInput }))
      return createReactAgent({ llm, tools, prompt: SYSTEM_PROMPT, ...options })
    })
  const standaloneAgents = buildAgents({ checkpointer })
  // As subgraphs, these save to their parent's checkpointer.
  const nodeAgents = buildAgents()
  const graphs: Record<string, ReturnType<typeof compileGraph>> = {}

  async function invokeAgent(agents: Agents, task: Task, outputs: Outputs, config: LangGraphRunnableConfig) {
    const input = { messages: [{ role: 'user', content: buildPrompt(task, outputs) }] }
    return (await agents[task.assignee].invoke(input, config)).messages.at(-1).content
  }

  function compileGraph(tasks: Task[]) {
    const graph = new StateGraph(State)
    for (const task of tasks) {
      graph.addNode(task.title, async ({ outputs }, config) => ({
        outputs: { [task.title]: await invokeAgent(nodeAgents, task, outputs, config) },
      }))
      // A list of sources makes a join, which a single source does not need.
      graph.addEdge(task.dependsOn.length > 1 ? task.dependsOn : (task.dependsOn[0] ?? START), task.title)
    }
    return graph.compile({ checkpointer })
  }

  async function run({ name, tasks, singleAgent }: Job) {
    const runId = randomUUID()
    const config = {
      configurable: { thread_id: runId },
      durability: 'sync',
      recursionLimit: MAX_TURNS * 2,
      maxConcurrency: MAX_CONCURRENCY,
    }
    if (singleAgent) return { runId, answers: [await invokeAgent(standaloneAgents, tasks[0], {}, config)] }
    graphs[name] ??= compileGraph(tasks)
    return { runId, answers: Object.values((await graphs[name].invoke({ outputs: {} }, config)).outputs) }
  }

  return {
    run,
    storedBytes: (runId) => checkpointer.db.prepare(STORED_BYTES).pluck().get({ runId }),
    close: () => void checkpointer.db.close(),
  }
}
