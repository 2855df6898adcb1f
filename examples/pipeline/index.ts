// Runs a research, code and review pipeline of code agents, and has a model report on it.
import { Fermata, type TaskInput } from 'fermata-agents'
import * as scripts from './scripted-replies.ts'
import config from './team.ts'

const TASKS: TaskInput[] = [
  // It goes to the agent with this capability, and completes when all the handlers that it triggered have ended.
  { id: 'research', type: 'research', payload: { examples: 3 } },
  { id: 'report', assignee: 'reporter', dependsOn: ['research'], memoryScope: 'all' },
]

async function main(): Promise<void> {
  await using fermata = new Fermata()
  const run = await fermata.startTasks(fermata.createTeam(config.name, config), TASKS)
  const result = await run.result()
  if (!result.success) throw new Error(result.status.message)

  const { messages } = await run.teamState()
  for (const { from, type, payload } of messages) console.log(`${from}: ${type} ${JSON.stringify(payload)}`)
  if (!messages.some(({ type }) => type === 'approved')) throw new Error('No draft passed its review.')
  console.log(`\n${result.taskResults.get('report')?.output}\n\nRun ${run.id} has finished.`)
}

if (scripts.inUse) console.error('No FERMATA_MODEL is set, so the report is scripted. All else is real.\n')
main().catch((error) => {
  console.error(`Error: ${error.message}`)
  process.exitCode = 1
})
