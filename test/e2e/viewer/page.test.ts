import { once } from 'node:events'
import { existsSync } from 'node:fs'
import { get } from 'node:http'
import { join } from 'node:path'
import { pathToFileURL } from 'node:url'
import { stripVTControlCharacters } from 'node:util'
import express from 'express'
import { FermataClient } from '../../../dist/client'
import { createHandler, toNodeListener } from '../../../dist/http'
import { PERMISSIONS } from '../../../dist/http/access'
import { renderRunViewer } from '../../../dist/viewer/render'
import { launchBrowser } from '../../support/browser'
import { buildWriteCall, createWorkspace, createWorkspaceWithModel, WRITER_TEAM } from '../../support/cli'
import {
  buildCall,
  buildDecision,
  getTaskTitle,
  replyByTask,
  useEngine,
  waitForApprovals,
  waitUntil,
} from '../../support/harness'
import { TEMPORAL_VARIABLES } from '../../support/shared-server'

const setUp = useEngine()
const MARKUP = '</script><img src=x onerror="document.body.remove()"><b>bold</b>'
const CODES = '\x1b[2J\x1b]0;title\x07\u202e'
const ESCAPED_CODES = '\\u001b[2J\\u001b]0;title\\u0007\\u202e'
const SECRET = `ghp_${'a1B2'.repeat(9)}`

let browser
const cleanups: (() => unknown)[] = []
beforeAll(async () => {
  browser = await launchBrowser()
})
afterEach(async () => {
  for (const cleanup of cleanups.splice(0).reverse()) await cleanup()
})
afterAll(() => browser?.close())

async function openPage(url: string) {
  const page = await browser.newPage({ viewport: { width: 1440, height: 900 } })
  cleanups.push(() => page.close())
  const [faults, requested]: string[][] = [[], []]
  page.on('pageerror', (error) => faults.push(error.message))
  page.on('console', (message) => message.type() === 'error' && faults.push(message.text()))
  page.on('request', (request) => requested.push(request.url()))
  await page.goto(url)
  return {
    page,
    faults,
    requested,
    click: (name, within = page) => within.getByRole('button', { name, exact: true }).click(),
    waitForText: (text, selector = 'main') => page.locator(selector).filter({ hasText: text }).first().waitFor(),
  }
}

const replyWithPlan = (tasks, work) => (request) => {
  if (getTaskTitle(request)) return work(request)
  return request.prompt.includes('# What the team did') ? 'All is done.' : JSON.stringify({ tasks })
}

test('with fermata dev, a run can be started, approved and completed from the page', async () => {
  const title = `Save ${MARKUP}${CODES}`
  const replyToTask = ({ turn }) =>
    turn === 0 ? { calls: [buildWriteCall('a.txt', `${MARKUP}\n${CODES}\n`)] } : `Saved ${MARKUP}`
  const space = await createWorkspaceWithModel(
    replyWithPlan([{ title, description: 'Save it.', assignee: 'clerk' }], replyToTask),
  )
  space.write('team.json', { ...WRITER_TEAM, requireApproval: { tools: ['file_write'] } })
  const dev = space.start('dev', '--team', 'team.json', '--port', '0', '--reviewer', 'finance')
  await dev.waitForOutput('\n}\n')
  const { pageUrl, uiUrl, address } = JSON.parse(dev.text.stdout)
  const { page, click, waitForText, faults } = await openPage(pageUrl)

  await page.getByRole('link', { name: 'New run' }).click()
  await page.getByLabel('Goal').fill(`Goal ${MARKUP}${CODES}`)
  await page.getByLabel('Let me approve the plan first').check()
  await click('Start')
  await waitForText(`Goal ${MARKUP}${ESCAPED_CODES}`, 'h1')
  expect(page.url()).not.toContain('token')
  await page.getByRole('link', { name: 'Inbox' }).click()
  await click('Approve', page.getByRole('article', { name: 'Run the plan' }))
  const card = page.getByRole('article', { name: 'Call file_write' })
  await card.waitFor()
  expect(await card.locator('.added').allTextContents()).toEqual([`+${MARKUP}\n`, `+${ESCAPED_CODES}\n`])
  expect(existsSync(join(space.directory, 'out/a.txt'))).toBe(false)
  await click('Approve', card)
  await card.getByRole('link').click()
  await waitForText('Finished', '.heading')
  await waitForText('All is done.', 'aside')
  await page.locator('.node').click()
  await waitForText(`Saved ${MARKUP}`, 'aside')
  expect(await page.locator('.node strong').textContent()).toBe(`Save ${MARKUP}${ESCAPED_CODES}`)
  expect(await page.getByRole('link', { name: 'Temporal' }).getAttribute('href')).toContain(uiUrl)
  expect([space.read('out/a.txt'), await page.locator('img, b').count(), faults]).toEqual([
    `${MARKUP}\n${CODES}\n`,
    0,
    [],
  ])

  const client = new FermataClient({ temporal: { address } })
  const { approvalDecisions } = await client
    .getRun(page.url().split('/').at(-1))
    .result()
    .finally(() => client.close())
  expect(approvalDecisions.map(({ reviewer }) => reviewer.id)).toEqual(['finance', 'finance'])

  const { origin, hostname, port, hash } = new URL(pageUrl)
  const getStatusCode = (headers) =>
    new Promise((resolve) => get(`${origin}/runs`, { headers }, (reply) => resolve(reply.resume().statusCode)))
  const authorization = `Bearer ${hash.slice('#token='.length)}`
  const attempts = [
    { authorization },
    {},
    { authorization: 'Bearer other' },
    { authorization, origin: 'http://other.test' },
    { authorization, host: `other.test:${port}` },
  ]
  expect([hostname, ...(await Promise.all(attempts.map(getStatusCode)))]).toEqual([
    '127.0.0.1',
    200,
    403,
    403,
    403,
    403,
  ])
  await (await openPage(origin)).waitForText('You do not have access', 'body')
  dev.child.kill('SIGTERM')
  expect((await dev.done).code).toBe(0)
}, 120_000)

