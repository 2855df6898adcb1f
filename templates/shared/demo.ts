// Runs the team on scripted replies. For a real model, import './team.ts' and set FERMATA_MODEL and its key.
import { readFile, writeFile } from 'node:fs/promises'
import { join } from 'node:path'
import { Fermata, renderRunViewer } from 'fermata-agents'
import config from './scripted.ts'

async function demo(fermata: Fermata): Promise<void> {
  const goal = await readFile(join(import.meta.dirname, 'goal.md'), 'utf8')
  const run = await fermata.startTeam(fermata.createTeam(config.name, config), goal, { mode: 'team' })

  let result = await run.settled()
  while (result.pendingApprovals.length > 0) {
    // The run would wait for days. Any process can decide, such as `fermata approve`.
    for (const { id, requestHash, content } of result.pendingApprovals) {
      console.log(`The run waits for an approval of ${content.toolName}. The demo gives it.\n`)
      await run.decide({ requestId: id, requestHash, decision: 'approve', reviewer: { id: 'demo' } })
    }
    result = await run.settled()
  }

  const dashboard = join(import.meta.dirname, `${run.id}.html`)
  await writeFile(dashboard, await renderRunViewer({ run, includeContent: true }))
  if (!result.success) throw new Error(`${result.status.message} See ${dashboard}`)
  console.log(`${result.output}\n\nOpen the dashboard: ${dashboard}`)
}

console.log('The replies are scripted, so no key is used and no model is called. The engine and the tools are real.\n')
const fermata = new Fermata()
demo(fermata)
  .catch((error) => {
    console.error(`Error: ${error.message}`)
    process.exitCode = 1
  })
  .finally(() => fermata.close())
