import { cpSync, mkdirSync, readdirSync, readFileSync, symlinkSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { createWorkspaceWithModel, ROOT } from '../../support/cli'
import { getTaskTitle } from '../../support/harness'

const INVOICES = join(ROOT, 'examples/invoices/invoices')
const PLAN = [
  { title: 'Audit', description: 'List the overdue invoices.', assignee: 'auditor', dependsOn: [] },
  { title: 'Remind', description: 'Remind each customer.', assignee: 'writer', dependsOn: ['Audit'] },
]

/** Derives every reply from the prompt and the tool results, so the program must read the files. */
function respond(request) {
  const { prompt, turn } = request
  const results = request.results.map(({ content }) => content)
  if (prompt.startsWith('Plan')) return JSON.stringify({ tasks: PLAN })
  if (getTaskTitle(request) === 'Audit') {
    if (turn === 0) return { calls: [{ name: 'glob', input: { pattern: '*.txt' } }] }
    if (turn === 1) return { calls: results[0].split('\n').map((path) => ({ name: 'file_read', input: { path } })) }
    const overdue = results.filter((text) => /Due: (\S+)/.exec(text)![1]! < '2025-03-01' && text.includes('Paid: 0.00'))
    return overdue.map((text) => /Contact: \S+/.exec(text)![0]).join('\n')
  }
  if (getTaskTitle(request) !== 'Remind') return prompt.split('\n').at(-1)
  const contacts = [...prompt.matchAll(/Contact: (\S+)/g)].map(([, to]) => to)
  return results[0] ?? { calls: contacts.map((to) => ({ name: 'send_reminder', input: { to, text: 'Please pay.' } })) }
}

test("the README's program sends one reminder after approval", async () => {
  const space = await createWorkspaceWithModel(respond)
  const [, program] = /```js\n([\s\S]*?)```/.exec(readFileSync(join(ROOT, 'README.md'), 'utf8'))!
  writeFileSync(join(space.directory, 'main.mjs'), program!)
  cpSync(INVOICES, join(space.directory, 'invoices'), { recursive: true })
  mkdirSync(join(space.directory, 'node_modules'), { recursive: true })
  symlinkSync(ROOT, join(space.directory, 'node_modules/fermata-agents'))
  symlinkSync(join(ROOT, 'node_modules/zod'), join(space.directory, 'node_modules/zod'))

  const { code, stdout, stderr } = await space.spawn([process.execPath, 'main.mjs']).done
  expect({ code, stderr }).toEqual({ code: 0, stderr: '' })
  const contact = 'accounts@placeholder-bakery.example'
  // The program prints each request before it approves it.
  expect(stdout.match(/toolName: '\w+'/g)).toEqual(["toolName: 'send_reminder'"])
  expect(stdout.trim().split('\n').at(-1)).toBe(`{ code: 'ok' } Sent to ${contact}`)

  const results = space.model.requests.flatMap((request) => request.results.map(({ content }) => content))
  expect(results.filter((text) => text.includes('Invoice: INV-'))).toHaveLength(readdirSync(INVOICES).length)
  expect(results.filter((text) => text.startsWith('Sent to'))).toEqual([`Sent to ${contact}`])
}, 120_000)
