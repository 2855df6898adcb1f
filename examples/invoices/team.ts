// A team file for the `fermata` command, and a module for the library.
import { mkdir, writeFile } from 'node:fs/promises'
import { join, relative } from 'node:path'
import { defineTool, type LLMAdapter, type TeamConfig } from 'fermata-agents'
import { z } from 'zod'
import * as scripts from './scripted-replies.ts'

const writeReminders = defineTool({
  name: 'write_reminders',
  description: 'Saves payment reminders, one file for each invoice. Pass them all in one call.',
  inputSchema: z.object({
    reminders: z.array(z.object({ invoice: z.string().regex(/^[\w-]+$/), to: z.string(), text: z.string() })).min(1),
  }),
  // It is not `readOnly`, so the team's `requireApproval` holds it for a person. Writing the same files again does no
  // harm, so it may repeat after a crash.
  idempotent: true,
  async execute({ reminders }, { cwd }) {
    const directory = join(cwd ?? '.', 'reminders')
    await mkdir(directory, { recursive: true })
    const paths = reminders.map(async ({ invoice, to, text }) => {
      const path = join(directory, `${invoice}.txt`)
      await writeFile(path, `To: ${to}\n\n${text}\n`)
      return relative('.', path)
    })
    return `Saved ${(await Promise.all(paths)).join(' and ')}.`
  },
})

/** With FERMATA_MODEL set, an agent needs no model settings of its own. */
const modelOf = (adapter: LLMAdapter) => (scripts.inUse ? { adapter } : {})

export default {
  name: 'invoices',
  requireApproval: { tools: 'consequential' },
  coordinator: modelOf(scripts.coordinator),
  agents: [
    {
      name: 'auditor',
      description: 'Reads the directory of invoices and finds the overdue ones.',
      systemPrompt:
        'You audit the invoices in your working directory. Read every one. An invoice is overdue when its due date has ' +
        'passed and it is not fully paid. For each of those, report its number, customer, contact, due date and balance.',
      toolPreset: 'readonly',
      cwd: join(import.meta.dirname, 'invoices'),
      ...modelOf(scripts.auditor),
    },
    {
      name: 'writer',
      description: 'Writes and saves payment reminders for the invoices it is told about.',
      systemPrompt:
        'You write short, courteous payment reminders from Example Widget Works, and save them all with one call of ' +
        'write_reminders. If a reviewer rejects the call, do not try again: say that nothing was saved, and why.',
      customTools: [writeReminders],
      ...modelOf(scripts.writer),
    },
  ],
} satisfies TeamConfig
