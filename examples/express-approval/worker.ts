// Holds the team, its tools and the model's key. Stop it at any moment: the next one continues.
import { defineTool } from 'fermata-agents'
import { createWorker } from 'fermata-agents/worker'
import { z } from 'zod'
import { modelOr } from '../model.ts'
import * as scripts from './scripted-replies.ts'

const refund = defineTool({
  name: 'refund',
  description: 'Refunds an order.',
  inputSchema: z.object({ order: z.int(), euros: z.number().positive() }),
  consequential: true,
  execute({ order, euros }) {
    // Your payment provider's call goes here.
    console.log(`Paying ${euros} EUR back on order ${order}.`)
    return `Order ${order} has been refunded ${euros} EUR.`
  },
})

const clerk = {
  name: 'clerk',
  systemPrompt: 'You refund orders. If a reviewer rejects a refund, do not try again: tell the customer why.',
  customTools: [refund],
  ...modelOr(scripts.clerk),
}

const worker = await createWorker({
  teams: [{ name: 'support', agents: [clerk], requireApproval: { tools: 'consequential' } }],
})
console.log('The worker is up.')
await worker.run()
