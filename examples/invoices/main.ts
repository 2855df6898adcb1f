// Finds the overdue invoices in ./invoices and writes reminders for them, behind an approval.
import { spawn } from 'node:child_process'
import { createRequire } from 'node:module'
import { dirname, join, relative } from 'node:path'
import * as scripts from './scripted-replies.ts'

const GOAL = 'Find the invoices that are overdue on 2025-03-31, and write a payment reminder for each.'

/** The `fermata` command shows progress, and asks for the approval or says how to give it. */
function runWithCommand(): void {
  const require = createRequire(import.meta.url)
  const manifest = require.resolve('fermata-agents/package.json')
  const command = join(dirname(manifest), require(manifest).bin.fermata)
  const args = ['run', '--team', relative('.', join(import.meta.dirname, 'team.ts')), '--goal', GOAL]
  const child = spawn(process.execPath, [command, ...args], { stdio: 'inherit' })
  // The terminal sends Ctrl-C to the command too, which needs time to write its checkpoint.
  process.on('SIGINT', () => {})
  process.on('SIGTERM', () => child.kill())
  child.on('exit', (code) => process.exit(code ?? 1))
}

/** The same job through the library, with this program as the reviewer. */
async function runUnattended(): Promise<void> {
  const { Fermata } = await import('fermata-agents')
  const { default: config } = await import('./team.ts')
  const fermata = new Fermata()
  try {
    let result = await fermata.runTeam(fermata.createTeam(config.name, config), GOAL)
    const run = fermata.getRun(result.identity.runId)
    while (result.pendingApprovals.length > 0) {
      for (const { id, requestHash, content } of result.pendingApprovals) {
        console.error(`There is no terminal to ask on, so the demo approves its own call of ${content.toolName}.`)
        await run.decide({ requestId: id, requestHash, decision: 'approve', reviewer: { id: 'demo' } })
      }
      result = await run.settled()
    }
    if (!result.success) throw new Error(result.status.message)
    console.log(`\n${result.output}\n\nRun ${run.id} has finished.`)
  } finally {
    await fermata.close()
  }
}

if (scripts.inUse) {
  console.error('No model is set, so the replies are scripted. The engine and tools are real.')
  console.error('To use a model, set FERMATA_MODEL=provider/model and its key.\n')
}
if (!scripts.inUse || (process.stdin.isTTY && process.stdout.isTTY)) {
  runWithCommand()
} else {
  runUnattended().catch((error) => {
    console.error(`Error: ${error.message}`)
    process.exitCode = 1
  })
}
