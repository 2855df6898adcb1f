// usage: node bench/viewer/main.ts [--pictures DIRECTORY] [task count ...]
// Times the viewer on real runs: writing the file, opening and using it in Chromium, and the live page.

import assert from 'node:assert/strict'
import { once } from 'node:events'
import { mkdtempSync, rmSync, writeFileSync } from 'node:fs'
import { createServer } from 'node:http'
import type { AddressInfo } from 'node:net'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { pathToFileURL } from 'node:url'
import { parseArgs } from 'node:util'
import type { Browser } from 'playwright-core'
import { createHandler, toNodeListener } from '../../dist/http/index.js'
import type { Fermata, RunExport, RunHandle } from '../../dist/index.js'
import { renderRunViewer } from '../../dist/viewer/render.js'
import { createTestEnvironment, scriptedModel } from '../../dist/worker/testing/index.js'
import { launchBrowser } from '../../test/support/browser.js'

const { values, positionals } = parseArgs({ options: { pictures: { type: 'string' } }, allowPositionals: true })
const STAGES = ['Fetch', 'Parse', 'Check', 'Summarise', 'File']

/** Five stages, in which each task depends on two of the previous stage. Two tasks fail, as do their dependents. */
async function recordRun(fermata: Fermata, count: number): Promise<string> {
  const stageSize = Math.ceil(count / STAGES.length)
  const formatTitle = (stage: number, index: number) => `${STAGES[stage]} document ${(index % stageSize) + 1}`
  const tasks = Array.from({ length: count }, (_, position) => {
    const [stage, index] = [Math.floor(position / stageSize), position % stageSize]
    const dependsOn = stage ? [formatTitle(stage - 1, index), formatTitle(stage - 1, index * 7 + 3)] : []
    return { title: formatTitle(stage, index), dependsOn }
  })
  const adapter = scriptedModel(({ prompt }) => {
    if (/^# Task: Check document (7|13)\n/.test(prompt)) throw new Error('The document is damaged.')
    return 'Nothing in this document needs attention. '.repeat(5)
  })
  const agents = ['reader', 'analyst', 'clerk'].map((name) => ({ name, adapter }))
  const team = fermata.createTeam(`archive-${count}`, { agents, maxConcurrency: 100 })
  const { identity, metrics } = await fermata.runTasks(team, tasks)
  assert.equal(metrics.tasks.completed + metrics.tasks.failed, count)
  return identity.runId
}

function getNodeCpuMs() {
  const { user, system } = process.cpuUsage()
  return (user + system) / 1000
}

async function measureMs(action: () => Promise<unknown>, getCpuMs: () => number | Promise<number> = getNodeCpuMs) {
  const [cpuBefore, before] = [await getCpuMs(), performance.now()]
  await action()
  const ms = performance.now() - before
  return `${Math.round(ms)} (${Math.round((await getCpuMs()) - cpuBefore)})`
}

/** Each step ends when its expected text has been painted. */
async function measureInBrowser(browser: Browser, url: string, count: number) {
  const page = await browser.newPage({ viewport: { width: 1440, height: 900 } })
  const session = await page.context().newCDPSession(page)
  await session.send('Performance.enable', { timeDomain: 'threadTicks' })
  const getCpuMs = async () =>
    Number((await session.send('Performance.getMetrics')).metrics.find(({ name }) => name === 'TaskDuration')?.value) *
    1000
  const step = (action: () => Promise<unknown>, selector: string, text: string) =>
    measureMs(async () => {
      await action()
      const isShown = ([selector, text]: string[]) => document.querySelector(selector)?.textContent.includes(text)
      await page.waitForFunction(isShown, [selector, text])
      await page.evaluate(() => new Promise(requestAnimationFrame))
    }, getCpuMs)
  const search = (text: string) => page.locator('[type=search]').fill(text)
  const timings = {
    open: await step(() => page.goto(url), '.rows', 'Fetch'),
    scroll: await step(() => page.locator('.rows').evaluate((rows) => rows.scrollTo(0, 1e7)), '.rows', 'File'),
    search: await step(() => search('Check document 7'), '.rows .pick', 'Check document 7'),
    select: await step(() => page.locator('.pick').first().dispatchEvent('click'), '.run-side', 'Work of'),
  }
  await search('')
  for (const colorScheme of values.pictures ? (['light', 'dark'] as const) : []) {
    await page.emulateMedia({ colorScheme })
    await page.screenshot({ path: join(values.pictures ?? '.', `${url.slice(0, 4)}-${count}-${colorScheme}.png`) })
  }
  await page.close()
  return timings
}

async function measureViewer(
  { fermata, browser, directory, origin }: { fermata: Fermata; browser: Browser; directory: string; origin: string },
  count: number,
) {
  const runId = await recordRun(fermata, count)
  const exported = await fermata.getRun(runId).history()
  let html = ''
  const render = (run: RunHandle | RunExport, includeContent: boolean) =>
    measureMs(async () => (html = await renderRunViewer({ run, includeContent })))
  const formatMiB = () => (Buffer.byteLength(html) / 2 ** 20).toFixed(2)
  const rows: Record<string, string> = {
    'Render from the server': await render(fermata.getRun(runId), false),
    'Render from an export': await render(exported, false),
    'File, MiB': formatMiB(),
    'Render from an export, with content': await render(exported, true),
    'File with content, MiB': formatMiB(),
  }
  const path = join(directory, `${count}.html`)
  writeFileSync(path, html)
  for (const [step, timing] of Object.entries(await measureInBrowser(browser, pathToFileURL(path).href, count)))
    rows[`File in Chromium: ${step}`] = timing
  const fetchView = () => fetch(`${origin}/runs/${runId}/view`).then((response) => response.arrayBuffer())
  rows['Live: first view on the server'] = await measureMs(fetchView)
  rows['Live: each later view'] = await measureMs(fetchView)
  rows['Live in Chromium: open'] = (await measureInBrowser(browser, `${origin}/#/runs/${runId}`, count)).open
  return rows
}

async function main(counts: number[]) {
  const directory = mkdtempSync(join(tmpdir(), 'fermata-viewer-'))
  const [environment, browser] = await Promise.all([createTestEnvironment(), launchBrowser()])
  const fermata = environment.createFermata()
  const handler = createHandler(fermata, { authorize: () => ({ includeContent: true }), page: true })
  const server = createServer(toNodeListener(handler))
  try {
    await once(server.listen(0, '127.0.0.1'), 'listening')
    const origin = `http://127.0.0.1:${(server.address() as AddressInfo).port}`
    const columns = []
    for (const count of counts) columns.push(await measureViewer({ fermata, browser, directory, origin }, count))
    console.log(`| ms (CPU ms) | ${counts.map((count) => `${count} tasks`).join(' | ')} |`)
    console.log(`|---|${'--:|'.repeat(counts.length)}`)
    for (const name in columns[0]) console.log(`| ${[name, ...columns.map((column) => column[name])].join(' | ')} |`)
  } finally {
    await browser.close()
    server.close()
    await environment.close()
    rmSync(directory, { recursive: true })
  }
}

main(positionals.length > 0 ? positionals.map(Number) : [100, 10_000])
