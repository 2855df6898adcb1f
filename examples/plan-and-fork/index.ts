// Plans once, runs the plan with no planner, and then asks "what if" without paying for the work that stays the same.
import { createPlanArtifact, defineTool, Fermata, type TeamRunResult } from 'fermata-agents'
import { z } from 'zod'
import { modelOr } from '../model.ts'
import * as scripts from './scripted-replies.ts'

const PRICES: Record<string, number> = { venue: 900, catering: 600, band: 400 }

const getQuote = defineTool({
  name: 'get_quote',
  description: 'Gets the price of one item.',
  inputSchema: z.object({ item: z.enum(Object.keys(PRICES)) }),
  readOnly: true,
  execute: ({ item }) => `${item}: ${PRICES[item]} EUR`,
})

await using fermata = new Fermata()
const team = fermata.createTeam('events', {
  coordinator: modelOr(scripts.coordinator),
  agents: [
    { name: 'buyer', systemPrompt: 'You get one quote a task.', customTools: [getQuote], ...modelOr(scripts.buyer) },
    { name: 'treasurer', systemPrompt: 'You add quotes up.', ...modelOr(scripts.treasurer) },
  ],
})

function show(heading: string, { tasks, taskResults }: TeamRunResult): void {
  console.log(heading)
  for (const { id, title, reused } of tasks) {
    console.log(`  ${title}${reused ? ' (reused)' : ''} -> ${taskResults.get(id)?.output}`)
  }
}

// The plan is plain JSON, to review, edit and keep in git.
const goal = 'Get quotes for the venue, catering and band, and add them up.'
const plan = createPlanArtifact(await fermata.runTeam(team, goal, { planOnly: true }))

const run = await fermata.startFromPlan(team, plan)
show('From the plan:', await run.result())

// An `output` replaces that task's execution. Only what depends on it runs again.
const fork = await run.fork({ edits: { tasks: { [plan.tasks[0].title]: { output: 'venue: 0 EUR' } } } })
show('If the venue were free:', await fork.result())
