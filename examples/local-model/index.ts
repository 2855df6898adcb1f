// A model on this machine, with a tool and live text. It needs Ollama, llama.cpp, vLLM or the like, and no key.
// Usage: node examples/local-model/index.ts [model] [base URL]
import { defineTool, Fermata } from 'fermata-agents'
import { z } from 'zod'

const [model = 'qwen3', baseURL = 'http://localhost:11434/v1'] = process.argv.slice(2)

const daysBetween = defineTool({
  name: 'days_between',
  description: 'Counts the days from one date to another.',
  inputSchema: z.object({ from: z.iso.date(), to: z.iso.date() }),
  readOnly: true,
  execute: ({ from, to }) => `${(Date.parse(to) - Date.parse(from)) / 86_400_000} days`,
})

const assistant = {
  name: 'assistant',
  provider: 'openai',
  model,
  baseURL,
  customTools: [daysBetween],
  // Match the server's own setting: some silently truncate a longer prompt.
  contextWindow: 4096,
  maxTokens: 2048,
  // Small models sometimes emit a tool call as text.
  recoverTextToolCalls: true,
  // A server that is not running is reported at once.
  maxModelAttempts: 1,
}

// No model request may leave this machine.
await using fermata = new Fermata({ egressPolicy: { mode: 'offline' } })
const run = await fermata.startAgent(assistant, 'How many days are there from 2024-02-01 to 2024-12-25?', {
  stream: true,
})
for await (const event of run.events()) {
  if (event.type === 'text') process.stdout.write(event.text)
}
const { status } = await run.result()

if (status.code !== 'ok') throw new Error(status.message)
console.log()
