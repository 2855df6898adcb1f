// A scripted model, used when there is no key. Each reply is computed from the prompt and the real tool results.
import { scriptedModel } from 'fermata-agents/testing'

export const inUse = !process.env.FERMATA_MODEL?.trim()

interface Invoice {
  invoice: string
  customer: string
  to: string
  due: string
  balance: number
}

const AUDIT = 'Find the overdue invoices'
const dateIn = (text: string) => /\d{4}-\d\d-\d\d/.exec(text)?.[0] ?? new Date().toISOString().slice(0, 10)

export const coordinator = scriptedModel(({ wantsPlan, prompt }) => {
  if (!wantsPlan) return prompt.split('# What the team did')[1].trim().replace(/^## /gm, '')
  const audit = { title: AUDIT, description: `List those overdue on ${dateIn(prompt)}.`, assignee: 'auditor' }
  const remind = { title: 'Write the reminders', description: 'One for each.', assignee: 'writer', dependsOn: [AUDIT] }
  return JSON.stringify({ tasks: [audit, remind] })
})

export const auditor = scriptedModel(({ turn, prompt, results }) => {
  if (turn === 0) return { calls: [{ name: 'glob', input: { pattern: '*.txt' } }] }
  if (turn === 1) return { calls: results[0].split('\n').map((path) => ({ name: 'file_read', input: { path } })) }
  const overdue = results.map(invoiceIn).filter(({ due, balance }) => due < dateIn(prompt) && balance > 0)
  return [`${overdue.length} of ${results.length} invoices are overdue.`, ...overdue.map(findingOf)].join('\n')
})

export const writer = scriptedModel(({ turn, prompt, results }) => {
  if (turn > 0) return results[0]
  const reminders = [...prompt.matchAll(FINDING)].map(({ groups = {} }) => reminderOf(groups))
  if (reminders.length === 0) return 'No reminder is needed.'
  return { calls: [{ name: 'write_reminders', input: { reminders } }] }
})

function invoiceIn(numberedLines: string): Invoice {
  const fields = Object.fromEntries([...numberedLines.matchAll(/\t(\w+): (.*)/g)].map((match) => match.slice(1)))
  const balance = Number.parseFloat(fields.Total) - Number.parseFloat(fields.Paid)
  return { invoice: fields.Invoice, customer: fields.Customer, to: fields.Contact, due: fields.Due, balance }
}

const FINDING = /^- (?<invoice>\S+): (?<customer>.+) owes (?<balance>.+), due (?<due>\S+)\n {2}(?<to>\S+)$/gm

function findingOf({ invoice, customer, to, due, balance }: Invoice): string {
  return `- ${invoice}: ${customer} owes ${balance.toFixed(2)} EUR, due ${due}\n  ${to}`
}

function reminderOf({ invoice, customer, to, due, balance }: Record<string, string>) {
  const text = `Dear ${customer},
Invoice ${invoice} was due on ${due}, and ${balance} is open.
Please pay it this week, or tell us if something is wrong.
Example Widget Works`
  return { invoice, to, text }
}
