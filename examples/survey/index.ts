// A coordinator has an Explore and a Plan child survey a source tree in parallel, and tracks them on the board.
// Usage: node examples/survey/index.ts [directory] [a name to rename]
import { join, resolve } from 'node:path'
import { type AgentConfig, Fermata } from 'fermata-agents'
import * as scripts from './scripted-replies.ts'

const [directory = join(import.meta.dirname, '../invoices'), name = 'scripts'] = process.argv.slice(2)

const coordinator: AgentConfig = {
  name: 'lead',
  systemPrompt:
    'You lead surveys of the source tree in your working directory, and read no file yourself. Put each piece of work on ' +
    'the board, mark it in progress, and start its sub-agent. Start them all in one turn. Complete each item with its ' +
    "sub-agent's report, and then give your answer.",
  // A child gets no tool that its parent lacks, so these also keep the children from changing anything.
  toolPreset: 'readonly',
  tools: ['Agent', 'TaskCreate', 'TaskUpdate', 'TaskList'],
  cwd: resolve(directory),
  // With FERMATA_MODEL set, an agent needs no model settings of its own. Children use their parent's.
  ...(scripts.inUse && { adapter: scripts.model }),
}

async function main(): Promise<void> {
  await using fermata = new Fermata()
  const run = await fermata.startAgent(coordinator, `Map this source tree, and plan how to rename "${name}".`)
  const result = await run.result()
  if (!result.success) throw new Error(result.status.message)

  const { board } = await run.teamState()
  for (const { id, subject, owner, status } of board) console.log(`${id}. ${subject} (${owner}, ${status})`)
  console.log(`\n${result.output}\n\nRun ${run.id} has finished.`)
}

if (scripts.inUse)
  console.error('No FERMATA_MODEL is set, so the replies are scripted. The engine and tools are real.\n')
main().catch((error) => {
  console.error(`Error: ${error.message}`)
  process.exitCode = 1
})