async function openLivePage(fermata, path = '', permissions = PERMISSIONS) {
  const authorize = () => ({ reviewer: { id: 'finance' }, permissions, includeContent: true })
  const server = express()
    .use('/agents', toNodeListener(createHandler(fermata, { authorize, page: true })))
    .listen(0, '127.0.0.1')
  cleanups.push(() => server.close().closeAllConnections())
  await once(server, 'listening')
  return openPage(`http://127.0.0.1:${(server.address() as any).port}/agents${path}`)
}

test('the inbox offers only the decisions that the grant permits', async () => {
  const { fermata, team } = (await setUp(replyByTask({ Pay: [[buildCall('pay', 'p')]] }))).createLocalTeam({
    requireApproval: { tools: ['pay'] },
  })
  const handle = await fermata.startTasks(team, [{ title: 'Pay' }])
  const getButtonLabels = async (permissions) => {
    const { page } = await openLivePage(fermata, '', permissions)
    const footer = page.getByRole('article', { name: 'Call pay' }).locator('footer')
    await footer.waitFor()
    return footer.getByRole('button').allTextContents()
  }
  expect(await getButtonLabels([])).toEqual([])
  expect(await getButtonLabels(['decide'])).toEqual(['Reject', 'Approve'])
  await handle.cancel()
  await handle.result()
})

test('the inbox accepts an edit and a rejection of the content that it shows', async () => {
  const t = await setUp(replyByTask({ Pay: [[buildCall('pay', `first ${SECRET}`), buildCall('write', 'second')]] }))
  const approvalPolicy = { quorum: 2, reviewers: ['finance', 'reviewer-1'], expiresInMs: 3 * 86_400_000 }
  const { fermata, team } = t.createLocalTeam({ requireApproval: { tools: ['pay', 'write'] }, approvalPolicy })
  const handle = await fermata.startTasks(team, [{ title: 'Pay' }])
  const { page, click, waitForText } = await openLivePage(fermata)
  const card = page.getByRole('article', { name: 'Call pay' })
  await click('Show as JSON', card)
  const request = (await handle.approvals()).find(({ toolName }) => toolName === 'pay')!
  expect(JSON.parse(await card.locator('pre').textContent())).toEqual(request.content)
  expect(await card.textContent()).toMatch(new RegExp(`0 of 2 approvals.*Expires in 3 d.*${request.requestHash}`, 's'))

  await click('Edit', card)
  await card.locator('textarea').fill('{')
  expect(await card.getByRole('button', { name: 'Approve edit' }).isDisabled()).toBe(true)
  await card.locator('textarea').fill('{ "id": 7 }')
  await click('Approve edit', card)
  await waitForText(/Your decision was refused|has yet to take it up/)
  await card.locator('textarea').fill('{ "id": "edited" }')
  await click('Approve edit', card)
  await waitForText(/1 of 2 approvals.*finance approved this edit instead/s)
  await handle.decide(buildDecision(request, 'approve', { edit: { input: { id: 'edited' } } }))
  await waitForText('This request is no longer pending.')

  const second = page.getByRole('article', { name: 'Call write' })
  await second.getByLabel('Reason').fill('Not today')
  await click('Reject', second)
  expect((await handle.result()).approvalDecisions.at(-1)).toMatchObject({ decision: 'reject', reason: 'Not today' })
  expect(t.listEffectIds()).toEqual(['edited'])
})

