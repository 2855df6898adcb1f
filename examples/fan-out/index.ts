// Many prompts in parallel, in one durable run, and then one agent over all the answers.
import { Fermata } from 'fermata-agents'
import { z } from 'zod'
import { modelOr } from '../model.ts'
import * as scripts from './scripted-replies.ts'

const COMPLAINTS = [
  'The parcel came nine days late.',
  'My card was charged twice.',
  'The lid cracked on the first day.',
  'The courier left it in the rain.',
  'Tracking says delivered, and I have no parcel.',
]

const sortingSchema = z.object({ topic: z.enum(['delivery', 'billing', 'product']) })
const sorter = {
  name: 'sorter',
  systemPrompt: 'You say what a complaint is about.',
  outputSchema: sortingSchema,
  ...modelOr(scripts.sorter),
}
const analyst = { name: 'analyst', systemPrompt: 'You say what to fix first.', ...modelOr(scripts.analyst) }

await using fermata = new Fermata()
const team = fermata.createTeam('feedback', { agents: [sorter], maxConcurrency: 3 })

const prompts = COMPLAINTS.map((prompt) => ({ agent: 'sorter', prompt }))
const { results } = await fermata.runParallel(team, prompts)

// The results are in the order of the prompts, and a failure affects only its own result.
const sorted = results
  .map(({ structured }, i) => `${sortingSchema.safeParse(structured).data?.topic ?? 'unsorted'}: ${COMPLAINTS[i]}`)
  .join('\n')
const { status, output } = await fermata.runAgent(analyst, sorted)

if (status.code !== 'ok') throw new Error(status.message)
console.log(`${sorted}\n\n${output}`)
