import * as fs from 'node:fs'
import { join } from 'node:path'
import { checkInstalled } from './checks'
import { addApps, createProject, manifest, ROOT, scratch } from './support'

const project = createProject(join(scratch, 'project'))
const installed = join(project.directory, 'node_modules/fermata-agents')
const runInit = (...args: string[]) =>
  project.run(['node', join(ROOT, manifest.bin.fermata), 'init', ...args], {}, scratch)
const listPackageFiles = () => fs.readdirSync(installed, { recursive: true })
const listPages = (directory: string) => fs.readdirSync(directory).filter((name) => name.endsWith('.html'))
let first: { stdout: string; stderr: string }

beforeAll(async () => {
  first = await runInit('project', '--yes')
  addApps(project)
})

test('init creates a project whose demo runs without an API key', () => {
  expect(JSON.parse(first.stdout)).toMatchObject({ template: 'demo', provider: 'cloud', installed: true, ran: true })
  expect(first.stderr).toMatch(/replies are scripted.*approval of publish.*Open the dashboard/s)
  const readProjectFile = (path: string) => fs.readFileSync(join(project.directory, path), 'utf8')
  expect(readProjectFile('.agent-workspace/announcement.md')).toContain('Reports export to CSV.')
  expect(readProjectFile(listPages(project.directory)[0]!)).toContain('Pick the news')
  const { resolved } = JSON.parse(readProjectFile('package-lock.json')).packages['node_modules/fermata-agents']
  expect(resolved).toMatch(/^file:vendor\//)
})

checkInstalled(project)

test.each(['pr-review', 'security'])(
  'the installed command creates the %s project, whose test passes',
  async (name) => {
    const args = ['init', name, '--template', name, '--no-install', '--package', 'git+file:///no/such/fermata.git']
    await project.run([join(project.directory, 'node_modules/.bin/fermata'), ...args])
    const directory = join(project.directory, name)
    fs.symlinkSync(join(project.directory, 'node_modules'), join(directory, 'node_modules'))
    expect((await project.run(['npm', 'test'], {}, directory)).stderr).toMatch(/Tests: +1 passed/)
    fs.rmSync(directory, { recursive: true })
  },
)

test('the invoices example runs twice without writing into the package', async () => {
  const before = listPackageFiles()
  const reminders = join(project.directory, '.agent-workspace/reminders')
  for (const _ of [1, 2]) {
    fs.rmSync(reminders, { recursive: true, force: true })
    const { stdout, stderr } = await project.run(['node', join(installed, 'examples/invoices')])
    expect(stderr).toMatch(/scripted.*approves its own call/s)
    expect(stdout).toContain('2 of 4 invoices are overdue')
    expect(fs.readdirSync(reminders)).toEqual(['INV-1001.txt', 'INV-1003.txt'])
  }
  expect(listPackageFiles()).toEqual(before)
  const { runs } = JSON.parse(
    (await project.run([join(project.directory, 'node_modules/.bin/fermata'), 'runs'])).stdout,
  )
  expect(runs.map(({ team }) => team).sort()).toEqual(['invoices', 'invoices', 'newsroom'])
})

test("loading the package reports an application's mismatched SDK version", async () => {
  const sdk = join(project.directory, 'older/node_modules/@temporalio/worker')
  fs.mkdirSync(sdk, { recursive: true })
  fs.writeFileSync(join(sdk, 'package.json'), '{ "version": "1.0.0" }')
  fs.writeFileSync(join(sdk, 'index.js'), '')
  const requirePackages = (...names: string[]) =>
    project.run(['node', '-e', names.map((name) => `require('${name}')`).join()], {}, join(project.directory, 'older'))
  const message = /needs Temporal's SDK at [\d.]+, and this application has @temporalio\/worker 1\.0\.0/
  await expect(requirePackages('@temporalio/worker', 'fermata-agents/testing')).rejects.toThrow(message)
  expect((await requirePackages('fermata-agents/testing')).stderr).toMatch(message)
})