test('content that does not match its hash cannot be decided', async () => {
  const t = await setUp(replyByTask({ Pay: [[buildCall('pay', 'large')]] }))
  const { fermata, team } = t.createLocalTeam({ requireApproval: { tools: 'consequential' } })
  await fermata.runTasks(team, [{ title: 'Pay' }])
  const { page, waitForText } = await openLivePage(fermata)
  await page.route('**/approvals', async (route) => {
    const body = (await (await route.fetch()).text()).replaceAll('large', 'small')
    await route.fulfill({ body })
  })
  await page.reload()
  await waitForText('does not match its hash')
  expect(await page.getByRole('article').filter({ hasText: 'small' }).getByRole('button').count()).toBe(0)
  await page.unrouteAll({ behavior: 'ignoreErrors' })
})

test('a streaming run can be steered from the page', async () => {
  const t = await setUp(() => ({
    text: ['The key is ', SECRET.slice(0, 9), SECRET.slice(9), ` ${MARKUP}`],
    fault: 'stall',
  }))
  const { fermata, team } = t.createLocalTeam()
  const handle = await fermata.startTasks(team, [{ title: 'Talk' }], { stream: true })
  const { page, click, waitForText } = await openLivePage(fermata, `#/runs/${handle.id}`)
  await waitForText(`The key is [redacted] ${MARKUP}`, '.draft')
  await page.locator('.node').click()
  await page.getByLabel('Message').fill('Be brief.')
  await click('Send')
  await waitUntil(async () => (await handle.teamState()).messages[0]?.payload === 'Be brief.')
  await click('Pause')
  await waitForText(/Paused.*Resume/, '.heading-row')
  page.on('dialog', (dialog) => dialog.accept())
  await click('Cancel run')
  await waitUntil(async () => (await handle.status()).state === 'cancelled')
  await waitForText('Cancelled', '.heading')
  expect(await page.locator('.draft').count()).toBe(0)
})

describe('a finished run', () => {
  const title = `Look ${MARKUP}${CODES}`
  const replyWithPrivateContent = ({ turn }) =>
    turn === 0
      ? { reasoning: { text: 'PRIVATE-THOUGHT' }, calls: [buildCall('pay', `TOOL-DATA ${MARKUP}${CODES} ${SECRET}`)] }
      : { text: ['ANSWER ', CODES.slice(0, 1), CODES.slice(1), '\nFinished. forged'] }

  async function startRun() {
    const t = await setUp(
      replyWithPlan([{ title, description: 'DESCRIPTION', assignee: 'operator' }], replyWithPrivateContent),
    )
    const { fermata, team } = t.createLocalTeam({ requireApproval: { tools: 'consequential' } })
    const options = { mode: 'team', stream: true, metadata: { api_key: 'PRIVATE-VALUE' } } as const
    const handle = await fermata.startTeam(team, `Goal ${MARKUP}${CODES} ${SECRET}`, options)
    const [request] = await waitForApprovals(handle)
    const space = createWorkspace(TEMPORAL_VARIABLES)
    return { handle, space, approve: () => handle.decide(buildDecision(request)) }
  }

  test('renders as one offline file that has content only on request and no secret', async () => {
    const { handle, space, approve } = await startRun()
    await approve()
    await handle.result()
    space.write('run.json', await handle.history())
    const { output } = (await space.fermata('dashboard', handle.id)).json
    expect(space.read(output)).not.toMatch(/TOOL-DATA|ANSWER|DESCRIPTION|All is done/)
    expect((await space.fermata('dashboard', 'run.json')).json.output).toBe(`${handle.id}-2.html`)
    const refused = await space.fermata('dashboard', 'run.json', '--output', 'run.json')
    expect([refused.code, space.read('run.json').startsWith('{')]).toEqual([2, true])
    await space.fermata('dashboard', 'run.json', '--output', 'full.html', '--include-content')
    for (const name of [output, 'full.html']) expect(space.read(name)).not.toMatch(/PRIVATE-|a1B2/)
    await expect(renderRunViewer({ run: await handle.result() } as any)).rejects.toThrow('not an exported run')

    const url = pathToFileURL(join(space.directory, 'full.html')).href
    const { page, waitForText, faults, requested } = await openPage(url)
    await waitForText(`Goal ${MARKUP}${ESCAPED_CODES} [redacted]`, 'h1')
    await waitForText('Approved by reviewer-1', 'aside')
    await page.locator('.node').click()
    await waitForText(`TOOL-DATA ${MARKUP}${ESCAPED_CODES} [redacted] done`, 'aside')
    const [task, ...inside] = await page.locator('.row.selected .pick').allTextContents()
    expect([task, ...inside.sort()]).toEqual([
      `Look ${MARKUP}${ESCAPED_CODES}`,
      'Approval of pay',
      'pay',
      'test',
      'test',
    ])
    expect([await page.locator('img, b').count(), faults, requested]).toEqual([0, [], [url]])
  })

  test('has its control characters escaped by fermata watch', async () => {
    const { handle, space, approve } = await startRun()
    const [watching, left] = [space.terminal('watch', handle.id), space.start('watch', handle.id)]
    await watching.waitForOutput('--hash')
    await left.waitForOutput('--hash', 'stderr')
    left.child.kill('SIGINT')
    expect(await left.done).toMatchObject({ code: 130, json: { interrupted: true } })
    await approve()

    const { code, stdout } = await watching.done
    for (const raw of ['\x1b[2J', '\x1b]', '\x07', '\u202e']) expect(stdout).not.toContain(raw)
    expect([code, stdout]).toEqual([0, expect.stringContaining(`│ ANSWER ${ESCAPED_CODES}`)])
    expect(stripVTControlCharacters(stdout).match(/^Finished\..*/gm)).toEqual([expect.stringContaining('1 of 1 task')])
  })
})

