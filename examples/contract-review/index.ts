// A graph that you write yourself:   clauses ─┬─ risks ─────┬─ memo
//                                             └─ deadlines ─┘
import { readFile } from 'node:fs/promises'
import { Fermata, type TaskSpec } from 'fermata-agents'
import { z } from 'zod'
import { modelOr } from '../model.ts'
import * as scripts from './scripted-replies.ts'

const contract = await readFile(process.argv[2] ?? new URL('contract.txt', import.meta.url), 'utf8')

await using fermata = new Fermata()
const team = fermata.createTeam('legal', {
  agents: [
    {
      name: 'reader',
      systemPrompt: 'You split a contract into its clauses, word for word.',
      outputSchema: z.object({ clauses: z.array(z.object({ heading: z.string(), text: z.string() })) }),
      ...modelOr(scripts.reader),
    },
    { name: 'counsel', systemPrompt: 'You list clauses that put the customer at risk.', ...modelOr(scripts.counsel) },
    { name: 'diarist', systemPrompt: 'You list every period of time in a contract.', ...modelOr(scripts.diarist) },
    { name: 'writer', systemPrompt: 'You write short memos.', ...modelOr(scripts.writer) },
  ],
})

// With `structured`, a task gets the reader's validated JSON, and never unstructured text.
const fromClauses: Partial<TaskSpec> = { dependsOn: ['clauses'], dependencyPayload: 'structured' }
const run = await fermata.startTasks(team, [
  { id: 'clauses', title: 'Clauses', description: contract, assignee: 'reader' },
  { id: 'risks', title: 'Risks', assignee: 'counsel', ...fromClauses },
  { id: 'deadlines', title: 'Deadlines', assignee: 'diarist', ...fromClauses },
  { id: 'memo', title: 'Memo', description: 'Should we sign?', assignee: 'writer', dependsOn: ['risks', 'deadlines'] },
])

for await (const event of run.events()) {
  if (event.type === 'task_start' || event.type === 'task_complete') console.log(event.type, event.task)
}
const { status, taskResults } = await run.result()

if (status.code !== 'ok') throw new Error(status.message)
console.log(`\n${taskResults.get('memo')?.output}`)
