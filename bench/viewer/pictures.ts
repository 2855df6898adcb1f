// usage: node bench/viewer/pictures.ts DIRECTORY
// Takes screenshots of the live page, in light and dark, while a reviewer approves a run in it.

import { once } from 'node:events'
import { mkdtempSync, rmSync, writeFileSync } from 'node:fs'
import { createServer } from 'node:http'
import type { AddressInfo } from 'node:net'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import type { Page } from 'playwright-core'
import { type Authorize, createHandler, toNodeListener } from '../../dist/http/index.js'
import type { EstimateCost } from '../../dist/index.js'
import { createTestEnvironment } from '../../dist/worker/testing/index.js'
import { launchBrowser } from '../../test/support/browser.js'
import { buildTeamConfig, FILES, GOAL } from './release-team.ts'

const estimateCost: EstimateCost = ({ input_tokens, output_tokens }) => (input_tokens * 3 + output_tokens * 15) / 1e6

async function approveRun(page: Page, directory: string) {
  const takeScreenshots = async (name: string) => {
    for (const colorScheme of ['dark', 'light'] as const) {
      await page.emulateMedia({ colorScheme })
      await page.screenshot({ path: join(directory, `${name}-${colorScheme}.png`) })
    }
  }
  await page.getByRole('button', { name: 'Approve' }).waitFor()
  await takeScreenshots('inbox')
  await page.getByRole('main').getByRole('link').click()
  await page.getByRole('button', { name: /^Waiting Update/ }).click()
  await page.getByText('Work of writer').waitFor()
  await takeScreenshots('waiting')
  await page.getByText('Review', { exact: true }).click()
  await page.getByRole('button', { name: 'Approve' }).click()
  await page.getByRole('main').getByText('Finished').waitFor()
  await page.getByRole('navigation').getByRole('img', { name: 'Finished' }).waitFor()
  await page.getByText('Work of writer').hover()
  await takeScreenshots('task')
  await page.getByRole('button', { name: 'Back to the overview' }).click()
  await takeScreenshots('run')
}

async function main(directory: string) {
  const cwd = mkdtempSync(join(tmpdir(), 'fermata-pictures-'))
  for (const [name, text] of Object.entries(FILES)) writeFileSync(join(cwd, name), text)
  const [environment, browser] = await Promise.all([createTestEnvironment(), launchBrowser()])
  const fermata = environment.createFermata({ estimateCost })
  const authorize: Authorize = () => ({
    reviewer: { id: 'release-manager' },
    permissions: ['decide', 'edit'],
    includeContent: true,
  })
  const server = createServer(toNodeListener(createHandler(fermata, { authorize, page: true, teams: ['release'] })))
  try {
    await once(server.listen(0, '127.0.0.1'), 'listening')
    await fermata.runTeam(fermata.createTeam('release', buildTeamConfig(cwd)), GOAL, {
      mode: 'team',
      runId: 'release-2.4',
    })
    const page = await browser.newPage({ viewport: { width: 1560, height: 900 } })
    await page.goto(`http://127.0.0.1:${(server.address() as AddressInfo).port}`)
    await approveRun(page, directory)
  } finally {
    await browser.close()
    server.close()
    await environment.close()
    rmSync(cwd, { recursive: true })
  }
}

main(process.argv[2] ?? '.')