test('routing, a plan revision, verdicts, a sub-agent and reused tasks are shown', async () => {
  const tasks = ['Survey', 'Fetch'].map((title) => ({ title, description: 'Do it.', assignee: 'operator' }))
  const spawn = { name: 'Agent', input: { prompt: 'Look around.', description: 'Look', subagent_type: 'Explore' } }
  const t = await setUp((request) => {
    if (request.system.includes('JUDGE')) return JSON.stringify({ accept: true, critique: 'It holds up.' })
    if (request.prompt.startsWith('Look around.')) return 'Two files.'
    return replyWithPlan(tasks, replyByTask({ Survey: [[spawn]], Fetch: [{ status: 400, error: 'Gone' }] }))(request)
  })
  const addTasks = [{ title: 'Use the mirror', replaces: 'task-2', verify: { judges: ['critic'] } }]
  const onTaskOutcome = ({ task }) => (task.title === 'Fetch' ? { reason: 'The source is gone.', addTasks } : undefined)
  const { fermata, team } = t.createLocalTeam({
    agent: { tools: ['Agent'] },
    consultants: [{ name: 'critic', systemPrompt: 'JUDGE' }],
    recovery: { mode: 'repairable', onTaskOutcome },
  })
  const handle = await fermata.startTeam(team, 'Gather the figures.', { mode: 'team' })
  expect((await handle.result()).status).toEqual({ code: 'ok' })
  const { page, waitForText, faults } = await openPage('about:blank')
  await page.setContent(await renderRunViewer({ run: handle, includeContent: true }))
  await waitForText(
    /Routed To the team.*Revision 1 Tasks: 1 added. The source is gone.*Accepted By critic.*It holds up/s,
    'aside',
  )
  await waitForText(/Use the mirror.*added · judges accepted/, '.node')
  await page.locator('.node', { hasText: 'Survey' }).click()
  await waitForText(/Work of operator\/Explore, for operator.*Two files\./s, 'aside')
  expect(faults).toEqual([])
  expect(await renderRunViewer({ run: handle })).not.toMatch(/It holds up|The source is gone|Two files/)

  const fork = await handle.fork()
  await fork.result()
  const forked = await openPage('about:blank')
  await forked.page.setContent(await renderRunViewer({ run: fork, includeContent: true }))
  await forked.page.locator('.node', { hasText: /Survey.*reused/ }).click()
  await forked.waitForText(/Reused from an earlier run.*Survey answered/s, 'aside')
})

test("a large run renders only the selected task's neighbourhood and the visible rows", async () => {
  const t = await setUp((request) => (getTaskTitle(request) === 'Step 77' ? { status: 400, error: 'Broken' } : 'Done.'))
  const { fermata, team } = t.createLocalTeam({ maxConcurrency: 20 })
  const tasks = Array.from({ length: 120 }, (_, n) => ({
    title: `Step ${n}`,
    dependsOn: n < 40 ? [] : [`Step ${n - 40}`],
  }))
  const handle = await fermata.startTasks(team, tasks)
  await handle.result()
  const { page, waitForText, faults } = await openPage('about:blank')
  await page.setContent(await renderRunViewer({ run: handle }))
  await waitForText('120 tasks in 3 stages')
  expect(await page.locator('.pick').count()).toBeLessThan(60)

  await page.getByLabel('Status').selectOption('failed')
  await waitForText('2 of 120 tasks')
  await page.getByLabel('Search tasks').fill('task-78')
  await waitForText('1 of 120 tasks')
  await page.locator('.pick').click()
  await waitForText('Broken', 'aside header')
  expect(await page.locator('.node strong').allTextContents()).toEqual(['Step 37', 'Step 77', 'Step 117'])
  await page.locator('.map svg').click({ position: { x: 3, y: 3 } })
  await waitForText('Step 0', 'aside h2')
  expect(faults).toEqual([])
})
