// One agent answers, judges try to refute it, and their critiques go back until enough of them accept.
import { Fermata } from 'fermata-agents'
import { modelOr } from '../model.ts'
import * as scripts from './scripted-replies.ts'

await using fermata = new Fermata()
const team = fermata.createTeam('database', {
  agents: [{ name: 'engineer', systemPrompt: 'You answer with PostgreSQL only.', ...modelOr(scripts.engineer) }],
  // Consultants take no task unless they are named.
  consultants: [
    { name: 'dba', systemPrompt: 'A migration must not block writes.', ...modelOr(scripts.dba) },
    { name: 'operator', systemPrompt: 'A migration must be safe to run twice.', ...modelOr(scripts.operator) },
  ],
})

const { status, verdict, rounds, dissent, answer } = await fermata.runConsensus(
  team,
  'Add an index on orders(customer_id).',
  { proposer: 'engineer', judges: ['dba', 'operator'], quorum: 2, maxRounds: 3 },
)

// A rejection is a verdict like any other, so its status is `ok` too.
if (status.code !== 'ok') throw new Error(status.message)
for (const critique of dissent) console.log(critique)
console.log(`\n${verdict} in round ${rounds}: ${answer}`)
