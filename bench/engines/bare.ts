// The baseline: the model provider's SDK in a loop, with no persistence.

import { OpenAI } from 'openai'
import { MODEL, mapAgents, SYSTEM_PROMPT } from '../workloads/agents.ts'
import { executeTool } from '../workloads/tools.ts'
import type { EngineSettings, StartedEngine } from './index.ts'
import { runGraph } from './run-graph.ts'

const TOOLS = mapAgents((_, tools) =>
  tools.length ? tools.map(({ readOnly: _, ...spec }) => ({ type: 'function' as const, function: spec })) : undefined,
)

export async function start({ baseURL, apiKey }: EngineSettings): Promise<StartedEngine> {
  const openai = new OpenAI({ baseURL, apiKey })

  async function runAgent(name: string, prompt: string): Promise<string> {
    const messages: OpenAI.ChatCompletionMessageParam[] = [
      { role: 'system', content: SYSTEM_PROMPT },
      { role: 'user', content: prompt },
    ]
    for (;;) {
      const { message } = (await openai.chat.completions.create({ model: MODEL, messages, tools: TOOLS[name] }))
        .choices[0]
      if (!message.tool_calls) return message.content ?? ''
      messages.push(message)
      for (const call of message.tool_calls as OpenAI.ChatCompletionMessageFunctionToolCall[]) {
        const content = await executeTool(JSON.parse(call.function.arguments))
        messages.push({ role: 'tool', tool_call_id: call.id, content })
      }
    }
  }

  return { run: async ({ tasks }) => ({ answers: await runGraph(tasks, runAgent) }), close() {} }
}
