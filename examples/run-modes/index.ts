// One team, asked in four ways: as one agent, as your graph, and as a goal that is routed or planned.
import { defineTool, Fermata } from 'fermata-agents'
import { z } from 'zod'
import { modelOr } from '../model.ts'
import * as scripts from './scripted-replies.ts'

const STOCK: Record<string, number> = { bolts: 140, nuts: 12, washers: 75 }

const countStock = defineTool({
  name: 'count_stock',
  description: 'Says how many of a part are in stock.',
  inputSchema: z.object({ part: z.enum(Object.keys(STOCK)) }),
  readOnly: true,
  execute: ({ part }) => `${part}: ${STOCK[part]}`,
})

const keeper = {
  name: 'keeper',
  systemPrompt: 'You count parts in stock.',
  capabilities: ['stock'],
  customTools: [countStock],
  ...modelOr(scripts.keeper),
}
const buyer = {
  name: 'buyer',
  systemPrompt: 'You say what to order, so that there are 100 of each part.',
  ...modelOr(scripts.buyer),
}

await using fermata = new Fermata()
const team = fermata.createTeam('stores', { agents: [keeper, buyer], coordinator: modelOr(scripts.coordinator) })

const answer = await fermata.runAgent(keeper, 'How many bolts are there?')
console.log(`runAgent: ${answer.output}`)

const graph = await fermata.runTasks(team, [
  { id: 'count', title: 'Count the nuts', assignee: 'keeper' },
  { id: 'order', title: 'Say what to order', assignee: 'buyer', dependsOn: ['count'] },
])
console.log(`runTasks: ${graph.taskResults.get('order')?.output}`)

// A simple goal goes straight to the agent that fits best. One with steps is planned.
for (const goal of ['Are washers in stock?', 'First count the bolts, nuts and washers, then say what to order.']) {
  const { routingDecision, tasks, output } = await fermata.runTeam(team, goal)
  console.log(`runTeam (${routingDecision?.mode}: ${tasks.map((task) => task.assignee).join(', ')}): ${output}`)
}
