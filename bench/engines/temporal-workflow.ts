import { Agent } from '@openai/agents-core'
import { activityAsTool, TemporalOpenAIRunner } from '@temporalio/openai-agents/workflow'
import { MAX_TURNS, MODEL, mapAgents, SYSTEM_PROMPT } from '../workloads/agents.ts'
import type { Task } from '../workloads/workloads.ts'
import { runGraph } from './run-graph.ts'

export async function taskGraph(tasks: Task[]): Promise<string[]> {
  const runner = new TemporalOpenAIRunner()
  const agents = mapAgents(
    (name, tools) =>
      new Agent({ name, instructions: SYSTEM_PROMPT, model: MODEL, tools: tools.map((spec) => activityAsTool(spec)) }),
  )
  const options = { maxTurns: MAX_TURNS, runConfig: { tracingDisabled: true } }
  return runGraph(tasks, async (name, prompt) => (await runner.run(agents[name], prompt, options)).finalOutput)
}
